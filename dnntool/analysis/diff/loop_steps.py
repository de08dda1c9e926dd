"""Finds the steps of a run, and measures their wall time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import polars as pl

from dnntool.analysis.phases import phases
from dnntool.analysis.phases.loop import Loop
from dnntool.analysis.select import select
from dnntool.analysis.steps.parts import anatomy, has_steps
from dnntool.analysis.steps.recorded import ROUNDING_MS
from dnntool.trace import Trace


@dataclass(frozen=True, eq=False)
class Steps:
    """The steady steps of one loop in one source."""

    source: int
    count: int  # with those of the warm-up
    lines: pl.Series  # step n has the lines after lines[n], up to and with lines[n + 1]
    wall_ms: pl.Series  # of each steady step; null without timestamps
    pause_ms: pl.Series  # before the first call of each steady step
    sigs: pl.Series  # the calls of one step
    order: str  # as in `Loop`, or "whole" if nothing repeats and the run is its only step
    first_line: int  # of the first step, which may be in the warm-up
    is_cut: bool = False  # the log ends in the middle of a further step


def find_steps(trace: Trace, calls: dict[int, pl.DataFrame]) -> dict[int, list[Steps]]:
    """Returns the loops of each source that has any, given its `calls` from `calls_by_source`.

    A step is an iteration of the calls that repeat. Recorded steps are ignored, so that a recorded
    run is cut in the same way as the plain log that it is compared with.
    """
    sampling = _sampling(trace)
    if has_steps(trace):
        whole = trace.whole
        plain = whole.but(steps=whole.steps.clear(), operators=whole.operators.clear())
        trace = select(plain, trace.selection)
    found: dict[int, list[Steps]] = {}
    for loop in phases(trace).loops:
        if loop.source in calls and (
            steps := _cut_into_steps(trace, calls[loop.source], loop, sampling)
        ):
            found.setdefault(loop.source, []).append(steps)
    return found


def by_source(trace: Trace, *ops: str, **running: pl.Expr) -> dict[int, pl.DataFrame]:
    """Returns the events with one of `ops`, for each source that has any.

    `running` adds columns, which are worked out source by source.
    """
    rows = trace.events.filter(pl.any_horizontal(pl.col("op") == op for op in ops))
    if len(trace.sources) > 1:
        running = {name: column.over("source") for name, column in running.items()}
    rows = rows.with_columns(**running)
    parts = rows.partition_by("source") if len(trace.sources) > 1 else [rows]
    return {part["source"][0]: part for part in parts if part.height}


def calls_by_source(trace: Trace, op: str) -> dict[int, pl.DataFrame]:
    """Returns each source's calls, with the `latest_end` of any call so far."""
    end = pl.col("start") + pl.col("ms").fill_null(0)
    return by_source(trace, op, latest_end=end.cum_max().forward_fill())


def differences(values: pl.Series) -> pl.Series:
    return values.slice(1) - values.slice(0, len(values) - 1)


def as_one_step(events: pl.DataFrame, calls: pl.DataFrame) -> Steps:
    """Makes one step of a source's `events`, from the start of the first to the end of the last."""
    wall = events.select((pl.col("start") + pl.col("ms")).max() - pl.min("start")).to_series()
    lines = pl.Series([0, events["line"][-1]], dtype=pl.UInt32)
    return Steps(events["source"][0], 1, lines, wall, wall.clear(), calls["sig"], "whole", 0)


def _sampling(trace: Trace) -> pl.DataFrame | None:
    """Returns source, start and end of the stretches that sampling slowed, by start."""
    if not has_steps(trace):
        return None
    start, end = pl.col("start") - pl.col("gap_ms").fill_null(0), pl.col("start").shift(-1)
    stretches = anatomy(trace).steps.with_columns(
        start=start, end=pl.coalesce(end.over("source", "thread"), "end")
    )
    return stretches.filter("is_sampled").select("source", "start", "end").sort("start")


def _cut_into_steps(
    trace: Trace, calls: pl.DataFrame, loop: Loop, sampling: pl.DataFrame | None
) -> Steps | None:
    """Cuts a loop's steady calls into equal parts, so that what interrupts it counts too.

    A step lasts from the end of the previous step's last call to the end of its own.
    """
    # This runs for each rank, so it avoids the methods of a Series that start a query.
    first = max(bisect_left(calls["line"], loop.steady_line), 1)
    stop = bisect_right(calls["line"], loop.last_line)
    count = min(loop.steady_iterations, stop - first)
    if count < 1:
        return None
    places = [n * (stop - first) // count + first - 1 for n in range(count + 1)]
    last_calls = pl.Series(places, dtype=pl.UInt32)
    lines, ends = calls["line"][last_calls], calls["latest_end"][last_calls]
    wall_ms = differences(ends)
    if trace.sources[loop.source].header.processes > 1:
        # A step that has a header in it spans the pause between two runs in one file.
        headers = trace.messages.filter(level="info", source=loop.source)["line"]
        wall_ms = wall_ms.set(headers.search_sorted(lines).diff().tail(-1) > 0, None)
    if sampling is not None:
        own = sampling.filter(source=loop.source)
        begun = own["start"].search_sorted(ends.tail(-1) - ROUNDING_MS)
        is_slowed = begun > own["end"].sort().search_sorted(ends.head(-1) + ROUNDING_MS)
        wall_ms = wall_ms if is_slowed.all() else wall_ms.set(is_slowed, None)
    pause_ms = calls["start"].slice(1)[last_calls.slice(0, count)] - ends.slice(0, count)
    begin = bisect_left(calls["line"], loop.first_line)
    sigs, rest = calls["sig"].slice(begin, loop.period), calls["sig"].slice(stop)
    is_cut = 0 < len(rest) < len(sigs) and rest.equals(sigs.slice(0, len(rest)))
    return Steps(
        loop.source,
        loop.iterations,
        lines,
        wall_ms,
        pause_ms,
        sigs,
        loop.order,
        loop.first_line,
        is_cut,
    )
