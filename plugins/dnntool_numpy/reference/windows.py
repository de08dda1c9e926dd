"""The geometry of sliding windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dnntool.model import Axis

Index = tuple[Any, ...]  # an ellipsis, then an entry for each spatial axis
_TAPS_KEPT = 1024


class Tap(NamedTuple):
    """One position in the kernel, and the outputs for which it meets data and not padding."""

    position: Index
    outputs: Index
    inputs: Index


def _axis_taps(axis: Axis) -> Iterator[tuple[int, slice, slice]]:
    within_input = (axis.input - 1 + axis.padding) // (axis.dilation + 1) + 1
    for position in range(min(axis.kernel, within_input)):
        offset = position * (axis.dilation + 1) - axis.padding
        first = max(0, -(offset // axis.stride))
        last = min(axis.output - 1, (axis.input - 1 - offset) // axis.stride)
        if first <= last:
            read = slice(first * axis.stride + offset, last * axis.stride + offset + 1, axis.stride)
            yield position, slice(first, last + 1), read


def taps(axes: Sequence[Axis]) -> Iterable[Tap]:
    is_few = math.prod(axis.kernel for axis in axes) <= _TAPS_KEPT
    return _kept_taps(tuple(axes)) if is_few else _taps(axes)


def _taps(axes: Sequence[Axis]) -> Iterator[Tap]:
    for combination in itertools.product(*map(_axis_taps, axes)):
        yield Tap(*((..., *entries) for entries in zip(*combination, strict=True)))


@lru_cache(maxsize=8)
def _kept_taps(axes: tuple[Axis, ...]) -> list[Tap]:
    return list(_taps(axes))


def window_sums(
    values: np.ndarray, dim: int, axis: Axis, *, transposed: bool = False
) -> np.ndarray:
    """Sum each window along one dimension. Transposed, add each value to all of its window."""
    lines = np.moveaxis(values, dim, -1)
    sums = np.zeros_like(
        lines, shape=(*lines.shape[:-1], axis.input if transposed else axis.output)
    )
    for _, outputs, inputs in _axis_taps(axis):
        read, written = (outputs, inputs) if transposed else (inputs, outputs)
        sums[..., written] += lines[..., read]
    return np.moveaxis(sums, -1, dim)
