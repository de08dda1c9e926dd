"""Weights that do not change are packed again for every call."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, cite, claim, converted
from dnntool.analysis.doctor import remedies
from dnntool.analysis.units import counted
from dnntool.model import Finding
from dnntool.trace.fields import form_of, tag_of

_WITHOUT_LOOP = 30
_ONE_PASS_SHARE, _ONE_PASS_MS = 0.25, 0.5


def rule(case: Case) -> Iterator[Finding]:
    yield from list(_in_every_iteration(case)) or _in_one_pass(case)


def _in_one_pass(case: Case) -> Iterator[Finding]:
    """Reports costly packing before each call of a layer, in a log too short to have a loop."""
    rows = case.reorders.filter("is_weights")
    if case.phases.found or rows.is_empty():
        return
    rows = _of_layers(case, rows, least_ratio=0.8).with_columns(cost_ms="own_ms")
    if rows["cost_ms"].sum() < max(_ONE_PASS_MS, _ONE_PASS_SHARE * case.total_ms):
        return
    shapes = rows["problem"].n_unique()
    yield claim(
        "weight-reorders",
        f"weights of {counted(shapes, 'shape')} are packed before the calls that use them. The log "
        "has no loop, so it cannot show whether that repeats; once, at start-up, is no fault",
        f"Record several passes to see whether it repeats. If so: {_remedy(case, rows)}",
        rows,
        cite(rows, converted),
        shapes=shapes,
    )


def _remedy(case: Case, reorders: pl.DataFrame) -> str:
    dims = reorders.sort("cost_ms", "sig")["problem"][-1]
    layers = case.weights.filter(dims=dims)
    layers = layers if layers.height else case.kernels.filter(kind="rnn")
    return remedies.pack_once(case.setting, layers.row(0, named=True))


def _in_every_iteration(case: Case) -> Iterator[Finding]:
    # Every process has to pack once.
    rows = case.reorders.filter("is_weights", pl.col("steady_calls") >= case.processes)
    looped = [loop.source for loop in case.phases.loops]
    # Equal layers repeat a reorder too, so require a loop, or more calls than a model has layers.
    rows = rows.filter(pl.col("source").is_in(looped) | (pl.col("calls") >= _WITHOUT_LOOP))
    if rows.is_empty():
        return
    rows = pl.concat([_of_layers(case, rows), _of_rnns(case, rows)]).unique("sig")
    if rows.is_empty():
        return
    without_stalls = pl.col("steady_calls") * 2 * pl.col("usual_ms")
    rows = rows.with_columns(cost_ms=pl.min_horizontal("steady_ms", "own_ms", without_stalls))
    shapes = rows["problem"].n_unique()
    yield claim(
        "weight-reorders",
        f"weights of {counted(shapes, 'shape')} are repacked in every iteration: "
        f"{counted(int(rows['steady_calls'].sum()), 'reorder')} after the warm-up",
        _remedy(case, rows),
        rows,
        cite(rows, converted),
        shapes=shapes,
    )


def _of_layers(case: Case, reorders: pl.DataFrame, least_ratio: float = 0.1) -> pl.DataFrame:
    """Keeps the reorders that produce a layer's weights about as often as the layer runs."""
    users = case.weights.filter(pl.col("steady_calls") > 0)
    # Training changes the weights in every step, so they have to be packed again.
    trained = users.filter(pl.col("prop") == "backward_weights")["dims"].implode()
    users = users.filter(~pl.col("dims").is_in(trained) | (pl.col("prop") == "forward_inference"))
    midway = (pl.min("line") / 2 + pl.max("last_line") / 2).alias("midway")
    uses = users.group_by("form", problem="dims").agg(midway, uses=pl.sum("steady_calls"))
    rows = reorders.join(uses, on="problem").filter(
        pl.col("after").str.ends_with(pl.col("form")),
        pl.col("steady_calls") >= least_ratio * pl.col("uses"),
    )
    if least_ratio < 0.5:  # so few reorders could be a first pass over equal layers
        rows = rows.filter(pl.col("last_line") >= pl.col("midway"))
    return rows.select(reorders.columns)


def _of_rnns(case: Case, reorders: pl.DataFrame) -> pl.DataFrame:
    rnns = case.kernels.filter(kind="rnn", prop="forward_inference")
    tags = rnns.select(tag_of(form_of("wei_layer").append(form_of("wei_iter")))).to_series()
    packed = tag_of(pl.col("after")).is_in(tags.filter(tags != "").implode())
    return reorders.filter(packed, pl.col("problem").str.count_matches("x") == 4)
