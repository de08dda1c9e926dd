"""Autocast converts the same weights again in every step of inference."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.doctor.step_case import StepCase, is_training
from dnntool.analysis.recipes import try_recipe
from dnntool.analysis.steps.overview import StepKind
from dnntool.analysis.units import duration, percent
from dnntool.model import Evidence, Finding

_LEAST_SHARE = 0.03
_CAST = "aten::_to_copy"
_WEIGHTS_AT = {r"^aten::(linear|conv(_transpose)?[123]d)$": 1, r"^aten::addmm$": 2}
_REMEDY = (
    "Enter torch.autocast once, around the loop, so that it keeps the converted weights. "
    "That needs torch.no_grad, not inference_mode, and weights with requires_grad.\n"
    "Or cast the model once with model.to(torch.bfloat16), which also changes its other layers. "
)


def rule(steps: StepCase) -> Iterator[Finding]:
    casting = (kind for kind in steps.warm_kinds() if (kind.parts["operator"] == _CAST).any())
    casts = {kind: _weight_casts(kind) for kind in casting if not is_training(kind)}
    times = {kind: float(rows["ms"].sum()) for kind, rows in casts.items()}
    if steps.share(times) < _LEAST_SHARE:
        return
    evidence = (
        Evidence(f"{steps.named(kind)}{tensor} to {dtype}: {duration(ms)} a step, as in {module}")
        for kind, rows in casts.items()
        for tensor, dtype, ms, module in rows.rows()
    )
    yield steps.finding(
        "repeated-casts",
        f"{percent(steps.share(times))} of the step converts weights that do not change",
        _REMEDY + try_recipe("bf16", tolerance=0.02),
        times,
        evidence,
        {"recipe": "bf16"},
    )


def _weight_casts(kind: StepKind) -> pl.DataFrame:
    """Returns tensors, dtype, ms and a module for the casts of each shape of weights."""
    parts, tensors = kind.parts.drop_nulls("call").sort("call"), pl.col("tensors")
    weights = pl.concat(
        parts.filter(pl.col("operator").str.contains(names))["tensors"]
        .str.split(" ")
        .list.get(at, null_on_oob=True)
        for names, at in _WEIGHTS_AT.items()
    )
    of_cast = pl.when(operator=_CAST)
    rows = parts.filter(pl.col("path").str.contains(_CAST, literal=True)).with_columns(
        of_cast.then(tensors).forward_fill(),
        dtype=of_cast.then(pl.col("options").str.strip_prefix("dtype:")).forward_fill(),
    )
    rows = rows.filter(
        tensors.is_in(weights.drop_nulls().unique().implode()),
        tensors.str.starts_with("f32:"),
        pl.col("dtype").is_in(["bf16", "f16"]),
    )
    totals = rows.group_by("tensors", "dtype").agg(pl.sum("ms"), pl.first("module"))
    return totals.sort("ms", "tensors", descending=True)
