"""The optimizer goes over the weights many times where a fused one would go once."""

import re
from collections.abc import Iterator

import polars as pl

from dnntool.analysis.doctor.step_case import StepCase
from dnntool.analysis.recipes import try_recipe
from dnntool.analysis.steps.overview import StepKind
from dnntool.analysis.units import duration, percent
from dnntool.model import Evidence, Finding

_LEAST_SHARE = 0.05
_FUSABLE = re.compile(r"training with (AdamW?|SGD|Adagrad)")
_LEAST_PASSES = 2  # plain SGD makes one, so there is nothing to fuse
_NOTABLE_PASS = 0.1  # of the optimizer's time


def rule(steps: StepCase) -> Iterator[Finding]:
    for kind in steps.kinds:
        passes = _passes(kind)
        times = {kind: float(passes["ms"].sum())}
        is_unfused = (passes["ms"] > _NOTABLE_PASS * times[kind]).sum() >= _LEAST_PASSES
        if not is_unfused or steps.share(times) < _LEAST_SHARE:
            continue
        share = percent(steps.share(times))
        if not (known := _FUSABLE.fullmatch(kind.name)):
            steps.case.notes.append(
                f"Not judged: {share} of the step is an unfused optimizer. "
                "PyTorch has fused=True for Adam, AdamW, SGD and Adagrad."
            )
            continue
        yield steps.finding(
            "unfused-optimizer",
            f"{share} of the step is {known[1]}, which runs as separate operators",
            f"Pass fused=True to torch.optim.{known[1]}.\n{try_recipe('fused-optimizer')}",
            times,
            (Evidence(f"{name}: {duration(ms)} a step") for name, ms in passes.rows()),
            {"recipe": "fused-optimizer", "optimizer": known[1]},
        )


def _passes(kind: StepKind) -> pl.DataFrame:
    """Returns the time of each eager operator of the optimizer, or no rows if it is fused."""
    parts = kind.parts.filter(pl.col("path").str.starts_with("aten::"), phase="optimizer")
    if parts["path"].str.contains("_fused_").any():
        parts = parts.clear()
    totals = parts.group_by(pl.col("path").str.extract(r"^(\S+)")).agg(pl.sum("ms"))
    return totals.sort("ms", "path", descending=True)
