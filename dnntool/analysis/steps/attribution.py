"""Says in which step, module, operator and library each event of a Trace ran."""

from weakref import WeakKeyDictionary

import polars as pl

from dnntool.analysis.steps.intervals import innermost, values_at
from dnntool.analysis.steps.open_scopes import scope_at
from dnntool.analysis.steps.parts import NO_MODULE, NO_OPERATOR, anatomy, has_steps
from dnntool.analysis.steps.recorded import ROUNDING_MS, samples
from dnntool.trace import Trace, tables

NO_STEP = "(none)"
_PLACE = ["source", "line", "sig"]
_UNKNOWN = {"step": NO_STEP, "module": NO_MODULE, "operator": NO_OPERATOR}

_known: WeakKeyDictionary[Trace, pl.DataFrame] = WeakKeyDictionary()


def named_scopes(trace: Trace) -> pl.DataFrame:
    return trace.scopes.filter(kind="scope").drop_nulls(["start", "ms"])


def modules_of(trace: Trace, events: pl.DataFrame) -> pl.Series:
    """Returns the innermost scope of each of `events`, or NO_MODULE or AMBIGUOUS."""
    return field_of(trace, events, "module")


def field_of(trace: Trace, events: pl.DataFrame, field: str) -> pl.Series:
    """Returns the step, module, operator or library of each of `events`."""
    if field in events:  # a condensed Trace has no times left to go by
        return events[field]
    if field == "library":
        is_mkl = pl.col("op").is_in(tables.MKL_OPS)
        library = pl.when(is_mkl).then(pl.lit("mkl")).otherwise(pl.lit("onednn"))
        return events.select(library=library).to_series()
    if has_steps(trace):
        if trace.whole not in _known:
            _known[trace.whole] = _attributed(trace.whole)
        known = _known[trace.whole].select(*_PLACE, field)
        found = events.select(_PLACE).join(known, on=_PLACE, how="left", maintain_order="left")
        return found[field].fill_null(_UNKNOWN[field])
    if field == "module":
        return scope_at(named_scopes(trace), events)
    return pl.repeat(_UNKNOWN[field], events.height, eager=True).alias(field)


def is_in_sample(trace: Trace, rows: pl.DataFrame) -> pl.Series:
    """Returns whether each row, which has source, start and ms, lies within one sample."""
    windows = samples(trace.whole).select("source", "start", "end").sort("start")
    ends = values_at(windows, "end", rows.with_columns(ms=pl.lit(2 * ROUNDING_MS)))
    return (ends + ROUNDING_MS >= rows["start"] + rows["ms"]).fill_null(False)


def layer_names(trace: Trace) -> pl.Series:
    """Returns the names of the scopes that were recorded only in samples."""
    scopes = named_scopes(trace.whole)
    flags = scopes.select("name", is_sampled=is_in_sample(trace, scopes))
    return flags.group_by("name").agg(pl.all("is_sampled")).filter("is_sampled")["name"]


def _attributed(trace: Trace) -> pl.DataFrame:
    """Returns each event's place with its step, module and operator.

    In a step that was not sampled, a call gets the module and operator that the same call has in
    every sampled step: the one with the same number among as many calls of its kind.
    """
    whole, scopes = anatomy(trace), named_scopes(trace)
    events = trace.events.drop_nulls("start")
    steps = whole.steps.with_columns(is_example=is_in_sample(trace, whole.steps)).with_row_index(
        "nth"
    )
    around = steps[values_at(innermost(steps, ["source"], "nth"), "nth", events)]
    operators = innermost(trace.operators.drop_nulls(["start", "ms"]), ["source"], "name")
    outer_scopes = scopes.filter(~pl.col("name").is_in(layer_names(trace).implode()))
    kinds = trace.signatures["kind"].rank("dense")
    rows = events.select(
        *_PLACE,
        "op",
        *around["nth", "step", "name", "is_example"],
        kind=kinds[events["sig"]],
        module=scope_at(scopes, events),
        outer=scope_at(outer_scopes, events),
        operator=values_at(operators, "name", events),
    )
    like = ("nth", "outer", "op", "kind")
    rows = rows.with_columns(number=pl.int_range(pl.len()).over(like), calls=pl.len().over(like))
    same_call = ["source", "step", "name", "outer", "op", "kind", "number", "calls"]
    for field in ("module", "operator"):
        seen = rows.filter("is_example").drop_nulls(field).select(*same_call, usual=field).unique()
        rows = rows.join(seen.unique(same_call, keep="none"), on=same_call, how="left")
        usual = pl.when(~pl.col("is_example")).then("usual")
        rows = rows.with_columns(pl.coalesce(usual, field).alias(field)).drop("usual")
    of_mkl = whole.parts.filter(library="mkl").join(whole.pieces, on="piece")
    columns = [*_PLACE, *_UNKNOWN]
    return pl.concat([rows.select(columns), of_mkl.select(columns)]).unique(_PLACE)
