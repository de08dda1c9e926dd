"""One layer is far slower for its work than the others on the same kernel."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.doctor import remedies
from dnntool.analysis.doctor.effort import MOST_PARSED, note_unexamined, work_ms
from dnntool.analysis.identity import is_compute_heavy
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding
from dnntool.trace.fields import with_derived

_SLOWER, _SLOWER_ONCE = 10, 40  # a single call may be cold, or have stalled
_LEAST_MS, _LEAST_WORK_MS = 1, 0.1  # below these, the cost of a call itself counts
_LEAST_PEERS = 2
_LARGER = 4  # far larger problems use many threads better, so they are no measure
_PEERS = 100  # the costliest signatures set the pace
_LIKE = ["source", "kind", "prop", "impl"]


def rule(case: Case) -> Iterator[Finding]:
    rows = case.kernels.filter(is_compute_heavy(), pl.col("ms") > 0, engine="cpu")
    may_be_slow = pl.col("low_ms") > _LEAST_MS
    rows = rows.filter(may_be_slow | (pl.int_range(pl.len()) < _PEERS))
    if rows.height <= _LEAST_PEERS or rows.filter(may_be_slow).is_empty():
        return
    note_unexamined(case, "slow-layer", rows[MOST_PARSED:])
    # Integers have no denormals, and bf16 instructions flush them.
    rows = with_derived(rows.head(MOST_PARSED), ["dtype", "family"]).filter(
        pl.col("dtype").is_in(["f32", ""]), pl.col("family") != "reference"
    )
    rows = rows.with_columns(work_ms(case.trace, rows["sig"]))
    rows = rows.filter(pl.col("work_ms") > _LEAST_WORK_MS)
    peers = rows.head(_PEERS).select(
        *_LIKE, peer="sig", peer_work="work_ms", pace=pl.col("usual_ms") / pl.col("work_ms")
    )
    pairs = rows.join(peers, on=_LIKE).filter(
        pl.col("sig") != pl.col("peer"), pl.col("peer_work") < _LARGER * pl.col("work_ms")
    )
    paces = pairs.group_by("sig").agg(pl.col("pace").quantile(0.5, "lower"), peers=pl.len())
    is_first = pl.col("line") == pl.min("line").over("source")
    rows = rows.with_columns(is_cold=is_first & (pl.col("calls") == 1)).join(paces, on="sig")
    rows = rows.with_columns(fair_ms=pl.col("pace") * pl.col("work_ms"))
    factor = pl.when(pl.col("calls") > 1).then(_SLOWER).otherwise(_SLOWER_ONCE)
    rows = rows.filter(
        pl.col("peers") >= _LEAST_PEERS,
        pl.col("low_ms") > pl.max_horizontal(factor * pl.col("fair_ms"), _LEAST_MS),
        ~pl.col("is_cold"),
    )
    if rows.is_empty():
        return
    rows = rows.with_columns(cost_ms=pl.col("own_ms") - pl.col("calls") * pl.col("fair_ms"))
    top = rows.sort("cost_ms", "sig").row(-1, named=True)
    ratio = top["usual_ms"] / top["fair_ms"]
    once = "; one call cannot tell that from a stall" if top["calls"] == 1 else ""
    yield claim(
        "slow-layer",
        f"{top['kind']} {top['problem']} is {ratio:.0f} times slower for its work than the other "
        f"layers on {top['impl']}{once}",
        remedies.flush_denormals(case.setting),
        rows,
        cite(rows, _described),
        ratio=ratio,
    )


def _described(row: Row) -> str:
    return (
        f"{named(row)}: {counted(row['calls'], 'call')} of {duration(row['usual_ms'])}, "
        f"against {duration(row['fair_ms'])} at the pace of the others"
    )
