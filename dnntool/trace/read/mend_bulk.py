"""A shortcut for large blocks in which a terminal wrapped every record at one width.

It removes the line breaks all at once. Unless that makes each record whole, the block is left to
`mend`, which tries the joins of one record after another.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from dnntool.trace.formats.markers import MARKERS
from dnntool.trace.read.text_views import Array, TextViews, places_of

_SAMPLE_BYTES = 4096
_OPENINGS = tuple(marker.encode()[:8] for marker in MARKERS)
_LEAST_WIDTH = 40  # a narrower line may end inside the timestamp
_RECORD_END = r"(?:,[0-9]+\.|\.[ch]pp:)[0-9]+$|,exec_time$"


class Joined(NamedTuple):
    data: memoryview
    places: pl.Series  # the line on which each new line began
    line_breaks: int  # before joining


def joined_at_width(data: memoryview) -> Joined | None:
    """Joins each record with the lines that continue it, or returns None if none is wrapped."""
    if not (width := _width(bytes(data[len(data) // 2 :][:_SAMPLE_BYTES]))):
        return None
    content = bytearray(data)
    if not content.isascii() or b"\x1b" in content or b"\\" in content:
        return None
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n")
    text, views = np.frombuffer(content, np.uint8), TextViews(memoryview(content))
    breaks = places_of(text, lambda part: part == ord("\n"))
    starts, ends = np.append(0, breaks + 1), np.append(breaks, len(text))
    sizes, openings = ends - starts, views.windows(starts, 8).view("<u8").ravel()
    is_first = np.isin(openings, np.frombuffer(b"".join(_OPENINGS), "<u8"))
    # Copying from a terminal drops a space at the end of a line.
    goes_on = ((sizes == width) | (sizes == width - 1))[:-1] & ~is_first[1:] & (sizes[1:] > 0)
    goes_on[_before_other_output(views, text, starts, ends, goes_on)] = False
    line = np.arange(len(starts))
    beginning = np.maximum.accumulate(line * np.append(True, ~goes_on))
    goes_on &= is_first[beginning[:-1]]
    text[breaks[goes_on]] = np.where(sizes[:-1][goes_on] == width, 0, ord(" "))
    places = pl.Series("line", line[np.append(True, ~goes_on)].astype(np.uint32))
    return Joined(memoryview(content.replace(b"\0", b"")), places, len(breaks))


def _width(sample: bytes) -> int | None:
    """Returns the length of the longest line, if several records start on a line that long."""
    lines = sample.splitlines()[1:-1]
    width = max(map(len, lines), default=0)
    wrapped = sum(
        len(line) == width and line.startswith(_OPENINGS) and not after.startswith(_OPENINGS)
        for line, after in pairwise(lines)
    )
    return width if wrapped > 2 and width >= _LEAST_WIDTH else None


def _before_other_output(
    views: TextViews, text: Array, starts: Array, ends: Array, is_full: Array
) -> Array:
    """Returns the full lines that end a record, where the next line is not more of its number."""
    full = np.flatnonzero(is_full)
    full = full[np.isin(text[ends[full] - 1], list(b"0123456789e"))]
    if not len(full):
        return full
    is_end = views.column(starts[full], ends[full]).str.contains(_RECORD_END)
    is_more = views.column(starts[full + 1], ends[full + 1]).str.contains(r"^(?:[0-9,]|e[-+]|e$)")
    return np.asarray(full[(is_end & ~is_more).to_numpy()])
