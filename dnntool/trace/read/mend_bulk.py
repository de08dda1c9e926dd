"""A shortcut for large blocks in which a terminal wrapped every record at one width.

It removes the line breaks all at once. Unless that makes each record whole, the block is left to
`mend`, which tries the joins of one record after another.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from dnntool.trace.formats.markers import CLOCK, MARKER, MARKERS
from dnntool.trace.read.text_views import Array, TextViews, places_of

_SAMPLE_BYTES = 4096
_MARKER = re.compile(MARKER.encode())
_OPENINGS = tuple(marker.encode()[:8] for marker in MARKERS)
_LEAST_WIDTH = 40  # a narrower line may end inside the timestamp
_WIDEST_MARGIN = 200
_RECORD_END = r"(?:,[0-9]+\.|\.[ch]pp:)[0-9]+$|,exec_time$"


class Joined(NamedTuple):
    data: memoryview
    places: pl.Series  # the line on which each new line began
    line_breaks: int  # before joining


class _Wrapping(NamedTuple):
    width: int  # of a full line, without its margin
    has_prefix: bool  # before the marker
    has_margin: bool  # a logger put that prefix before each piece of a record
    has_clock: bool


def joined_at_width(data: memoryview, cleaned: Callable[[memoryview], bytes]) -> Joined | None:
    """Joins each record with the lines that continue it, or returns None if none is wrapped.

    `cleaned` removes terminal codes, which take no room on a line.
    """
    if not (wrapping := _wrapping(cleaned(data[len(data) // 2 :][:_SAMPLE_BYTES]))):
        return None
    content = bytearray(data)
    if not content.isascii():
        return None
    if b"\x1b" in content:
        content = bytearray(cleaned(data).ljust(_SAMPLE_BYTES))
    if b"\\" in content:
        return None
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n")
    text, views = np.frombuffer(content, np.uint8), TextViews(memoryview(content))
    breaks = places_of(text, lambda part: part == ord("\n"))
    starts, ends = np.append(0, breaks + 1), np.append(breaks, len(text))
    is_first, prefixes = _first_pieces(views, starts, ends, wrapping)
    line, margins, may_follow = np.arange(len(starts)), np.zeros_like(starts), ~is_first
    if wrapping.has_margin:
        first = np.maximum.accumulate(line * is_first)
        margins = np.minimum(prefixes[first], ends - starts)
        may_follow &= _have_margins(views, starts, first, prefixes[first], wrapping.has_clock)
    pieces, width = starts + margins, wrapping.width
    sizes = ends - pieces
    # Copying from a terminal drops a space at the end of a line.
    goes_on = ((sizes == width) | (sizes == width - 1))[:-1] & may_follow[1:] & (sizes[1:] > 0)
    goes_on[_before_other_output(views, text, pieces, ends, goes_on)] = False
    beginning = np.maximum.accumulate(line * np.append(True, ~goes_on))
    goes_on &= is_first[beginning[:-1]]
    text[breaks[goes_on]] = np.where(sizes[:-1][goes_on] == width, 0, ord(" "))
    places = pl.Series("line", line[np.append(True, ~goes_on)].astype(np.uint32))
    if not wrapping.has_margin:
        return Joined(memoryview(content.replace(b"\0", b"")), places, len(breaks))
    for size in np.unique(margins[1:][goes_on & (margins[1:] > 0)]):
        everywhere = np.ndarray(len(text) - size + 1, f"V{size}", content, strides=(1,))
        everywhere[starts[1:][goes_on & (margins[1:] == size)]] = np.void(size)
    return Joined(memoryview(text[text != 0]), places, len(breaks))


def _wrapping(sample: bytes) -> _Wrapping | None:
    """Describes how the lines are wrapped, if several records start on the longest of them."""
    lines = sample.splitlines()[1:-1]
    marked = [(line, _MARKER.search(line)) for line in lines]
    firsts = [
        (line[: found.start()], line, after)
        for (line, found), (after, is_new) in pairwise(marked)
        if found and not is_new
    ]
    if len(firsts) < 3:
        return None
    has_prefix = any(prefix for prefix, _, _ in firsts)
    has_clock = bool(CLOCK.search(firsts[0][0].decode(errors="replace")))
    has_margin = has_prefix and all(
        re.sub(rb"\d", b"0", after).startswith(re.sub(rb"\d", b"0", prefix))
        for prefix, _, after in firsts
    )
    if has_margin:
        widths = [len(line) - len(prefix) for prefix, line, _ in firsts]
        width = max(len(found.string) - found.start() for _, found in marked if found)
    else:
        widths, width = [len(line) for _, line, _ in firsts], max(map(len, lines))
    if widths.count(width) < 3 or width < _LEAST_WIDTH:
        return None
    return _Wrapping(width, has_prefix, has_margin, has_clock)


def _first_pieces(
    views: TextViews, starts: Array, ends: Array, wrapping: _Wrapping
) -> tuple[Array, Array]:
    """Returns whether each line has a marker, and how many bytes stand before it."""
    if not wrapping.has_prefix:
        openings = views.windows(starts, 8).view("<u8").ravel()
        return np.isin(openings, np.frombuffer(b"".join(_OPENINGS), "<u8")), np.zeros_like(starts)
    found = views.column(starts, ends).str.find(MARKER)
    return found.is_not_null().to_numpy(), found.fill_null(0).to_numpy().astype(np.int64)


def _have_margins(
    views: TextViews, starts: Array, first: Array, sizes: Array, has_clock: bool
) -> Array:
    """Tells whether each line starts with the same `sizes` bytes as the line `first`."""
    widest = int(np.clip(sizes.max(), 1, _WIDEST_MARGIN))
    heads = views.windows(starts, widest)
    if has_clock:
        heads[heads - np.uint8(ord("0")) < 10] = ord("0")
    differs = heads != heads[first]
    same = np.where(differs.any(axis=1), differs.argmax(axis=1), widest)
    return np.asarray(same >= sizes)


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
