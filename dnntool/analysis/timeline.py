"""Lays calls out in time, in as many columns as a screen has."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import polars as pl

from dnntool.analysis.select import select
from dnntool.analysis.steps.mkl_times import mkl_times
from dnntool.analysis.steps.parts import WHOLE_RECORDING, anatomy, has_steps, set_anatomy
from dnntool.analysis.steps.recorded import selected_steps, thinned_from
from dnntool.analysis.units import duration
from dnntool.trace import Selection, Trace
from dnntool.trace.selection import Span

CREATE = "create"
MKL = "MKL"
MIN_SPAN_MS = 0.01
_DRAWN = ["exec", "create", "mkl"]
_LABELLED_COLUMNS = 4  # a call this wide has room for a name


def is_timed(trace: Trace) -> bool:
    """Returns whether the log tells when things ran. A run with no oneDNN call has its steps."""
    return trace.whole.has_timestamps or has_steps(trace)


def with_offsets(trace: Trace) -> Trace:
    """Gives each event an `offset` from the start of the run, which filters leave unchanged.

    The calls of a source with no timestamps are laid end to end. A call of MKL lies in its
    operator; `is_placed` is false for one that has no place among calls with timestamps.
    """
    events, offset = trace.events, pl.col("start") - _origin(trace)
    if events["start"].null_count():
        if is_timed(trace) and (events["op"] == "mkl").any():
            guessed = mkl_times(trace).select("source", "line", "start").unique(["source", "line"])
            places = events.select("source", "line")
            found = places.join(guessed, on=["source", "line"], how="left", maintain_order="left")
            offset = offset.fill_null(pl.lit(found["start"]) - _origin(trace))
            events = events.with_columns(is_placed=offset.is_not_null() | (pl.col("op") != "mkl"))
        ms = pl.when(pl.col("op").is_in(_DRAWN)).then(pl.col("ms")).fill_null(0)
        end_to_end = ms.cum_sum().shift(fill_value=0).over("source")
        offset = pl.coalesce(offset.forward_fill().backward_fill().over("source"), end_to_end)
    placed = trace.but(events=events.with_columns(offset=offset))
    if has_steps(trace) and placed.whole is placed:
        set_anatomy(placed, anatomy(trace))
    return placed


def _origin(trace: Trace) -> float:
    return trace.origin or trace.whole.operators.select(pl.min("start")).item() or 0.0


def _steps(trace: Trace) -> pl.DataFrame:
    """Returns source, step, number (within its kind), start, ms, is_warm_up and is_sampled."""
    if not has_steps(trace):
        return pl.DataFrame(schema={"source": pl.UInt32, "start": pl.Float64, "ms": pl.Float64})
    steps = anatomy(trace).steps.filter(pl.col("step") != WHOLE_RECORDING)
    number = pl.int_range(1, pl.len() + 1).over("source", "process", "step")
    steps = selected_steps(trace, steps.with_columns(number=number)).sort("start")
    start = pl.col("start") - trace.origin
    return steps.select("source", "step", "number", start, "ms", "is_warm_up", "is_sampled")


@dataclass(frozen=True)
class Window:
    span: Span
    columns: int
    busy: pl.DataFrame  # source, activity, column, and the share of the column's time
    wide_calls: pl.DataFrame  # source, activity, sig, ms, and the first and last column

    def column_at(self, ms: float) -> int:
        return int((ms - self.span[0]) * self.columns // (self.span[1] - self.span[0]))


def _in_order(trace: Trace, names: pl.Series) -> pl.DataFrame:
    numbers = pl.Enum(names)
    activity = (
        pl.when(pl.col("op") == "exec")
        .then(pl.lit(trace.signatures["kind"].cast(numbers)).gather(pl.col("sig")))
        .when(pl.col("op") == "mkl")
        .then(pl.lit(MKL, numbers))
        .otherwise(pl.lit(CREATE, numbers))
    )
    track = pl.col("source") * len(names) + activity.to_physical()
    counted = trace.events.lazy().filter(pl.col("op").is_in(_DRAWN))
    if "is_placed" in trace.events:
        counted = counted.filter("is_placed")
    calls = counted.select("sig", pl.col("ms").fill_null(0), start="offset", track=track).collect()
    return calls.rechunk() if calls["start"].is_sorted() else calls.sort("start")


class Timeline:
    """Indexes calls and steps by start time. An activity is a kind, CREATE or MKL."""

    def __init__(self, trace: Trace) -> None:
        """Indexes a trace that `with_offsets` returned."""
        self._trace = trace
        self._names = pl.concat([trace.signatures["kind"], pl.Series([CREATE, MKL])]).unique()
        self.steps = _steps(trace)
        self._index(_in_order(trace, self._names))
        last_step = self.steps.select((pl.col("start") + pl.col("ms")).max()).item() or 0
        last_call = self._latest_end[-1] if self._calls.height else 0
        self.end: float = max(last_call, last_step, MIN_SPAN_MS)
        self.unplaced = 0  # calls of MKL that are left out
        if "is_placed" in trace.events:
            self.unplaced = int((~trace.events["is_placed"]).sum())

    def matching(self, selection: Selection) -> Timeline:
        """Keeps the calls that pass the query of `selection`. The run keeps its length."""
        if not selection.terms:
            return self
        result = copy(self)
        if selection.keeps_whole_signatures:
            passes = pl.lit(selection.matches(self._trace.signatures)).gather(pl.col("sig"))
            result._index(self._calls.filter(passes))
        else:
            result._index(_in_order(select(self._trace, Selection(selection.query)), self._names))
        return result

    def _index(self, calls: pl.DataFrame) -> None:
        self._calls, self.is_empty = calls, calls.is_empty() and self.steps.is_empty()
        self._latest_end = (calls["start"] + calls["ms"]).cum_max()
        totals = self._named(calls.lazy().group_by("track").agg(pl.col("ms").sum()).collect())
        ranked = totals.group_by("activity").agg(pl.col("ms").sum()).sort(-pl.col("ms"), "activity")
        self.activities: list[str] = ranked["activity"].to_list()  # costliest first
        self.sources: list[int] = sorted({*totals["source"], *self.steps["source"].unique()})

    def steps_at(self, times: Sequence[float], source: int, reach: float = 0) -> pl.DataFrame:
        """Returns the row of `steps` that runs at each of `times`, or a row of nulls.

        A step counts as running for `reach` ms more, so that a short one is not passed over.
        """
        steps, at = self.steps.filter(source=source), pl.Series(times, dtype=pl.Float64)
        before = steps["start"].search_sorted(at, "right").cast(pl.Int64) - 1
        before = pl.select(pl.when(before >= 0).then(before)).to_series()
        is_open = at - reach < steps["start"].gather(before) + steps["ms"].gather(before)
        return steps.select(pl.all().gather(pl.when(is_open).then(before)))

    def _overlapping(self, span: Span) -> pl.LazyFrame:
        first = self._latest_end.search_sorted(span[0])
        calls = self._calls[first : max(first, self._calls["start"].search_sorted(span[1]))]
        return calls.lazy().filter(pl.col("start") + pl.col("ms") >= span[0])

    def window(self, span: Span, columns: int) -> Window:
        scale = columns / (span[1] - span[0])
        start, ms, column = pl.col("start"), pl.col("ms"), pl.col("column")
        left, right = (start - span[0]) * scale, (start + ms - span[0]) * scale
        calls = self._overlapping(span).with_columns(
            column=left.clip(0, columns - 1).cast(pl.UInt32)
        )
        # Most calls end in the column where they begin; only the others are cut into pieces.
        is_crossing = (right > column + 1) | (left < 0)
        key = pl.col("track") * columns + column  # one integer groups several times as fast
        whole = calls.group_by(key).agg(share=(ms * ~is_crossing).sum() * scale).collect()
        last = (right.clip(1, columns).ceil() - 1).cast(pl.UInt32)
        crossing = calls.filter(is_crossing).with_columns(last=last).collect()
        pieces = crossing.with_columns(
            column=pl.int_ranges(column, pl.col("last") + 1, dtype=pl.UInt32)
        ).explode("column")
        share = pl.min_horizontal(right, column + 1) - pl.max_horizontal(left, column)
        sums = pl.concat([whole, pieces.select(key, share=share)]).group_by("track").sum()
        busy = sums.select(
            "share", track=pl.col("track") // columns, column=pl.col("track") % columns
        )
        wide = crossing.filter(pl.col("last") - column >= _LABELLED_COLUMNS)
        return Window(
            span,
            columns,
            self._named(busy).select("source", "activity", "column", "share"),
            self._named(wide).select("source", "activity", "sig", "ms", "column", "last"),
        )

    def _named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Splits the `track` number of each row into its source and its activity."""
        track, count = rows["track"], len(self._names)
        return rows.drop("track").with_columns(
            source=track // count, activity=self._names[track % count]
        )

    def calls(self, span: Span, trace: Trace) -> pl.DataFrame:
        """Returns each call that runs during `span`, with its kind, implementation and problem."""
        rows = self._named(self._overlapping(span).collect())
        return rows.with_columns(trace.signatures["kind", "impl", "problem"][rows["sig"]])

    def calls_in(self, span: Span, source: int) -> pl.DataFrame:
        """Returns calls and ms for each signature in `span`, and the share of `span` it fills."""
        end = pl.min_horizontal(pl.col("start") + pl.col("ms"), span[1])
        inside = end - pl.max_horizontal("start", span[0])
        calls = self._overlapping(span).filter(pl.col("track") // len(self._names) == source)
        share = inside.sum() / (span[1] - span[0])
        groups = calls.group_by("sig", "track")
        rows = self._named(groups.agg(calls=pl.len(), ms=pl.sum("ms"), share=share).collect())
        return rows.sort("share", "sig", "activity", descending=[True, False, False])


def thinning(trace: Trace) -> str:
    """Says from when a long recording has oneDNN's calls only in samples. Returns "" if never."""
    if (start := thinned_from(trace)) is None:
        return ""
    return f"oneDNN's calls only in samples after {duration(start - trace.origin)}"
