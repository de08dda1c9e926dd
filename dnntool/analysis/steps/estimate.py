"""Lets the sampled steps stand for all the selected ones."""

import polars as pl

from dnntool.analysis.steps.parts import anatomy
from dnntool.analysis.steps.recorded import selected_steps
from dnntool.trace import Trace
from dnntool.trace.tables import REPEATS

_ALIKE = ["source", "step"]


def typical_pieces(pieces: pl.DataFrame) -> pl.Series:
    """Returns whether each piece is among the best of its kind: warm, whole, and not stalled."""
    merit = 4 * ~pl.col("is_warm_up") + 2 * pl.col("is_whole") + ~pl.col("is_stalled")
    return pieces.select(merit == merit.max().over(_ALIKE)).to_series()


def weighted_pieces(trace: Trace) -> pl.DataFrame:
    """Returns the pieces that stand for selected steps, with `repeats` and `scale`.

    A piece stands for `repeats` like it. Times `scale`, their times add up to the steps' wall time,
    which differs a little because sampling slows a step.
    """
    whole = anatomy(trace)
    steps = selected_steps(trace, whole.steps)
    pieces = whole.pieces.with_columns(is_typical=typical_pieces(whole.pieces))
    pieces = pieces.filter(pl.col("ms") > 0)
    # A cold step that was sampled stands for itself alone.
    cold = pieces.filter(~pl.col("is_typical"), "is_whole")
    own = {"left_on": ["source", "step_line"], "right_on": ["source", "line"]}
    cold = cold.join(steps, **own, how="semi")  # type: ignore[arg-type]
    rest = steps.join(cold.select("source", line="step_line"), on=["source", "line"], how="anti")
    totals = rest.group_by(_ALIKE).agg(steps=pl.len(), wall_ms=pl.sum("ms"))
    typical = pieces.filter("is_typical").join(totals, on=_ALIKE, maintain_order="left")
    ms, nth = pl.col("ms"), pl.int_range(pl.len())
    per_step = pl.col("step_ms").mean() / (pl.col("end") - pl.col("start")).mean()
    times = (pl.col("steps") * per_step).round().cast(pl.Int64)
    repeats = (times * (nth + 1)) // pl.len() - (times * nth) // pl.len()
    typical = typical.with_columns(repeats.over(_ALIKE).alias(REPEATS)).filter(pl.col(REPEATS) > 0)
    scale = pl.col("wall_ms") / (ms * pl.col(REPEATS)).sum().over(_ALIKE)
    cold = cold.with_columns(pl.lit(1, pl.Int64).alias(REPEATS), scale=pl.col("step_ms") / ms)
    return pl.concat([cold, typical.with_columns(scale=scale).select(cold.columns)])


def estimated_parts(trace: Trace) -> pl.DataFrame:
    """Returns the `Anatomy.parts` that stand for the selected steps.

    They also have source, step, has_operators, `repeats` and `scale`; see `weighted_pieces`.
    """
    weights = weighted_pieces(trace).select(*_ALIKE, "piece", "has_operators", REPEATS, "scale")
    return anatomy(trace).parts.join(weights, on="piece", maintain_order="left")
