"""Weights that do not change are packed again for every call."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, cite, claim, converted
from dnntool.analysis.units import counted
from dnntool.model import Finding
from dnntool.trace.fields import form_of, tag_of

_WITHOUT_LOOP = 30
_REMEDY = """Pack the weights once and keep them.
PyTorch: torch.compile(model.eval()) under torch.no_grad() with TORCHINDUCTOR_FREEZING=1, or \
torch.jit.enable_onednn_fusion(True) and torch.jit.freeze(torch.jit.trace(model, x)). \
to_mkldnn and optimize_for_inference may pack for another kernel, and leave these reorders.
TensorFlow: freeze the variables (convert_variables_to_constants_v2); constant filters are cached.
C and C++: reorder into the primitive's weights_desc() once, outside the loop."""


def rule(case: Case) -> Iterator[Finding]:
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
        _REMEDY,
        rows,
        cite(rows, converted),
        shapes=shapes,
    )


def _of_layers(case: Case, reorders: pl.DataFrame) -> pl.DataFrame:
    """Keeps the reorders that produce a layer's weights about as often as the layer runs."""
    users = case.weights.filter(pl.col("steady_calls") > 0)
    # Training changes the weights in every step, so they have to be packed again.
    trained = users.filter(pl.col("prop") == "backward_weights")["dims"].implode()
    users = users.filter(~pl.col("dims").is_in(trained) | (pl.col("prop") == "forward_inference"))
    midway = (pl.min("line") / 2 + pl.max("last_line") / 2).alias("midway")
    uses = users.group_by("form", problem="dims").agg(midway, uses=pl.sum("steady_calls"))
    rows = reorders.join(uses, on="problem").filter(
        pl.col("after").str.ends_with(pl.col("form")),
        pl.col("steady_calls") >= 0.1 * pl.col("uses"),
        pl.col("last_line") >= pl.col("midway"),  # not a first pass over equal layers
    )
    return rows.select(reorders.columns)


def _of_rnns(case: Case, reorders: pl.DataFrame) -> pl.DataFrame:
    rnns = case.kernels.filter(kind="rnn", prop="forward_inference")
    tags = rnns.select(tag_of(form_of("wei_layer").append(form_of("wei_iter")))).to_series()
    packed = tag_of(pl.col("after")).is_in(tags.filter(tags != "").implode())
    return reorders.filter(packed, pl.col("problem").str.count_matches("x") == 4)
