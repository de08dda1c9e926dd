"""Collects the steps, scopes and operators that lie around the calls in a Perfetto trace."""

import polars as pl

from dnntool.analysis.steps.intervals import rows_around
from dnntool.analysis.steps.parts import WHOLE_RECORDING, anatomy, has_steps
from dnntool.analysis.steps.recorded import selected_steps
from dnntool.trace import Trace

_COLUMNS = ("source", "thread", "start", "ms", "line", "kind", "name")


def json_members(*columns: pl.Expr | str) -> pl.Expr:
    """Returns these columns as the members of a JSON object, without its braces."""
    return pl.struct(*columns).struct.json_encode().str.strip_prefix("{").str.strip_suffix("}")


def spans(trace: Trace) -> pl.DataFrame:
    """Returns source, thread, start, ms, line, kind, name, and `args` as JSON members.

    Of two that cover the same time, the one that holds the other comes first.
    """
    scopes = trace.scopes.filter(~pl.col("kind").is_in(["sampling", "sample", "exiting"]))
    name = pl.when(pl.col("kind") == "wall").then(pl.lit("run")).otherwise("name")
    scopes = scopes.drop_nulls(["start", "ms"]).with_columns(name=name)
    scopes = scopes.select(*_COLUMNS, args=json_members("thread"))
    if not has_steps(trace):
        return scopes
    every = anatomy(trace).steps
    steps = selected_steps(trace, every).filter(pl.col("step") != WHOLE_RECORDING)
    steps = steps.with_columns(kind=pl.lit("step"), name="step")
    facts = json_members("thread", "cpu_ms", "page_faults", "is_warm_up", "is_sampled")
    operators = trace.operators.drop_nulls(["start", "ms"])
    nth = rows_around(every, operators)
    operators = operators.with_columns(
        every["step"][nth].fill_null(""),
        every["is_warm_up"][nth].fill_null(True),
        kind=pl.lit("operator"),
    )
    inputs = json_members(
        pl.col("prop").alias("phase"),
        pl.col("mds").alias("tensors"),
        pl.col("aux").alias("options"),
    )
    operators = selected_steps(trace, operators).select(*_COLUMNS, args=inputs)
    return pl.concat([steps.select(*_COLUMNS, args=facts), scopes, operators])
