"""Finds the innermost of nested intervals at each instant."""

from collections.abc import Sequence

import polars as pl

from dnntool.trace.tables import ENQUEUED

_SHRINK_MS = 0.0005  # rounding can make neighbours overlap by less than this


def innermost(intervals: pl.DataFrame, by: Sequence[str], name: str) -> pl.DataFrame:
    """Returns `by`, `start` and `name`, which holds from `start` until the next row of its `by`.

    `intervals` has `by`, `start`, `ms`, and the column `name`, which is null between intervals.
    """
    rows = intervals.filter(pl.col("ms") > 2 * _SHRINK_MS)
    ms, step = pl.col("ms"), pl.col("step")
    opens = rows.select(*by, name, "start", step=1, rank=-ms)
    closes = rows.select(*by, name, start=pl.col("start") + ms - _SHRINK_MS, step=-1, rank=ms)
    varying = [column for column in by if rows[column].n_unique() > 1]
    edges = pl.concat([opens, closes]).sort(*varying, "start", "step", "rank")
    edges = edges.with_columns(depth=step.cum_sum())  # it is 0 again where each `by` ends
    # After a close, the open interval is the one last opened at the depth that remains.
    inner = pl.when(step == 1).then(name).forward_fill().over("depth")
    return edges.select(*by, "start", inner.alias(name))


def at_times(rows: pl.DataFrame, stretches: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Adds to `rows` the columns that `stretches` has at their `start`. Their order stays."""
    timed = rows.with_row_index("place").sort("start")
    stretches = stretches.sort("start", maintain_order=True)
    found = timed.join_asof(stretches, on="start", by=list(by), check_sortedness=False)
    return found.sort("place").drop("place")


def values_at(stretches: pl.DataFrame, name: str, events: pl.DataFrame) -> pl.Series:
    """Returns the column `name` of the stretch of each event's source in which the event ran."""
    middle = pl.col("start") + pl.col("ms").fill_null(0) / 2  # safe from rounding at the edges
    if ENQUEUED in events:  # a GPU runs a call later than the host asks for it
        middle = pl.col(ENQUEUED)
    timed = events.select("source", start=middle).with_row_index().drop_nulls().sort("start")
    found = timed.join_asof(stretches, on="start", by="source", check_sortedness=False)
    position = pl.repeat(None, events.height, dtype=pl.UInt32, eager=True)
    position.scatter(found["index"], pl.int_range(found.height, dtype=pl.UInt32, eager=True))
    return found[name].gather(position)
