"""The share of a run that was spent inside oneDNN."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from dnntool.trace import Trace

_CHUNK = 1 << 19  # events at a time, which bounds the memory
_source, _start, _end = pl.col("source"), pl.col("start"), pl.col("end")


@dataclass(frozen=True)
class Coverage:
    """Each source is measured by its own clock. The totals are sums over the sources."""

    basis: str  # wall: the run was recorded whole; timestamps: from its first call to its last
    sources: pl.DataFrame  # source, inside_ms, span_ms, wall_ms

    @property
    def inside_ms(self) -> float:
        """While at least one thread was creating or executing."""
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
    """None if the log has neither timestamps nor a recorded wall time."""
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
    """By file: the ranks that a launcher starts share its wall time."""
    walls: dict[str, float] = {}
    for source, ms in trace.scopes.filter(kind="wall").select("source", "ms").drop_nulls().rows():
        path = trace.sources[source].path
        walls[path] = walls.get(path, 0) + ms
    return walls


def _intervals(trace: Trace, offset: int) -> pl.DataFrame:
    events = trace.events.slice(offset, _CHUNK)
    rows = events.select("source", "start", end=_start + pl.col("ms"))
    if (trace.signatures["kind"] == "gemm_api").any():  # 2.7 to 3.1 round these to six digits
        rows = rows.filter((_start < 1e11) | (_start % 1e7 != 0))
    return rows.drop_nulls()


def _is_one_source(rows: pl.DataFrame) -> bool:
    return rows["source"].min() == rows["source"].max()


def _by_source(rows: pl.DataFrame, **totals: pl.Expr) -> pl.DataFrame:
    if rows.height and _is_one_source(rows):  # several times faster than grouping
        return rows.select(_source.first(), **totals)
    return rows.group_by("source").agg(**totals)


def _extent(rows: pl.DataFrame) -> pl.DataFrame:
    return _by_source(rows, start=_start.min(), end=_end.max())


def _measured(trace: Trace) -> pl.DataFrame:
    """The union of the intervals, chunk by chunk. What a later chunk may overlap is carried on."""
    offsets = range(0, trace.events.height, _CHUNK)
    extents = [_extent(_intervals(trace, offset)) for offset in offsets]
    spans = _extent(pl.concat(extents)).sort("source").with_columns(span_ms=_end - _start)
    count = len(trace.sources)

    def looked_up(rows: pl.DataFrame, value: pl.Expr, default: float) -> pl.Expr:
        values = pl.repeat(default, count, dtype=pl.Float64, eager=True)
        values.scatter(rows["source"], rows.select(value).to_series())
        return pl.lit(values).gather(_source)

    # Laying the sources end to end lets one sweep serve them all.
    shift = looked_up(spans, (pl.col("span_ms") + 1).cum_sum() - _end, 0)
    carried, sums = extents[0].clear(), []
    for index, offset in enumerate(offsets):
        rows = pl.concat([carried, _intervals(trace, offset)])
        pieces = _disjoint(rows, pl.lit(0.0) if _is_one_source(rows) else shift)
        later = _extent(pl.concat([carried.clear(), *extents[index + 1 :]]))
        resumes = looked_up(later, _start, math.inf)
        is_open = pieces.select((_end > resumes) & (_end > _start)).to_series()
        carried = pieces.filter(is_open)
        closed = pieces.select("source", ms=(_end - _start).clip(0) * ~is_open)
        sums.append(_by_source(closed, inside_ms=pl.sum("ms")))
    inside = pl.concat(sums).group_by("source").sum()
    spans = spans.with_columns(pl.col("span_ms") - _between_runs(trace, spans["source"]))
    return inside.join(spans.select("source", "span_ms"), on="source")


def _disjoint(rows: pl.DataFrame, shift: pl.Expr) -> pl.DataFrame:
    """The same stretches of time, with each instant of a source in one interval only.

    An interval that lies within others comes out with its end before its start.
    """
    rows = rows.with_columns(at=_start + shift, until=_end + shift)
    if not rows["at"].is_sorted():
        rows = rows.sort("at")
    covered = (pl.col("until").cum_max().shift() - pl.col("at")).clip(0).fill_null(0)
    return rows.select("source", _start + covered, "end")


def _between_runs(trace: Trace, sources: pl.Series) -> pl.Series:
    """The pauses before later headers: runs appended to one file are not one long run."""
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
