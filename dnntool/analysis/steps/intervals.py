"""Finds the innermost of nested intervals at each instant.

Intervals nest within a lane, which is a source or one of its threads. A lane and a time are packed
into one number, an instant, because Polars sorts and searches one column several times faster.
"""

import polars as pl

from dnntool.trace.tables import ENQUEUED

_SHRINK_MS = 0.0005  # rounding can make neighbours overlap by less than this
_RANKS = 1 << 32
_start, _ms = pl.col("start"), pl.col("ms")


def instant(lane: pl.Expr, time: pl.Expr = _start) -> pl.Expr:
    """Returns a number that sorts by lane and then by time. Adding a UInt32 to it breaks ties."""
    bits = time.reinterpret(dtype=pl.Int64)  # these sort as the times do, since none is negative
    return ((lane.cast(pl.Int128) * (1 << 63) + bits) * _RANKS).alias("instant")


def packed(*numbers: pl.Expr) -> pl.Expr:
    """Packs up to four UInt32 into one number that sorts as they do. Null counts as 2**31 - 1."""
    key = pl.lit(0, pl.Int128)
    for number in numbers:
        key = key * _RANKS + number.fill_null(2**31 - 1)
    return key


def in_time_order(rows: pl.DataFrame, lane: str) -> pl.DataFrame:
    """Sorts rows by the column `lane`, `start` and `line`."""
    order = (instant(pl.col(lane)) + pl.col("line").fill_null(0)).arg_sort()
    return rows[rows.select(order).to_series()]


def with_lanes(*tables: pl.DataFrame) -> list[pl.DataFrame]:
    """Adds `lane`, which has the same number for a source and thread in all of the tables."""
    threads = pl.concat([table["source", "thread"] for table in tables])
    thread = pl.col("thread").cast(pl.Categorical(pl.Categories.random())).to_physical()
    both = pl.col("source").cast(pl.UInt64) * _RANKS + thread
    lanes, result = threads.select(lane=both.rank("dense")).to_series(), []
    for table in tables:
        result.append(table.hstack([lanes.slice(0, table.height)]))
        lanes = lanes.slice(table.height)
    return result


def sweep(intervals: pl.DataFrame, lane: str, end: pl.Expr, rank: pl.Expr) -> pl.DataFrame:
    """Cuts time into stretches, at each `start` and `end` of `intervals`.

    A stretch lasts from its `instant`, which is at `start`, until the next. It has `is_opening`,
    and the `row` of the innermost interval or null. Of intervals that open at the same time, the
    one with the higher `rank` (a UInt32) is outside the other.
    """
    rows = intervals.lazy().select(lane, "start", end=end, rank=rank).with_row_index("row")
    rows = rows.filter(pl.col("end") > _start)
    opens = rows.select(lane, "row", "start", tie=_RANKS - 1 - pl.col("rank").cast(pl.Int64))
    closes = rows.select(lane, row=pl.lit(None, pl.UInt32), start="end", tie=pl.lit(0, pl.Int64))
    edges = pl.concat([closes, opens]).with_columns(instant(pl.col(lane)))
    order = (pl.col("instant") + pl.col("tie")).arg_sort()
    edges = edges.select(pl.col("instant", "start", "row").gather(order))
    is_opening = pl.col("row").is_not_null()
    depth = (is_opening.cast(pl.Int32) * 2 - 1).cum_sum()  # it is 0 again where each lane ends
    # After a close, the open interval is the one last opened at the depth that remains.
    edges = edges.with_columns(is_opening=is_opening, depth=depth)
    inner = pl.col("row").forward_fill().over("depth")
    return edges.select("instant", "start", "is_opening", inner).collect(engine="in-memory")


def innermost(intervals: pl.DataFrame, lane: str = "source") -> pl.DataFrame:
    """Returns the stretches (see `sweep`) of intervals that have `start` and a rounded `ms`."""
    end = pl.when(_ms > 2 * _SHRINK_MS).then(_start + _ms - _SHRINK_MS)
    return sweep(intervals, lane, end, _ms.cast(pl.Float32).reinterpret(dtype=pl.UInt32))


def rows_at(stretches: pl.DataFrame, instants: pl.Series) -> pl.Series:
    """Returns the `row` of the stretch that each of `instants` lies in."""
    if not instants.has_nulls() and instants.is_sorted():  # merging is five times as fast
        wanted, known = instants.to_frame("instant"), stretches["instant", "row"]
        return wanted.join_asof(known, on="instant", check_sortedness=False)["row"]
    rows = pl.Series("row", [None], stretches["row"].dtype).append(stretches["row"])
    return rows.rechunk()[stretches["instant"].search_sorted(instants.fill_null(-1), "right")]


def middles(events: pl.DataFrame) -> pl.Series:
    """Returns an instant in each event's source at which the event ran."""
    middle = _start + _ms.fill_null(0) / 2  # safe from rounding at the edges
    if ENQUEUED in events:  # a GPU runs a call later than the host asks for it
        middle = pl.col(ENQUEUED)
    return events.select(instant(pl.col("source"), middle)).to_series()


def rows_around(intervals: pl.DataFrame, events: pl.DataFrame) -> pl.Series:
    """Returns the row of the innermost interval of its source around each event, or null."""
    return rows_at(innermost(intervals), middles(events))
