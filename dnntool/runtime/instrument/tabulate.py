"""Builds the Trace of a recording without writing a line for every call.

Only the first event of each kind is written and read. The others are copies of its row.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from dnntool.runtime.instrument.events import Formatter, Note
from dnntool.trace import Trace, read_text


def tabulate(fields: list[Any], epoch: float) -> Trace:
    """Returns the Trace. `fields` holds the four fields of each Event, one event after another."""
    operations, signatures, starts, ends = (fields[at::4] for at in range(4))
    seen: dict[tuple[str, int], int] = {}
    keys = zip(operations, map(id, signatures), strict=True)
    first_of = np.fromiter(map(seen.setdefault, keys, range(len(starts))), int, len(starts))

    formatter, lines = Formatter(), []
    short_line = np.zeros(len(starts), int)  # of each first event, in the short log
    headers = np.zeros(len(starts), int)  # lines that come right before each event
    shifts = [0]  # by short line: how many lines the whole log has more before it
    for written, at in enumerate(seen.values()):
        new = list(formatter.lines([tuple(fields[4 * at : 4 * at + 4])], epoch))
        lines += new
        short_line[at], headers[at] = len(lines), len(new) - 1
        shifts += [at - written] * len(new)
        if isinstance(ends[at], Note):
            ends[at] = starts[at]
    short = read_text("".join(lines))

    began = np.array(starts, float)
    durations, which = np.unique((np.array(ends, float) - began) * 1e3, return_inverse=True)
    whole = pl.DataFrame(
        {
            "short_line": short_line[first_of],
            "ms": np.array([float(f"{ms:g}") for ms in durations.tolist()])[which],
            "start": (began + epoch) * 1e3,
            "line": np.cumsum(headers + 1),
        }
    )
    rows = short.events.drop("ms", "start").rename({"line": "short_line"})
    events = whole.cast({"short_line": pl.UInt32, "line": pl.UInt32}).join(
        rows, on="short_line", maintain_order="left"
    )
    line = pl.col("line") + pl.lit(pl.Series(shifts, dtype=pl.UInt32)).gather(pl.col("line"))
    return short.but(
        events=events.select(short.events.columns),
        rejections=short.rejections.with_columns(line),
        messages=short.messages.with_columns(line),
    )
