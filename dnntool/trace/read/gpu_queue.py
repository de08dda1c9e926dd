"""Places asynchronous GPU calls at the time when the device ran them."""

import math
from collections.abc import Sequence

import polars as pl

from dnntool.trace.sources import Header, Source
from dnntool.trace.tables import ENQUEUED


def in_device_time(
    events: pl.DataFrame, signatures: pl.DataFrame, sources: Sequence[Source]
) -> pl.DataFrame:
    """Starts each GPU call no earlier than the end of the one before it on the same device.

    From 3.13 a GPU line has the time at which the host enqueued the call, and the time that the
    device took. If any call moves, the logged timestamps are kept in the column `ENQUEUED`.
    """
    device = signatures["engine"].str.extract(r"gpu(?::[1-9]\d*)?", 0)
    if device.null_count() == len(device):
        return events
    may_queue = pl.Series([_may_be_asynchronous(source.header) for source in sources])
    calls = events.with_row_index().with_columns(device=device.rank("dense")[events["sig"]])
    calls = calls.filter(may_queue[events["source"]], pl.col("op").is_in(["exec", "graph_exec"]))
    calls = calls.drop_nulls(["device", "start", "ms"]).sort("start", maintain_order=True)
    if calls.is_empty():
        return events
    # Durations are rounded up to what a timestamp can tell apart, so that no two calls overlap.
    tick = math.ulp(calls["start"][-1] or 1.0)
    busy = ((pl.col("ms") / tick).floor() + 1) * tick
    earlier = busy.cum_sum() - busy
    start = earlier + (pl.col("start") - earlier).cum_max()
    moved = calls.select("index", "start", new=start.over("source", "device", "op"))
    moved = moved.filter(pl.col("new") > pl.col("start"))
    if moved.is_empty():
        return events
    starts = events["start"].clone().scatter(moved["index"], moved["new"])
    return events.with_columns(pl.col("start").alias(ENQUEUED), start=starts)


def _may_be_asynchronous(header: Header) -> bool:
    """Tells whether the log is of oneDNN 3.13 or later, or has lost its header."""
    return not header.engine and (not header.release or header.release >= (3, 13))
