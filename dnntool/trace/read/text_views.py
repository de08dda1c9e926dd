"""Pieces of one buffer as a Polars column, without copying them."""

from collections.abc import Callable
from typing import Any

import nanoarrow
import numpy as np
import polars as pl

Array = np.ndarray[Any, Any]

_VIEW_BYTES = 16
_CACHED_BYTES = 1 << 20  # the flags of this much text stay in the processor's cache
# Arrow's view of a string has its size and then up to 12 bytes of it, or 4 and where the rest is.
_INLINE_BYTES = 12
_KEPT = np.array(
    [bytes(4) + b"\xff" * size + bytes(_INLINE_BYTES - size) for size in [*range(13), 4]], "V16"
)


class TextViews:
    def __init__(self, data: memoryview) -> None:
        """`data` must be valid UTF-8, and stay unchanged while any column of it lives."""
        self._data = data

    def windows(self, places: Array, size: int) -> Array:
        """Returns a row of `size` bytes from each of `places`, with zeros outside the buffer."""
        everywhere = np.ndarray(len(self._data) - size + 1, f"V{size}", self._data, strides=(1,))
        outside = np.flatnonzero(places.view(np.uint64) >= len(everywhere))  # or negative
        inside = places.copy()
        inside[outside] = 0
        rows = everywhere[inside]
        for row in outside:
            place = int(places[row])
            text = bytes(max(-place, 0)) + self._data[max(place, 0) : max(place + size, 0)]
            rows[row] = text.ljust(size, b"\0")
        return rows.view(np.uint8).reshape(-1, size)

    def column(self, starts: Array, ends: Array) -> pl.Series:
        sizes = ends - starts
        views = self.windows(starts - 4, _VIEW_BYTES).view(np.uint32)
        if len(sizes) and sizes.min() > _INLINE_BYTES:
            views[:, 2], views[:, 3] = 0, starts
        else:
            views &= _KEPT.take(sizes, mode="clip").view(np.uint32).reshape(-1, 4)
            if len(sizes) and sizes.max() > _INLINE_BYTES:
                np.copyto(views[:, 3], starts, casting="unsafe", where=sizes > _INLINE_BYTES)
        views[:, 0] = sizes
        # Before 0.10, nanoarrow exports even a valid array of these buffers so that Polars crashes.
        buffers = [None, views.ravel(), self._data, np.array([len(self._data)], np.int64)]
        return pl.Series(
            nanoarrow.c_array_from_buffers(
                nanoarrow.string_view(), len(starts), buffers, validation_level="none"
            )
        )


def places_of(text: Array, test: Callable[[Array], Array]) -> Array:
    """Returns `np.flatnonzero(test(text))`, far faster if the places are sparse as line breaks."""
    packed = np.zeros(-(-len(text) // 64) * 8, np.uint8)
    for begin in range(0, len(text), _CACHED_BYTES):
        bits = np.packbits(test(text[begin : begin + _CACHED_BYTES]), bitorder="little")
        packed[begin // 8 :][: len(bits)] = bits
    words = packed.view("<u8")
    at = np.flatnonzero(words != 0)
    words, found = words[at], []
    while len(at):
        below_lowest = (words - np.uint64(1)) & ~words
        found.append(at * 64 + np.bitwise_count(below_lowest))
        words &= words - np.uint64(1)
        more = np.flatnonzero(words != 0)
        at, words = at[more], words[more]
    return found[0] if len(found) == 1 else np.sort(np.concatenate(found), kind="stable")
