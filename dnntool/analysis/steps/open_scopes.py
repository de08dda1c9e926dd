"""Finds the scope that was open when each event ran."""

import polars as pl

from dnntool.analysis.steps.intervals import instant, middles, rows_at, sweep, with_lanes
from dnntool.analysis.steps.parts import NO_MODULE
from dnntool.trace.tables import collected

AMBIGUOUS = "(ambiguous)"


def scope_at(scopes: pl.DataFrame, events: pl.DataFrame) -> pl.Series:
    """Returns the innermost of `scopes` around each of `events`, or NO_MODULE or AMBIGUOUS."""
    return module_names(scopes)[open_at(scopes, middles(events))]


def module_names(scopes: pl.DataFrame) -> pl.Series:
    """Returns the names of `scopes`, and after them NO_MODULE and AMBIGUOUS."""
    return pl.concat([scopes["name"], pl.Series([NO_MODULE, AMBIGUOUS])]).rechunk().alias("module")


def open_at(scopes: pl.DataFrame, instants: pl.Series) -> pl.Series:
    """Returns the place in `module_names` of what was open at each instant of a source."""
    if scopes.is_empty():
        return pl.zeros(len(instants), pl.UInt32, eager=True)
    return rows_at(_stretches(scopes), instants).fill_null(scopes.height)


def _stretches(scopes: pl.DataFrame) -> pl.DataFrame:
    """Cuts each source's time into stretches, whose `row` is a place in `module_names` or null.

    oneDNN logs no thread, so an event belongs to a scope only while one thread has any open.
    """
    # A scope is logged as it ends, so of those that open together the outer has the later line.
    end, rank = pl.col("start") + pl.col("ms"), pl.col("line")
    threads = collected(scopes.lazy().select("source", "thread").unique(), scopes)
    if threads["source"].is_unique().all():
        return sweep(scopes, "source", end, rank)
    (scopes,) = with_lanes(scopes)
    by_thread = sweep(scopes, "lane", end, rank)
    edges = by_thread.hstack(scopes["source", "lane"][by_thread["row"].forward_fill()])
    is_busy = pl.col("row").is_not_null().cast(pl.Int64)
    edges = edges.with_columns(instant(pl.col("source")), change=is_busy.diff().fill_null(1))
    edges = edges.sort("instant", maintain_order=True)
    # While only one thread is busy, the sum of the busy lanes is its lane.
    change, busy = pl.col("change"), pl.col("change").cum_sum()
    only = pl.when(busy == 1).then((change * pl.col("lane")).cum_sum())
    inner = rows_at(by_thread, edges.select(instant(only)).to_series())
    return edges.select("instant", row=pl.when(busy > 1).then(scopes.height + 1).otherwise(inner))
