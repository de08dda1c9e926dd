"""Pieces of one buffer as a Polars column, without copying them."""

from typing import Any

import nanoarrow
import numpy as np
import polars as pl

Array = np.ndarray[Any, Any]

_INLINE_BYTES = 12  # Arrow keeps shorter strings in the 16 bytes of their view
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


class TextViews:
    def __init__(self, data: memoryview) -> None:
        """`data` must be valid UTF-8, and stay unchanged while any column of it lives."""
        self._data = data
        self._words = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))

    def words(self, places: Array) -> Array:
        """The 8 bytes at each of the ascending `places`, with zeros past the end."""
        last = len(self._words) - 1
        if not len(places) or places[-1] <= last:
            return self._words[places]
        inside = np.minimum(places, last)
        return np.asarray(self._words[inside] >> (8 * (places - inside)).astype(np.uint64))

    def column(self, starts: Array, ends: Array) -> pl.Series:
        sizes = ends - starts
        views = np.empty((len(starts), 4), np.uint32)
        views[:, 0] = sizes
        rest = starts.astype(np.uint64) << np.uint64(32)
        if len(sizes) and sizes.min() <= _INLINE_BYTES:
            views[:, 1] = self.words(starts) & _MASKS.take(sizes, mode="clip")
            inline = self.words(starts + 4) & _MASKS.take(sizes - 4, mode="clip")
            rest = np.where(sizes > _INLINE_BYTES, rest, inline)
        else:
            views[:, 1] = self.words(starts)
        views.view(np.uint64)[:, 1] = rest
        buffers = [None, views.ravel(), self._data, np.array([len(self._data)], np.int64)]
        return pl.Series(
            nanoarrow.c_array_from_buffers(
                nanoarrow.string_view(), len(starts), buffers, validation_level="none"
            )
        )
