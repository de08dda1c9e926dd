"""Activations are converted to another layout or type, and back."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, cite, claim, converted
from dnntool.analysis.identity import WEIGHTED
from dnntool.analysis.units import counted
from dnntool.model import Finding

_LAYOUT_REMEDY = """Keep activations in one layout from layer to layer.
PyTorch: model.to(memory_format=torch.channels_last), and the same for the input.
TensorFlow: use data_format="channels_last" throughout.
C and C++: give each primitive the dst_desc() of the one before it, and format_tag::any for its \
own destination. Element-wise and binary steps take any layout, or fuse as post-ops."""
_TYPE_REMEDY = """Keep activations in one data type from layer to layer: run the steps in between \
in the narrow type too, or fuse them as post-ops."""


def rule(case: Case) -> Iterator[Finding]:
    # Transposing a matrix is work that the model asks for.
    is_transpose = (pl.col("before") + pl.col("after")).str.contains(r"^\S+ (ab|ba)\S+ (ab|ba)$")
    is_cast = pl.col("before").str.extract(r" (.*)") == pl.col("after").str.extract(r" (.*)")
    rows = case.reorders.filter(~pl.col("is_weights"), ~is_transpose | is_cast)
    ways = rows.group_by("before", "after").agg(way=pl.sum("calls"))
    back = ways.select(before="after", after="before", back="way")
    trips = ways.join(back, on=["before", "after"])
    trips = trips.with_columns(trips=pl.min_horizontal("way", "back"))
    rows = rows.join(trips, on=["before", "after"]).sort("source", "line")
    pair = pl.min_horizontal("before", "after") + pl.max_horizontal("before", "after")
    pairs = rows.with_columns(pair=pair).partition_by("pair")
    needless = [part for part in pairs if not _is_input_and_output(case, part)]
    if not needless:
        return
    rows = pl.concat(needless)
    count = sum(part["trips"][0] for part in needless)
    rows = rows.with_columns(cost_ms=pl.col("own_ms") * pl.col("trips") / pl.col("way"))
    worst = rows.sort("cost_ms", "sig").select("before", "after", is_cast.alias("is_cast"))
    one, other, only_type = worst.row(-1)
    yield claim(
        "layout-round-trip",
        f"activations go from {one} to {other} and back, {counted(count, 'round trip')} in all",
        _TYPE_REMEDY if only_type else _LAYOUT_REMEDY,
        rows,
        cite(rows, converted),
        round_trips=count,
    )


def _is_input_and_output(case: Case, rows: pl.DataFrame) -> bool:
    """A model that converts once on the way in and once on the way out is doing it right.

    A loop that does so around a single layer is not: that is how equal layers in a row look.
    """
    iterations = sum(loop.iterations + 1 for loop in case.phases.loops) or len(case.trace.sources)
    trips = rows["trips"][0]
    if trips > iterations:
        return False
    source, there, back = rows["source"][0], rows["line"][0], rows["line"][-1]
    between = case.kernels.filter(pl.col("line").is_between(there, back), source=source)
    layers = between.filter(pl.col("kind").is_in(WEIGHTED))["calls"].sum()
    return layers > (1.5 * trips if trips > len(case.trace.sources) else 0)
