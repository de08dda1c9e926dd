"""Measures the share of a run that was spent inside oneDNN."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl

from dnntool.analysis.select import select, with_hidden_calls
from dnntool.analysis.steps.recorded import thinned_from
from dnntool.trace import Selection, Trace

_CHUNK = 1 << 19  # events at a time, which bounds the memory
_MANY_SOURCES = 16


@dataclass(frozen=True)
class Coverage:
    """The time inside oneDNN. Each source is measured by its own clock, and the totals are sums."""

    basis: str  # wall: the run was recorded whole; timestamps: from its first call to its last
    sources: pl.DataFrame  # source, inside_ms, span_ms, wall_ms

    @property
    def inside_ms(self) -> float:
        """Returns the time during which at least one thread was creating or executing."""
        return float(self.sources["inside_ms"].sum())

    @property
    def span_ms(self) -> float:
        return float(self.sources["span_ms"].sum())

    @property
    def wall_ms(self) -> float:
        return float(self.sources["wall_ms"].sum())

    @property
    def share(self) -> float:
        return min(1.0, self.inside_ms / self.wall_ms)

    def to_json(self) -> dict[str, Any]:
        names = ("share", "inside_ms", "span_ms", "wall_ms", "basis")
        return {name: getattr(self, name) for name in names} | {"sources": self.sources.to_dicts()}


def coverage(trace: Trace) -> Coverage | None:
    """Returns None if the log has neither timestamps nor a recorded wall time.

    Calls that a filter hides still ran inside oneDNN, so they count.
    """
    if (thinned := thinned_from(trace)) is not None:  # later calls are not all in the log
        trace = select(trace, Selection(span=(-math.inf, thinned - trace.origin)))
    trace = with_hidden_calls(trace)
    walls = _walls(trace)
    if trace.has_timestamps:
        sources = _measured(trace)
    elif walls and trace.events.height:  # without timestamps, overlaps cannot be seen
        calls = trace.events.lazy().filter(pl.col("op").is_in(["exec", "create"]))
        totals = calls.group_by("source").agg(inside_ms=pl.sum("ms"), span_ms=pl.lit(0.0))
        sources = totals.collect()
    else:
        return None
    recorded = [walls.get(trace.sources[source].path) for source in sources["source"]]
    wall = pl.max_horizontal(pl.Series(recorded, dtype=pl.Float64), "span_ms")
    sources = sources.with_columns(wall_ms=wall).filter(pl.col("wall_ms") > 0).sort("source")
    return Coverage("wall" if any(recorded) else "timestamps", sources) if sources.height else None


def _walls(trace: Trace) -> dict[str, float]:
    """Returns the recorded wall time of each file. Ranks that write to one file share it."""
    walls: dict[str, float] = {}
    for source, ms in trace.scopes.filter(kind="wall").select("source", "ms").drop_nulls().rows():
        path = trace.sources[source].path
        walls[path] = walls.get(path, 0) + ms
    return walls


def _is_one_source(rows: pl.DataFrame) -> bool:
    return rows["source"].min() == rows["source"].max()


class _Union:
    """Adds up the length of a union of intervals that come in batches, in any order."""

    def __init__(self) -> None:
        self._closed_ms, self.first, self.last = 0.0, math.inf, -math.inf
        self._starts = self._ends = pl.Series([], dtype=pl.Float64)

    @property
    def total_ms(self) -> float:
        return self._closed_ms + float((self._ends - self._starts).sum())

    def add(self, starts: pl.Series, ends: pl.Series, resumes: float) -> None:
        """Adds a batch. No later interval starts before `resumes`, so earlier ones are dropped."""
        # Pairing the nth start with the nth end covers the same instants as the true pairs do.
        starts, ends = (
            both if (both := pl.concat(parts, rechunk=True)).is_sorted() else both.sort()
            for parts in ([self._starts, starts], [self._ends, ends])
        )
        self.first, self.last = min(self.first, starts[0]), max(self.last, ends[-1])
        earlier_ends = ends.shift(fill_value=-math.inf)
        starts = starts.zip_with(starts > earlier_ends, earlier_ends)
        lengths, closed = ends - starts, ends.search_sorted(resumes, "right")
        self._closed_ms += float(lengths[:closed].sum())
        is_kept = lengths[closed:] > 0
        self._starts, self._ends = starts[closed:].filter(is_kept), ends[closed:].filter(is_kept)


def _earliest(rows: pl.DataFrame) -> list[tuple[Any, ...]]:
    if _is_one_source(rows):  # several times faster than grouping
        return [(rows["source"][0], rows["start"].min())]
    return rows.group_by("source").agg(pl.min("start")).rows()


def _measured(trace: Trace) -> pl.DataFrame:
    measure = _all_at_once if len(trace.sources) > _MANY_SOURCES else _chunk_by_chunk
    spans = measure(trace.events)
    return spans.with_columns(pl.col("span_ms") - _between_runs(trace, spans["source"]))


def _all_at_once(events: pl.DataFrame) -> pl.DataFrame:
    """Measures as `_Union` does, in one query. That takes more memory, and less time."""
    calls = events.lazy().select("source", "start", end=pl.col("start") + pl.col("ms").clip(0))
    starts, ends = pl.col("start").sort(), pl.col("end").sort()
    inside = ends - pl.max_horizontal(starts, ends.shift())
    by_source = calls.drop_nulls().group_by("source")
    return by_source.agg(inside_ms=inside.sum(), span_ms=pl.max("end") - pl.min("start")).collect()


def _chunk_by_chunk(events: pl.DataFrame) -> pl.DataFrame:
    chunks = list(events.select("source", "start", "ms").iter_slices(_CHUNK))
    earliest: dict[int, list[float]] = defaultdict(list)  # of a source, in each chunk that has it
    for source, start in chain.from_iterable(map(_earliest, chunks)):
        earliest[source].append(math.inf if start is None else start)
    unions: dict[int, _Union] = defaultdict(_Union)
    for chunk in chunks:
        for rows in [chunk] if _is_one_source(chunk) else chunk.partition_by("source"):
            source = rows["source"][0]
            later = earliest[source] = earliest[source][1:]
            rows = rows.drop_nulls()
            if rows.height:
                ends = rows["start"] + rows["ms"].clip(0)
                unions[source].add(rows["start"], ends, min(later, default=math.inf))
    schema = {"source": pl.UInt32, "inside_ms": pl.Float64, "span_ms": pl.Float64}
    totals = [(source, u.total_ms, u.last - u.first) for source, u in unions.items()]
    return pl.DataFrame(totals, schema, orient="row")


def _between_runs(trace: Trace, sources: pl.Series) -> pl.Series:
    """Returns each source's idle time between runs that were appended to one file."""
    pauses = []
    for source in sources:
        pause = 0.0
        if trace.sources[source].header.processes > 1:
            info = trace.messages.filter(level="info", source=source)
            headers = info.filter(pl.col("text").str.contains(r"DNN\w* v\d"))["line"]
            events = trace.events.select("line", "start", "ms")
            if len(trace.sources) > 1:
                events = events.filter(trace.events["source"] == source)
            after = events["line"].search_sorted(headers).unique()
            after = after.filter((after > 0) & (after < events.height))
            gaps = events["start"][after] - events["start"][after - 1] - events["ms"][after - 1]
            # Processes that run side by side leave only short gaps, which belong to the run.
            pause = float(gaps.filter(gaps > 1000).sum())
        pauses.append(pause)
    return pl.Series(pauses, dtype=pl.Float64)
