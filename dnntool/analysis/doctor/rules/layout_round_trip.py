"""Activations are converted to another layout or type, and back."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, cite, claim, converted
from dnntool.analysis.doctor import remedies
from dnntool.analysis.identity import is_compute_heavy
from dnntool.analysis.units import counted
from dnntool.model import Finding
from dnntool.trace.fields import tag_of


def round_trips(case: Case) -> list[pl.DataFrame]:
    """Returns the reorders of each pair of forms between which activations go back and forth."""
    old, new = tag_of(pl.col("before")), tag_of(pl.col("after"))
    # Transposing a matrix is work that the model asks for.
    is_transpose = (old.is_in(["ab", "ba"]) & new.is_in(["ab", "ba"])).fill_null(False)
    is_cast = old == new
    rows = case.reorders.filter(~pl.col("is_weights"), ~is_transpose | is_cast)
    ways = rows.group_by("before", "after").agg(way=pl.sum("calls"))
    back = ways.select(before="after", after="before", back="way")
    trips = ways.join(back, on=["before", "after"])
    trips = trips.with_columns(trips=pl.min_horizontal("way", "back"))
    rows = rows.join(trips, on=["before", "after"]).sort("source", "line")
    pair = pl.min_horizontal("before", "after") + pl.max_horizontal("before", "after")
    pairs = rows.with_columns(pair=pair).partition_by("pair")
    return [part for part in pairs if not _is_input_and_output(case, part)]


def rule(case: Case) -> Iterator[Finding]:
    needless = round_trips(case)
    if not needless:
        return
    rows = pl.concat(needless)
    count = sum(part["trips"][0] for part in needless)
    rows = rows.with_columns(cost_ms=pl.col("own_ms") * pl.col("trips") / pl.col("way"))
    worst = rows.sort("cost_ms", "sig").row(-1, named=True)
    one, other = worst["before"], worst["after"]
    yield claim(
        "layout-round-trip",
        f"activations go from {one} to {other} and back, {counted(count, 'round trip')} in all",
        remedies.keep_one_form(case.setting, worst),
        rows,
        cite(rows, converted),
        round_trips=count,
    )


def _is_input_and_output(case: Case, rows: pl.DataFrame) -> bool:
    """Tests whether the reorders only convert a model's input and output, which is no fault.

    A round trip around a single layer in a loop is a fault: equal layers in a row look like that.
    """
    iterations = sum(loop.iterations + 1 for loop in case.phases.loops) or len(case.trace.sources)
    trips = rows["trips"][0]
    if trips > iterations:
        return False
    source, there, back = rows["source"][0], rows["line"][0], rows["line"][-1]
    between = case.kernels.filter(pl.col("line").is_between(there, back), source=source)
    layers = between.filter(is_compute_heavy())["calls"].sum()
    return layers > (1.5 * trips if trips > len(case.trace.sources) else 0)
