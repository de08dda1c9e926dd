"""The rows that `top` groups: oneDNN's and MKL's calls, or all the parts of the steps."""

import math
from collections.abc import Sequence

import polars as pl

from dnntool.analysis.select import passing_calls, select
from dnntool.analysis.steps.estimate import estimated_parts
from dnntool.analysis.steps.parts import has_operators
from dnntool.analysis.steps.recorded import thinned_from
from dnntool.trace import Selection, Trace
from dnntool.trace.tables import REPEATS

_ABOUT_STEPS = {"step", "module", "source"}
_BEYOND_CALLS = {"operator", "library"}


def covers_whole_steps(trace: Trace, fields: Sequence[str], op: str) -> bool:
    """Returns whether a breakdown by these fields is of all the time in the recorded steps."""
    asked = {*fields, *(term.field for term in trace.selection.terms)}
    is_asked = bool(asked & _BEYOND_CALLS) or (asked <= _ABOUT_STEPS and set(fields) != {"source"})
    return op == "exec" and is_asked and has_operators(trace)


def selected_parts(trace: Trace) -> pl.DataFrame:
    """Returns the `estimated_parts` that pass the filters. Only calls have a signature to match."""
    parts = estimated_parts(trace).with_columns(cache=pl.lit(None, pl.String))
    about_calls = [term for term in trace.selection.terms if not term.is_about_calls]
    if about_calls:
        passes = trace.selection.matches(trace.signatures)[parts["sig"]]
        parts = parts.filter(passes.fill_null(all(term.is_negated for term in about_calls)))
    return passing_calls(trace, parts, trace.selection)


def executions(trace: Trace) -> pl.LazyFrame:
    """Returns oneDNN's executions and MKL's calls. Sampled ones stand for those of all steps."""
    if not has_operators(trace):
        return trace.events.lazy().filter((pl.col("op") == "exec") | (pl.col("op") == "mkl"))
    logged = trace.events.lazy().filter(op="exec")
    sampled = selected_parts(trace).filter(library="mkl")
    if (thinned := thinned_from(trace)) is not None:  # oneDNN's later calls are estimated too
        logged = logged.filter(pl.col("start") < thinned)
        later = selected_parts(select(trace, Selection(span=(thinned - trace.origin, math.inf))))
        calls = (
            later.filter(op="exec")
            .group_by("piece", "line")
            .agg(pl.sum("ms"), pl.exclude("ms").first())
        )
        sampled = pl.concat([sampled, calls.select(sampled.columns)])
    if sampled.is_empty():
        return logged
    once = pl.lit(1, pl.Int64).alias(REPEATS)
    if REPEATS not in trace.events:
        logged = logged.with_columns(once)
    names = logged.collect_schema().names()
    estimated = sampled.lazy().select(name for name in names if name in sampled and name != "cache")
    return pl.concat([logged, estimated], how="diagonal_relaxed")
