"""Creating primitives takes long: one slow build, or a look-up before every call."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.doctor import remedies
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding

_SLOW_MS = 25  # generating a CPU kernel takes from 0.1 to a few ms
_SLUGGISH_MS, _TOGETHER_MS = 5, 100
_LARGE_SHARE, _LOOKUP_MS = 0.2, 10
_LEAST_AGAIN = 3  # a program may create a primitive twice by chance, or to test the cache


def rule(case: Case) -> Iterator[Finding]:
    yield from _slow_builds(case)
    yield from _created_for_each_call(case)


def _slow_builds(case: Case) -> Iterator[Finding]:
    # Where executions stall, creations do too, so a build must be much longer than the stalls.
    stalled = 2 * case.stalls.select(pl.max("ms")).item() if case.stalls.height >= 3 else 0
    slow = case.first_builds.filter(pl.col("ms") > max(_SLUGGISH_MS, stalled))
    # A graph's compilation contains the creation of its primitives.
    rows = max((slow.filter(op=op) for op in ("create", "graph_compile")), key=_total)
    if _total(rows) < max(_TOGETHER_MS, _LARGE_SHARE * case.total_ms):
        rows = rows.filter(pl.col("ms") > _SLOW_MS)
    if rows.height:
        rows = rows.with_columns(cost_ms="ms")
        executed = case.totals.filter(pl.col("op").is_in(["exec", "graph_exec"]))["ms"].sum()
        yield claim(
            "slow-create",
            f"building {counted(rows.height, 'primitive')} took {duration(_total(rows))}, "
            f"against {duration(float(executed))} for all execution",
            remedies.build_early(case.setting, rows.sort("ms", "sig").row(-1, named=True)),
            rows,
            cite(rows, lambda row: f"{named(row)}: built in {duration(row['ms'])}"),
            op=rows["op"][0],
        )


def _created_for_each_call(case: Case) -> Iterator[Finding]:
    rows = case.cache.primitives.select("sig", again="hits", cost_ms="hit_ms")
    if rows.is_empty():  # before 1.1 there was no cache, so a line names no state
        creates = case.totals.filter(op="create")
        again = (pl.col("calls").cast(pl.Int64) - len(case.trace.sources)).clip(0)
        rows = creates.select("sig", again=again, cost_ms=pl.col("ms") * again / pl.col("calls"))
    rows = rows.filter(pl.col("again") > 0)
    if rows["again"].sum() < _LEAST_AGAIN:
        return
    if rows["cost_ms"].sum() > max(_LARGE_SHARE * case.total_ms, _LOOKUP_MS):
        yield claim(
            "slow-create",
            f"primitives are created anew for each call, {rows['again'].sum():,} times in all",
            remedies.keep_primitives(case.setting),
            rows,
            cite(rows.join(case.kernels, on="sig"), _looked_up),
            op="lookup",
        )


def _total(rows: pl.DataFrame) -> float:
    return float(rows["ms"].sum())


def _looked_up(row: Row) -> str:
    return (
        f"{named(row)}: {counted(row['again'], 'creation')} took {duration(row['cost_ms'])}, "
        f"the calls {duration(row['ms'])}"
    )
