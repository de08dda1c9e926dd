"""Says in which step, module, operator and library each event of a Trace ran."""

from functools import cached_property

import polars as pl

from dnntool.analysis.steps.intervals import innermost, instant, middles, packed, rows_at
from dnntool.analysis.steps.open_scopes import module_names, open_at, scope_at
from dnntool.analysis.steps.parts import NO_MODULE, NO_OPERATOR, anatomy, has_steps
from dnntool.analysis.steps.recorded import ROUNDING_MS, samples
from dnntool.trace import Trace, tables
from dnntool.trace.remembered import once_per_trace

NO_STEP = "(none)"
# One number for an event's source, line and signature. Two records may share a line.
_PLACE = packed(pl.col("source"), pl.col("line"), pl.col("sig")).alias("place")
_UNKNOWN = {"step": NO_STEP, "module": NO_MODULE, "operator": NO_OPERATOR}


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
        return _places(trace.whole).of(field, events).fill_null(_UNKNOWN[field])
    if field == "module":
        return scope_at(named_scopes(trace), events)
    return pl.repeat(_UNKNOWN[field], events.height, eager=True).alias(field)


def is_in_sample(trace: Trace, rows: pl.DataFrame) -> pl.Series:
    """Returns whether each row, which has source, start and ms, lies within one sample."""
    windows = samples(trace.whole).select(instant(pl.col("source")), "source", "end")
    windows = windows.sort("instant").with_row_index("row")
    begun = rows.select(instant(pl.col("source"), pl.col("start") + ROUNDING_MS)).to_series()
    latest = windows["source", "end"][rows_at(windows, begun)]
    is_inside = latest["end"] + ROUNDING_MS >= rows["start"] + rows["ms"]
    return (is_inside & (latest["source"] == rows["source"])).fill_null(False)


def layer_names(trace: Trace) -> pl.Series:
    """Returns the names of the scopes that were recorded only in samples."""
    scopes = named_scopes(trace.whole)
    flags = scopes.lazy().select("name", is_sampled=is_in_sample(trace, scopes))
    names = flags.group_by("name").agg(pl.all("is_sampled")).filter("is_sampled")
    return tables.collected(names, scopes)["name"]


class _Places:
    """Works out the step, module or operator of a run's events, each when it is first asked for.

    In a step that was not sampled, a call gets the module and operator that the same call has in
    every sampled step: the one with the same number among as many calls of its kind.
    """

    def __init__(self, trace: Trace) -> None:
        self._anatomy, self._scopes = anatomy(trace), named_scopes(trace)
        self._operators = trace.operators.drop_nulls(["start", "ms"])
        self._is_example = is_in_sample(trace, self._anatomy.steps)
        self._layers, self._kinds = layer_names(trace), trace.signatures["kind"].rank("dense")
        self._events = trace.events.drop_nulls("start")
        self._instants = middles(self._events)
        self._steps = rows_at(innermost(self._anatomy.steps), self._instants)
        self._known: dict[str, pl.DataFrame] = {}

    def of(self, field: str, events: pl.DataFrame) -> pl.Series:
        """Returns `field` for each of `events`, or null where it is unknown."""
        if field not in self._known:
            calls = self._anatomy.parts.filter(library="mkl")
            calls = calls.hstack(self._anatomy.pieces["source", "step"][calls["piece"]])
            rows = self._events.select(_PLACE, self._values(field).alias(field))
            rows = pl.concat([rows, calls.select(_PLACE, field)], rechunk=True)
            self._known[field] = rows[rows["place"].arg_sort()]
        known, places = self._known[field], events.select(_PLACE).to_series()
        at = known["place"].search_sorted(places, "left")
        found = known[at.set(at >= known.height, None)]
        return found.select(pl.when(pl.col("place") == places).then(field)).to_series()

    def _values(self, field: str) -> pl.Series:
        if field == "step":
            return self._anatomy.steps["step"][self._steps]
        if field == "module":
            names, rows = module_names(self._scopes), open_at(self._scopes, self._instants)
        else:
            names = self._operators["name"].rechunk()
            rows = rows_at(innermost(self._operators), self._instants)
        own, is_example = pl.col("own"), pl.col("is_example")
        calls = self._calls.lazy().with_columns(row=rows, own=names.hash()[rows])
        seen = calls.filter(is_example, own.is_not_null()).group_by("call")
        agreed = seen.agg(usual=pl.min("row"), agree=own.min() == own.max()).filter("agree")
        calls = calls.join(agreed, on="call", how="left", maintain_order="left")
        chosen = calls.select(pl.coalesce(pl.when(~is_example).then("usual"), "row"))
        return names[tables.collected(chosen, self._events).to_series()]

    @cached_property
    def _calls(self) -> pl.DataFrame:
        """Returns each event's `is_example`, and `call`, a hash that it shares with like calls."""
        outer = self._scopes.filter(~pl.col("name").is_in(self._layers.implode()))
        sort_of_step = self._anatomy.steps["source", "step", "name"].hash_rows()
        events = self._events
        like = module_names(outer).hash()[open_at(outer, self._instants)]
        like = _mixed(like, events["op"].to_physical(), self._kinds[events["sig"]])
        in_step = _mixed(like, self._steps.fill_null(len(sort_of_step))).to_frame("like")
        counts = in_step.select(
            number=pl.int_range(pl.len()).over("like"), calls=pl.len().over("like")
        )
        call = _mixed(like, sort_of_step[self._steps], *counts)
        return pl.DataFrame({"call": call, "is_example": self._is_example[self._steps]})


_places = once_per_trace(_Places)


def _mixed(hashes: pl.Series, *numbers: pl.Series) -> pl.Series:
    """Hashes several columns into one, which Polars groups far faster than the columns."""
    for column in numbers:
        hashes = hashes.hash() + column.cast(pl.UInt64)
    return hashes
