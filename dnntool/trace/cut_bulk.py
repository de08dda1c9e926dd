"""A shortcut for large blocks: cuts the lines of the usual form where they lie.

It finds the places with numpy and shows Polars the pieces without copying them, which is several
times faster than searching each line. Whatever it cannot verify is left to `cut.cut_lines`.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from dnntool.trace.markers import MARKER_TAIL
from dnntool.trace.text_views import Array, TextViews

_NAME = b"onednn"
_MARKER = _NAME + MARKER_TAIL.encode()
_WINDOW = 16  # holds a time
_HEAD_BYTES = 48  # holds the marker, the version and a timestamp
_FEW = 0.05  # the share of lines whose time may be left in their key
_TIMESTAMP = re.compile(rb"_verbose,(?:v1,)?([0-9]{1,15}\.[0-9]{1,9}),")


class Cut(NamedTuple):
    lines: Callable[[], pl.Series]
    line_count: int
    rows: pl.DataFrame  # line, key, time, ms, start and, if any line has one, prefix
    left: pl.Series  # the indices of other lines that may have a marker


def cut_usual(data: memoryview) -> Cut | None:
    """None if the block has terminal codes, or bytes beyond ASCII that are not UTF-8."""
    text, views = np.frombuffer(data, np.uint8), TextViews(data)
    breaks = np.flatnonzero(text.view(np.int8) < ord(" "))
    unprintable = text[breaks]
    has_others = (unprintable != ord("\n")).any()
    if has_others:
        if (unprintable == 0x1B).any() or (unprintable.max() > 127 and not _is_utf8(data)):
            return None
        breaks = breaks[unprintable == ord("\n")]
    starts, ends = np.append(0, breaks + 1), np.append(breaks, len(text))
    if has_others:
        ends -= (text[ends - 1] == ord("\r")) & (ends > starts)
    lines = cache(partial(views.column, starts, ends))

    marker, is_left = starts, ends > starts
    is_usual, has_version = _markers(views, marker)
    if (is_left & ~is_usual).any():
        found = lines().cast(pl.Binary).bin.find(MARKER_TAIL.encode()).fill_null(0).to_numpy()
        marker, is_left = starts + np.maximum(found, len(_NAME)) - len(_NAME), found > 0
        if (marker != starts).any():
            is_usual, has_version = _markers(views, marker)
    is_usual &= marker <= len(text) - _HEAD_BYTES

    stamp = np.minimum(marker, len(text) - _HEAD_BYTES) + len(_MARKER) + len(b"v1,") * has_version
    sample = _TIMESTAMP.search(data, len(data) // 2, len(data) // 2 + 65536)
    is_stamped = text[stamp] <= ord("9")
    stamp_end = stamp + is_stamped * (len(sample[1]) if sample else 0)
    body = stamp_end + is_stamped
    is_usual &= (text[stamp - 1] == ord(",")) & (~has_version | (text[stamp - 2] == ord("1")))
    is_usual &= (text[body - 1] == ord(",")) & (text[body] - np.uint8(ord("a")) < 21)  # a to u

    time_size, is_sure = _time_sizes(views.windows(ends - _WINDOW).ravel(), is_usual)
    time = ends - time_size
    is_usual &= is_sure & (time > body)

    start = views.column(stamp, np.where(is_usual, stamp_end, stamp)).cast(pl.Float64, strict=False)
    if len(start) - start.null_count() < np.count_nonzero(is_usual & is_stamped):
        is_usual &= start.is_not_null().to_numpy() | ~is_stamped

    usual = np.flatnonzero(is_usual)
    line = pl.Series(usual.astype(np.uint32))
    times = views.column(time[usual], ends[usual])
    columns = {
        "line": line,
        "key": views.column(body[usual], time[usual]),
        "time": times,
        "ms": times.cast(pl.Float64, strict=False),
        "start": start.gather(line),
    }
    if (is_usual & (marker != starts)).any():
        columns["prefix"] = views.column(starts[usual], marker[usual] + len(_NAME))
    left = np.flatnonzero(is_left & ~is_usual).astype(np.uint32)
    return Cut(lines, len(starts), pl.DataFrame(columns), pl.Series(left))


def _markers(views: TextViews, places: Array) -> tuple[Array, Array]:
    """Whether the marker is at each place, and whether a `v` follows it."""
    heads = views.windows(places)
    words, expected = heads.view("<u8"), np.frombuffer(_MARKER + b"v", "<u8")
    is_marker = (words[:, 0] == expected[0]) & (
        words[:, 1] << np.uint64(8) == expected[1] << np.uint64(8)
    )
    return is_marker, words[:, 1] == expected[1]


def _is_utf8(data: memoryview) -> bool:
    try:
        str(data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def _time_sizes(tails: Array, wanted: Array) -> tuple[Array, Array]:
    """The length of each line's time, or 0 to leave it in the key, and whether that will do."""

    def bits(found: Array) -> Array:
        """A number for each line. Its lowest bit stands for the last byte."""
        return np.packbits(found).view(">u2").astype(np.uint16)

    commas, points = bits(tails == ord(",")), bits(tails == ord("."))
    digits, letters = bits(tails - np.uint8(ord("0")) < 10), bits(tails >= ord("a"))
    field = (commas & -commas) - np.uint16(1)
    first = field ^ (field >> 1)
    points &= field
    # A whole number is a time only after a field with a letter: 0,25 has a decimal comma.
    earlier = commas & (commas - np.uint16(1))
    follows_text = letters & ((earlier & -earlier) - np.uint16(1)) > 0
    is_time = (commas > 0) & ((digits | points) & field == field)
    is_time &= np.bitwise_count(points) + (follows_text & (points == 0)) == 1
    is_time &= (digits & first > 0) & (digits & 1 > 0)
    # After a word or a source location nothing is cut. The parser also finds a time that is
    # left in, but then the key is one of its own, which is slow for more than a few lines.
    last = tails[_WINDOW - 1 :: _WINDOW]
    ends_plainly = (digits & 1 > 0) | (last - np.uint8(ord("a")) < 26) | (last == ord(")"))
    is_text = (letters & first > 0) | (commas == 0)
    if np.count_nonzero(wanted & ~is_time & ~is_text) > _FEW * len(wanted):
        ends_plainly &= is_text
    return np.bitwise_count(field) * is_time, is_time | ends_plainly
