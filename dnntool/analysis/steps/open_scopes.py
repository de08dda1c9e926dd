"""Finds the scope that was open when each event ran."""

import polars as pl

from dnntool.analysis.steps.intervals import values_at
from dnntool.analysis.steps.parts import NO_MODULE

AMBIGUOUS = "(ambiguous)"


def scope_at(scopes: pl.DataFrame, events: pl.DataFrame) -> pl.Series:
    """Returns the innermost of `scopes` around each of `events`, or NO_MODULE or AMBIGUOUS."""
    if scopes.is_empty():
        return pl.repeat(NO_MODULE, events.height, eager=True).alias("module")
    return values_at(_stretches(scopes), "module", events).fill_null(NO_MODULE)


def _stretches(scopes: pl.DataFrame) -> pl.DataFrame:
    """Cuts time into stretches: events from a row's `start` to the next row's are its `module`'s.

    oneDNN logs no thread, so an event belongs to a scope only while one thread has any open.
    """
    # Of scopes that open or close at one instant, the outer opens first and closes last.
    scopes = scopes.filter(pl.col("ms") > 0).with_columns(end=pl.col("start") + pl.col("ms"))
    thread = ["source", "thread"]
    edges = pl.concat(
        [
            scopes.select(*thread, "name", "start", step=1, rank=-pl.col("line").cast(pl.Int64)),
            scopes.select(
                *thread, "name", start="end", step=-1, rank=pl.col("line").cast(pl.Int64)
            ),
        ]
    ).sort("source", "start", "step", "rank")
    edges = edges.with_columns(depth=pl.col("step").cum_sum().over(thread))
    # After a close, the open scope is the one last opened at the depth that remains.
    opened = pl.when(pl.col("step") == 1).then("name").forward_fill().over(*thread, "depth")
    thread_step = (pl.col("depth") == (pl.col("step") == 1).cast(pl.Int32)) * pl.col("step")
    edges = edges.with_columns(inner=opened, busy=thread_step.cum_sum().over("source"))
    # Number the threads. While only one is busy, the sum over the busy ones identifies it.
    edges = edges.with_columns(number=pl.col("thread").rank("dense").cast(pl.Int64))
    edges = edges.with_columns(only=(thread_step * pl.col("number")).cum_sum().over("source"))
    edges = edges.with_row_index("order")
    latest = edges.select("order", "source", only="number", name="inner")
    edges = edges.drop("name").join_asof(
        latest, on="order", by=["source", "only"], check_sortedness=False
    )
    module = (
        pl.when(pl.col("busy") == 1)
        .then("name")
        .when(pl.col("busy") > 1)
        .then(pl.lit(AMBIGUOUS))
        .otherwise(pl.lit(NO_MODULE))
    )
    return edges.select("source", "start", module=module)
