"""Creating primitives takes long: one slow build, or a look-up before every call."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding

_SLOW_MS = 25  # generating a CPU kernel takes from 0.1 to a few ms
_LOOKUP_SHARE, _LOOKUP_MS = 0.2, 10
_BUILD_REMEDY = """Create these at start-up, or run one warm-up pass before timing or serving.
On a GPU, keep compiled kernels between runs with cache blobs (primitive::get_cache_blob).
On a CPU, seconds spent generating one kernel come from a very large kernel size or stride. \
Change the shape or the oneDNN version; `dnntool tune LOG --engine onednn` shows alternatives."""
_LOOKUP_REMEDY = """Create each primitive once and keep it, or give each call more work.
PyTorch: use larger batches, or let torch.compile fuse the small operations.
C and C++: move the primitive_desc and the primitive out of the loop."""


def rule(case: Case) -> Iterator[Finding]:
    # A stall strikes creation as it strikes execution, and says nothing about the primitive.
    stalled = 2 * case.stalls.select(pl.max("ms")).item() if case.stalls.height >= 3 else 0
    slow = case.first_builds.filter(pl.col("ms") > max(_SLOW_MS, stalled))
    # A graph's compilation contains the creation of its primitives.
    rows = max((slow.filter(op=op) for op in ("create", "graph_compile")), key=_total)
    if rows.height:
        rows = rows.with_columns(cost_ms="ms")
        executed = case.totals.filter(pl.col("op").is_in(["exec", "graph_exec"]))["ms"].sum()
        yield claim(
            "slow-create",
            f"building {counted(rows.height, 'primitive')} took {duration(_total(rows))}, "
            f"against {duration(float(executed))} for all execution",
            _BUILD_REMEDY,
            rows,
            cite(rows, lambda row: f"{named(row)}: built in {duration(row['ms'])}"),
            op=rows["op"][0],
        )
    rows = case.cache.primitives.with_columns(cost_ms="hit_ms")
    if rows["hit_ms"].sum() > max(_LOOKUP_SHARE * case.total_ms, _LOOKUP_MS):
        yield claim(
            "slow-create",
            f"primitives are created anew for each call: {counted(case.cache.hits, 'cache hit')}",
            _LOOKUP_REMEDY,
            rows,
            cite(rows.join(case.kernels, on="sig"), _looked_up),
            op="lookup",
        )


def _total(rows: pl.DataFrame) -> float:
    return float(rows["ms"].sum())


def _looked_up(row: Row) -> str:
    return (
        f"{named(row)}: {counted(row['hits'], 'hit')} took {duration(row['hit_ms'])}, "
        f"the calls {duration(row['ms'])}"
    )
