"""Explains the change of a recorded step by library, operator and module."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from dnntool.analysis.steps.overview import StepKind
from dnntool.analysis.steps.parts import NO_MODULE, NO_OPERATOR
from dnntool.analysis.summary.breakdown import tidied

GROUPINGS = ("library", "operator", "module")
BETWEEN = "between"  # the library of the time from one step to the next
SCHEMA = pl.Schema(
    dict.fromkeys(("by", "name", "status"), pl.String())
    | dict.fromkeys(("ms_before", "ms_after", "delta_ms"), pl.Float64())
)
_LEAST_OF_STEP = 0.02
_LEAST_UNCONFIRMED = 0.15  # of the step, for a change that the step's own time does not bear out
_DISTURBED = 1.3  # a sample this much slower than the faster ones met a stall
_LEAST_OF_ROW = 0.2  # a row rests on a few sampled steps


@dataclass(frozen=True)
class KindChange:
    """One kind of step in both runs. Times are of one step, without the time before it."""

    name_before: str
    name_after: str
    kind: str  # model, prefill, decode, backward, training or scope
    count_before: int
    count_after: int
    ms_before: float
    ms_after: float
    change: float | None


def shares_of(kinds: Sequence[tuple[StepKind, float, float]], between_ms: float) -> pl.DataFrame:
    """Returns the `GROUPINGS` and ms, given each kind with its time and its time in oneDNN."""
    rows = [_divided(*each) for each in kinds]
    if between_ms:
        row = (BETWEEN, NO_OPERATOR, NO_MODULE, between_ms)
        rows.append(pl.DataFrame([row], rows[0].schema, orient="row"))
    return pl.concat(rows)


def _divided(kind: StepKind, total_ms: float, onednn_ms: float) -> pl.DataFrame:
    """Divides a time as the samples do. oneDNN's part is known better, from every step."""
    ms, is_onednn = pl.col("sampled_ms"), pl.col("library") == "onednn"
    rank = ("source", "thread")
    lengths = kind.parts.lazy().group_by("piece").agg(ms.sum(), pl.first(*rank))
    undisturbed = lengths.filter(ms <= _DISTURBED * ms.quantile(0.25, "lower").over(rank))
    counts = undisturbed.select("piece", samples=pl.len().over(rank))
    totals = kind.parts.lazy().join(counts, on="piece").group_by(GROUPINGS)
    parts = totals.agg((ms / pl.col("samples")).sum()).collect()
    wanted = pl.when(is_onednn).then(onednn_ms).otherwise(total_ms - onednn_ms)
    share = wanted * ms / ms.sum().over(is_onednn)
    # Calls of several threads may overlap, and then add up to more than the step.
    if not 0 < onednn_ms < total_ms or parts.select(is_onednn.n_unique()).item() < 2:
        share = total_ms * ms / ms.sum()
    return parts.select(*GROUPINGS, ms=share.fill_nan(0))


def explained(old: pl.DataFrame, new: pl.DataFrame, noise: float, threshold: float) -> pl.DataFrame:
    """Compares two results of `shares_of`. The rows of each grouping add up to the step."""
    was, now = (float(rows["ms"].sum()) for rows in (old, new))
    before, after, delta = pl.col("ms_before"), pl.col("ms_after"), pl.col("delta_ms")
    is_confirmed = (delta * (now - was) > 0) & (abs(now - was) > max(noise, threshold) * was)
    smaller, size = pl.min_horizontal(before, after), delta.abs()
    is_main_cause = is_confirmed & (size >= abs(now - was) / 2)
    is_within_spread = size < max(threshold, _LEAST_OF_ROW) * smaller
    least = (
        pl.when(is_confirmed | (smaller == 0))
        .then(_LEAST_OF_STEP)
        .otherwise(_LEAST_UNCONFIRMED + noise)
    )
    is_small = (size < least * was) | (is_within_spread & ~is_main_cause)
    status = (
        pl.when(is_small)
        .then(pl.lit("same"))
        .when(before == 0)
        .then(pl.lit("added"))
        .when(after == 0)
        .then(pl.lit("removed"))
        .when(delta > 0)
        .then(pl.lit("slower"))
        .otherwise(pl.lit("faster"))
    )
    both = pl.concat(
        [old.rename({"ms": "ms_before"}), new.rename({"ms": "ms_after"})], how="diagonal"
    )
    tables = []
    for by in GROUPINGS:
        if by != "module" or _have_the_same_modules(old, new):
            rows = tidied(both.group_by(name=by).agg(before.sum(), after.sum()))
            rows = rows.with_columns(by=pl.lit(by), delta_ms=after - before)
            rows = rows.with_columns(status=status).sort(-delta.abs(), "name")
            tables.append(rows.select(SCHEMA.names()))
    return pl.concat(tables)


def _have_the_same_modules(old: pl.DataFrame, new: pl.DataFrame) -> bool:
    """Tests for layers in common. A compiled or scripted model shows none."""
    return len(set(old["module"].unique()) & set(new["module"].unique()) - {NO_MODULE}) > 1
