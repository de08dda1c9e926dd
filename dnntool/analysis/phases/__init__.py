"""Finds the iteration that repeats in a log, and splits warm-up from steady state."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from statistics import median
from typing import Any, TypeVar

import polars as pl

from dnntool.analysis.phases.cycles import INTERLEAVED, Cycle, CycleFinder
from dnntool.analysis.phases.loop import Loop
from dnntool.analysis.phases.recorded import recorded_loops
from dnntool.trace import Trace
from dnntool.trace.tables import collected

AnyTrace = TypeVar("AnyTrace", bound=Trace)

_SLOW = 1.5  # a leading iteration this far above the median is still warming up
_TIMED_ITERATIONS = 2000
_LAST_LINE = 2**32 - 1


@dataclass(frozen=True)
class Phases:
    """The loops of a log. Calls outside their steady iterations, tear-down too, are warm-up."""

    loops: tuple[Loop, ...]
    warmup_calls: int = 0
    warmup_ms: float = 0.0
    steady_calls: int = 0
    steady_ms: float = 0.0

    @property
    def found(self) -> bool:
        return bool(self.loops)

    @property
    def is_steady(self) -> pl.Expr:
        """Tests a row's source and line. Every row of a source without a loop is steady."""
        by_source: dict[int, list[Loop]] = {}
        for loop in self.loops:
            by_source.setdefault(loop.source, []).append(loop)
        count = max(by_source, default=-1) + 2
        source = pl.col("source").clip(upper_bound=count - 1)
        tests = []
        for nth in range(max(map(len, by_source.values()), default=1)):
            first, last = [0] * count, [_LAST_LINE] * count
            for index, loops in by_source.items():
                loop = loops[min(nth, len(loops) - 1)]
                first[index], last[index] = loop.steady_line, loop.last_line
            low, high = (pl.lit(pl.Series(b, dtype=pl.UInt32)) for b in (first, last))
            tests.append(pl.col("line").is_between(low.gather(source), high.gather(source)))
        return pl.any_horizontal(tests)

    def apply(self, trace: AnyTrace) -> AnyTrace:
        """Drops the warm-up's events. Rejections and messages stay, as they explain later calls."""
        if not self.found:
            return trace
        events = trace.events.filter(self.is_steady)
        # Scopes are printed late, so filter them by time. The wall time covers the warm-up too.
        ends = pl.col("start") + pl.col("ms").fill_null(0)
        spans = events.lazy().group_by("source").agg(since=pl.col("start").min(), until=ends.max())
        scopes = trace.scopes.lazy().filter(pl.col("kind") != "wall")
        scopes = scopes.join(spans, on="source", maintain_order="left")
        scopes = scopes.filter(ends > pl.col("since"), pl.col("start") < pl.col("until"))
        return trace.but(events=events, scopes=scopes.select(trace.scopes.columns).collect())

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def phases(trace: Trace) -> Phases:
    calls = trace.events.lazy().filter(pl.col("op").is_in(["exec", "graph_exec"]))
    table = calls.select("source", "sig", "ms", "line", "start", is_exec=pl.col("op") == "exec")
    rows = collected(table, trace.events)
    loops: list[Loop] = []
    if trace.selection.steady:  # what is left has no warm-up, so do not look for one in it
        sources = set(rows["source"].unique())
        loops = [loop for loop in phases(trace.whole).loops if loop.source in sources]
    else:
        loops = recorded_loops(trace, rows)
        finder = CycleFinder(trace.signatures)
        recorded = [loop.source for loop in loops]
        plain = rows.filter(~pl.col("source").is_in(recorded)) if recorded else rows
        for part in plain.partition_by("source") if len(trace.sources) > 1 else [plain]:
            if part.height > 1:
                cycles = finder.cycles(part["sig"], loops[-1].period if loops else None)
                loops += [_loop(part, cycle) for cycle in cycles]
    found = Phases(tuple(loops))
    ms, steady = pl.col("ms"), found.is_steady
    totals = rows.lazy().filter("is_exec").group_by(steady.alias("steady")).agg(pl.len(), ms.sum())
    parts = {steady: rest for steady, *rest in collected(totals, rows).rows()}
    return Phases(found.loops, *parts.get(False, (0, 0.0)), *parts.get(True, (0, 0.0)))


def _own_ms(calls: pl.DataFrame) -> pl.Series:
    """Returns each call's time, with 0 for a graph whose primitives are logged too."""
    ms = calls["ms"].fill_null(0) if calls["ms"].has_nulls() else calls["ms"]
    return ms * calls["is_exec"] if calls["is_exec"].any() else ms


def _loop(calls: pl.DataFrame, cycle: Cycle) -> Loop:
    period, begin, warmup = cycle.period, cycle.begin, cycle.warmup
    if cycle.order == INTERLEAVED:
        steady, calls_each = cycle.settled, period
        rest = calls.slice(steady)
        iteration_ms = float(_own_ms(rest).sum()) * period / rest.height
    else:
        count = min(cycle.unbroken, _TIMED_ITERATIONS)
        ms = _own_ms(calls.slice(begin, count * period))
        times = [float(ms.slice(nth * period, period).sum()) for nth in range(count)]
        typical = median(times[warmup:] or times)
        while warmup < count // 4 + 1 < count and times[warmup] > _SLOW * typical:
            warmup += 1
        steady = min(begin + warmup * period, cycle.end - 1)
        calls_each = int(calls["is_exec"].slice(begin, period).sum()) or period
        iteration_ms = median(times[warmup:] or times)
    lines = calls["line"]
    return Loop(
        source=calls["source"][0],
        order=cycle.order,
        period=calls_each,
        iterations=cycle.iterations,
        warmup_iterations=warmup,
        iteration_ms=iteration_ms,
        first_line=lines[begin],
        steady_line=lines[steady - 1] + 1,
        last_line=lines[cycle.end - 1],
        steady_start=calls["start"][steady],
    )
