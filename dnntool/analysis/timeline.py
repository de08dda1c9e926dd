"""What ran when, in as many columns as a screen has."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from dnntool.analysis.query import Query
from dnntool.trace import Trace

CREATE = "create"
MIN_SPAN_MS = 0.01
_LABELLED_COLUMNS = 4  # a call this wide has room for a name

Span = tuple[float, float]  # milliseconds from the start of the run


def with_offsets(trace: Trace) -> Trace:
    """Events get an `offset` from the start of the run, which stays true when they are filtered.

    The calls of a source with no timestamps are laid end to end.
    """
    offset = pl.col("start") - pl.col("start").min()
    if trace.events["start"].null_count():
        ms = pl.when(pl.col("op").is_in(["exec", "create"])).then(pl.col("ms")).fill_null(0)
        end_to_end = ms.cum_sum().shift(fill_value=0).over("source")
        offset = pl.coalesce(offset.forward_fill().backward_fill().over("source"), end_to_end)
    return trace.but(events=trace.events.with_columns(offset=offset))


def within(trace: Trace, span: Span) -> Trace:
    """Of a trace `with_offsets`, the events that began in `span`, and the scopes cut to fit."""
    events = trace.events.filter(pl.col("offset").is_between(*span, closed="left"))
    start, end = pl.col("start"), pl.col("start") + pl.col("ms").fill_null(0)
    origin = trace.events.select((start - pl.col("offset")).min()).item() or 0.0
    first, last = origin + span[0], max(origin + span[1], events.select(end.max()).item() or 0.0)
    scopes = trace.scopes.filter(end > first, start < last).with_columns(
        start=start.clip(first), ms=end.clip(upper_bound=last) - start.clip(first)
    )
    rejections, messages = (
        rows.filter(start.is_between(first, origin + span[1], closed="left"))
        for rows in (trace.rejections, trace.messages)
    )
    return trace.but(
        events=events.drop("offset"), scopes=scopes, rejections=rejections, messages=messages
    )


@dataclass(frozen=True)
class Window:
    span: Span
    columns: int
    busy: pl.DataFrame  # source, activity, column, and the share of the column's time
    wide_calls: pl.DataFrame  # source, activity, sig, ms, and the first and last column

    def column_at(self, ms: float) -> int:
        return int((ms - self.span[0]) * self.columns // (self.span[1] - self.span[0]))


class Timeline:
    """Executions and creations by start time. An activity is a kind, or CREATE."""

    def __init__(self, trace: Trace, query: Query) -> None:
        """`trace` comes from `with_offsets`. The query does not change where the run ends."""
        last = trace.events.select((pl.col("offset") + pl.col("ms").fill_null(0)).max()).item()
        self.end: float = max(last or 0, MIN_SPAN_MS)
        kinds = trace.signatures["kind"]
        number = pl.Enum(pl.concat([kinds, pl.Series([CREATE])]).unique(maintain_order=True))
        activity = (
            pl.when(pl.col("op") == "exec")
            .then(pl.lit(kinds.cast(number)).gather(pl.col("sig")))
            .otherwise(pl.lit(CREATE, number))
        )
        calls = query.apply(trace).events.lazy().with_columns(start="offset")
        calls = calls.filter(pl.col("op").is_in(["exec", "create"]))
        ms = pl.col("ms").fill_null(0)
        self._calls = calls.select("source", "sig", "start", ms, activity=activity).collect()
        if not self._calls["start"].is_sorted():
            self._calls = self._calls.sort("start")
        self._latest_end = (self._calls["start"] + self._calls["ms"]).cum_max().rechunk()
        self._starts = self._calls["start"].rechunk()
        self.is_empty = self._calls.is_empty()
        totals = self._calls.group_by("activity").agg(pl.col("ms").sum())
        ranked = totals.sort("ms", "activity", descending=[True, False])
        self.activities: list[str] = ranked["activity"].to_list()  # costliest first
        self.sources: list[int] = self._calls["source"].unique().sort().to_list()

    def _overlapping(self, span: Span) -> pl.LazyFrame:
        first = self._latest_end.search_sorted(span[0])
        calls = self._calls[first : max(first, self._starts.search_sorted(span[1]))]
        return calls.lazy().filter(pl.col("start") + pl.col("ms") >= span[0])

    def window(self, span: Span, columns: int) -> Window:
        scale = columns / (span[1] - span[0])
        left, right = pl.col("left"), pl.col("right")
        calls = self._overlapping(span).with_columns(
            left=((pl.col("start") - span[0]) * scale).clip(0, columns),
            right=((pl.col("start") + pl.col("ms") - span[0]) * scale).clip(0, columns),
        )
        calls = calls.with_columns(
            column=left.cast(pl.Int32).clip(0, columns - 1),
            last=right.cast(pl.Int32).clip(0, columns - 1),
        )
        keys, column = ["source", "activity", "column"], pl.col("column")
        share = pl.min_horizontal(right, column + 1) - pl.max_horizontal(left, column)
        # Most calls end in the column where they begin; only the others are cut into pieces.
        heads = calls.group_by(keys).agg(share=share.sum())
        crossing = calls.filter(pl.col("last") > column)
        heads_, crossing_ = pl.collect_all([heads, crossing])
        tails = crossing_.with_columns(
            column=pl.int_ranges(column + 1, pl.col("last") + 1, dtype=pl.Int32)
        ).explode("column")
        pieces = pl.concat([heads_, tails.select(*keys, share=share)])
        wide = crossing_.filter(right - left >= _LABELLED_COLUMNS)
        return Window(
            span,
            columns,
            pieces.group_by(keys).agg(pl.col("share").sum()).sort(keys),
            wide.select("source", "activity", "sig", "ms", first="column", last="last"),
        )

    def calls(self, span: Span, trace: Trace) -> pl.DataFrame:
        """Each call that runs during `span`, with its kind, implementation and problem."""
        rows = self._overlapping(span).collect()
        return rows.with_columns(trace.signatures["kind", "impl", "problem"][rows["sig"]])

    def calls_in(self, span: Span, source: int) -> pl.DataFrame:
        """sig, activity, calls, and the ms and share of `span` that they fill, costliest first."""
        end = pl.min_horizontal(pl.col("start") + pl.col("ms"), span[1])
        inside = end - pl.max_horizontal("start", span[0])
        calls = self._overlapping(span).filter(pl.col("source") == source)
        rows = calls.group_by("sig", "activity").agg(calls=pl.len(), ms=inside.sum())
        rows = rows.with_columns(share=pl.col("ms") / (span[1] - span[0]))
        return rows.sort("ms", "sig", "activity", descending=[True, False, False]).collect()
