"""Pooling and resampling: each channel is resized on its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from dnntool.model import Axis, Problem, dtypes
from dnntool.runtime.arrays import float_info, integer_range
from dnntool_numpy.reference.eltwise import Arrays
from dnntool_numpy.reference.windows import taps, window_sums

POOLINGS = ("pooling_max", "pooling_avg_include_padding", "pooling_avg_exclude_padding")
RESAMPLINGS = ("resampling_nearest", "resampling_linear")


def _resized(like: np.ndarray, sizes: Sequence[int], fill: float = 0) -> np.ndarray:
    return np.full_like(like, fill, shape=(*like.shape[:2], *sizes))


def _divisor(problem: Problem, axes: Sequence[Axis]) -> np.ndarray | int:
    if problem.alg == "pooling_avg_include_padding":
        return math.prod(axis.kernel for axis in axes)
    counts = (window_sums(np.ones(axis.input, np.float32), 0, axis) for axis in axes)
    return reduce(np.multiply.outer, counts)


def _max_pool(problem: Problem, src: np.ndarray, axes: Sequence[Axis]) -> Arrays:
    """Pool by maximum. The workspace holds the kernel position of the first largest value."""
    dtype = problem["dst"].dtype
    lowest = integer_range(dtype)[0] if dtypes.is_integer(dtype) else float_info(dtype).min
    dst = _resized(src, [axis.output for axis in axes], float(lowest))
    winners = np.zeros_like(dst, np.int32) if problem.prop == "forward_training" else None
    for number, tap in enumerate(taps(axes)):
        best, candidate = dst[tap.outputs], src[tap.inputs]
        if winners is not None:
            won = winners[tap.outputs]
            np.maximum(won, (candidate > best) * np.int32(number), out=won)
        np.fmax(best, candidate, out=best)
    return {"dst": dst} if winners is None else {"dst": dst, "workspace": winners}


def _average_pool(problem: Problem, values: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """Pool by average, summing the window along one axis after another."""
    if not problem.is_forward:
        values = values / _divisor(problem, axes)
    for dim, axis in enumerate(axes, 2):
        values = window_sums(values, dim, axis, transposed=not problem.is_forward)
    return values / _divisor(problem, axes) if problem.is_forward else values


def pooling(problem: Problem, arrays: Arrays) -> Arrays:
    axes, is_max = problem.axes, problem.alg == "pooling_max"
    if problem.is_forward and is_max:
        return _max_pool(problem, arrays["src"], axes)
    if problem.is_forward:
        return {"dst": _average_pool(problem, arrays["src"], axes)}
    gradient = arrays["diff_dst"]
    if not is_max:
        return {"diff_src": _average_pool(problem, gradient, axes)}
    diff_src = _resized(gradient, [axis.input for axis in axes])
    for number, tap in enumerate(taps(axes)):
        won = arrays["workspace"][tap.outputs] == number
        diff_src[tap.inputs] += np.where(won, gradient[tap.outputs], 0)
    return {"diff_src": diff_src}


def _neighbours(alg: str, inputs: int, outputs: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each output, the inputs that it is interpolated from and their weights."""
    # oneDNN finds the positions in f32, and that decides the ties of `nearest`.
    position = (np.arange(outputs, dtype=np.float32) + 0.5) * inputs / outputs - 0.5
    if alg == "resampling_nearest":
        mixed = [(np.floor(position.astype(np.float64) + 0.5), np.ones_like(position))]
    else:
        left = np.floor(position)
        mixed = [(left, 1 - (position - left)), (np.ceil(position), position - left)]
    return [(index.astype(np.intp).clip(0, inputs - 1), weight) for index, weight in mixed]


def resampling(problem: Problem, arrays: Arrays) -> Arrays:
    source, target = ("src", "dst") if problem.is_forward else ("diff_dst", "diff_src")
    values = arrays[source]
    for axis, size in enumerate(problem[target].dims[2:], 2):
        lines = np.moveaxis(values, axis, -1)
        result = np.zeros_like(lines, shape=(*lines.shape[:-1], size))
        if problem.is_forward:
            for index, weight in _neighbours(problem.alg, lines.shape[-1], size):
                result += lines[..., index] * weight
        else:
            for index, weight in _neighbours(problem.alg, size, lines.shape[-1]):
                reached, starts = np.unique(index, return_index=True)
                result[..., reached] += np.add.reduceat(lines * weight, starts, axis=-1)
        values = np.moveaxis(result, -1, axis)
    return {target: values}
