"""A costly problem runs through a general matrix product, in place of a kernel of its own."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.dispatch import is_im2col
from dnntool.analysis.doctor import remedies
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding
from dnntool.trace.fields import with_derived

_SAVING = 0.3  # assumed, where the log has no faster twin
_LEAST_SHARE, _LEAST_MS = 0.2, 5


def rule(case: Case) -> Iterator[Finding]:
    least = max(_LEAST_MS, _LEAST_SHARE * case.total_ms)
    rows = case.kernels.filter(pl.col("impl").str.contains("gemm:"), engine="cpu")
    rows = with_derived(rows, ["family"]).filter(family="gemm")
    if rows["own_ms"].sum() < least:
        return
    needed = rows["sig", "kind", "family", "calls", "own_ms"].iter_rows(named=True)
    costs = pl.Series([_saving(case, row) for row in needed], dtype=pl.Float64)
    rows = rows.with_columns(cost_ms=costs).filter(pl.col("cost_ms") > 0)
    if rows["own_ms"].sum() < least:
        return
    top = rows.sort("cost_ms", "sig").row(-1, named=True)
    advice = case.dispatch.decision(top["sig"]).advice
    others = f" and {counted(rows.height - 1, 'other primitive')}" if rows.height > 1 else ""
    yield claim(
        "gemm-fallback",
        f"{top['kind']} {top['problem']}{others} fell back to a general GEMM ({top['impl']}), "
        "which is usually slower than a direct kernel",
        "\n".join([*(advice.lines() if advice else ()), *remedies.tune(case.setting, top)]),
        rows,
        cite(rows, _described),
        basis=advice and advice.basis,
    )


def _saving(case: Case, row: Row) -> float:
    """Returns the time at stake. A matmul on a GEMM is no fault unless its twin is faster."""
    if twin := case.dispatch.twins.of(row["sig"]):
        return row["own_ms"] - row["calls"] * twin.ms
    return _SAVING * row["own_ms"] if is_im2col(row) and case.setting.may_be_x86 else 0.0


def _described(row: Row) -> str:
    return f"{named(row)}: {counted(row['calls'], 'call')} of {duration(row['usual_ms'])}"
