"""Converting a kernel's input or output takes longer than the kernel does."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, converted
from dnntool.analysis.doctor import remedies
from dnntool.analysis.doctor.rules.layout_round_trip import round_trips
from dnntool.analysis.identity import is_compute_heavy
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding
from dnntool.trace.fields import form_of

_LEAST_SHARE, _LEAST_MS = 0.2, 0.2


def rule(case: Case) -> Iterator[Finding]:
    least = max(_LEAST_MS, _LEAST_SHARE * case.steady_ms)
    rows = case.reorders.filter(~pl.col("is_weights"), pl.col("steady_calls") > 0)
    if rows["own_ms"].sum() < least:
        return
    if trips := round_trips(case):  # they have a rule of their own
        rows = rows.join(pl.concat(trips), on="sig", how="anti")
    rows = pl.concat(
        [
            _beside(case, rows, "forward", "after", "src|fsrc"),
            _beside(case, rows, "backward", "before", "dst|fdst"),
        ]
    ).unique("sig", keep="first")
    per_call = pl.sum("usual_ms").over("kernel")
    rows = rows.filter(per_call > pl.col("kernel_ms")).with_columns(cost_ms="own_ms")
    if rows["cost_ms"].sum() < least:
        return
    top = rows.sort("cost_ms", "sig").row(-1, named=True)
    once = "; one pass cannot show whether they are only cold" if top["calls"] == 1 else ""
    yield claim(
        "costly-reorders",
        f"converting the activations of {counted(rows['kernel'].n_unique(), 'layer')} takes longer "
        f"than computing them{once}",
        remedies.keep_one_form(case.setting, top),
        rows,
        cite(rows, _described),
    )


def _beside(case: Case, reorders: pl.DataFrame, side: str, form: str, names: str) -> pl.DataFrame:
    """Pairs reorders with the next or previous kernel, if it uses their form on every call."""
    kernels = case.kernels.filter(pl.col("kind") != "reorder").select(
        "source",
        "line",
        kernel="sig",
        kernel_kind="kind",
        kernel_ms="usual_ms",
        kernel_calls="calls",
        kernel_form=form_of(names),
        is_layer=is_compute_heavy(),
    )
    pairs = reorders.sort("line").join_asof(
        kernels.sort("line"),
        on="line",
        by="source",
        strategy="forward" if side == "forward" else "backward",
        check_sortedness=False,
    )
    return pairs.filter(
        "is_layer",
        pl.col("kernel_form") != "",
        pl.col(form).str.ends_with(pl.col("kernel_form")),
        pl.col("calls") >= pl.col("kernel_calls") / 2,
    )


def _described(row: Row) -> str:
    return f"{converted(row)}, beside a {row['kernel_kind']} of {duration(row['kernel_ms'])}"
