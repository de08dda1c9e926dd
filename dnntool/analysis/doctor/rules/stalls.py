"""Some calls take far longer than the same primitive usually does."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import STALL_CALLS, STALL_FACTOR, Case, Row, cite, claim, named
from dnntool.analysis.doctor import remedies
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding

_LEAST_SHARE = 0.05  # any shared machine has a few


def rule(case: Case) -> Iterator[Finding]:
    is_one_pass = case.kernels.height and not (case.kernels["calls"] >= STALL_CALLS).any()
    if is_one_pass and not case.phases.found and not case.trace.selection:
        case.notes.append(
            "The log has no loop, so it cannot show stalls, or which work repeats in every pass. "
            "Its times may be those of cold first calls."
        )
    stalls = case.stalls
    if stalls.is_empty() or stalls["cost_ms"].sum() < _LEAST_SHARE * case.total_ms:
        return
    worst = stalls.group_by("sig").agg(
        pl.col("source", "line", "ms", "usual_ms").sort_by("ms", "line").last(),
        pl.sum("cost_ms"),
        count=pl.len(),
    )
    rows = worst.join(case.trace.signatures, on="sig")
    calls, longest = case.kernels["calls"].sum(), stalls.select(pl.max("ms")).item()
    threads = {case.trace.sources[source].header.threads for source in stalls["source"].unique()}
    count = threads.pop() if len(threads) == 1 else None
    by_source = stalls.group_by("source").agg(pl.sum("cost_ms")).sort("cost_ms")
    source, ms = by_source.row(-1)
    is_local = len(case.trace.sources) > 1 and ms > 0.8 * float(stalls["cost_ms"].sum())
    place = f", on {counted(count, 'thread')}" if count else ""
    place += f", nearly all in {case.trace.sources[source].name}" if is_local else ""
    yield claim(
        "stalls",
        f"{stalls.height:,} of {calls:,} calls took over {STALL_FACTOR} times their usual time, "
        f"the longest {duration(longest)}{place}",
        remedies.free_cores(case.setting, rows.sort("cost_ms", "sig").row(-1, named=True), count),
        rows,
        cite(rows, _described),
        op="stall",  # the other rules claim only what remains of these calls
        stalls=stalls.height,
    )


def _described(row: Row) -> str:
    return (
        f"{named(row)}: {duration(row['ms'])} against the usual {duration(row['usual_ms'])} "
        f"({counted(row['count'], 'stall')})"
    )
