"""Convolution and deconvolution, one kernel position at a time.

Data is (batch, group, channel, *space) here and weights are (group, out, in, *kernel).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnntool.model import Axis, Problem
from dnntool_numpy.reference.eltwise import Arrays
from dnntool_numpy.reference.linear import bias_gradient, with_bias
from dnntool_numpy.reference.windows import taps


def _flat(window: np.ndarray) -> np.ndarray:
    return window.reshape(*window.shape[:3], -1)


def _mix(matrices: np.ndarray, window: np.ndarray) -> np.ndarray:
    matrices = np.ascontiguousarray(matrices)
    multiply = np.multiply if matrices.shape[-1] == 1 else np.matmul
    return multiply(matrices, _flat(window)).reshape(*window.shape[:2], -1, *window.shape[3:])


def _gather(src: np.ndarray, weights: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    dst = np.zeros((len(src), *weights.shape[:2], *(axis.output for axis in axes)), src.dtype)
    for tap in taps(axes):
        dst[tap.outputs] += _mix(weights[tap.position], src[tap.inputs])
    return dst


def _scatter(dst: np.ndarray, weights: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """Compute the transpose of `_gather`."""
    weights = weights.swapaxes(1, 2)
    src = np.zeros((len(dst), *weights.shape[:2], *(axis.input for axis in axes)), dst.dtype)
    for tap in taps(axes):
        src[tap.inputs] += _mix(weights[tap.position], dst[tap.outputs])
    return src


def _correlate(src: np.ndarray, dst: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """Compute the gradient of `_gather` with respect to the weights."""
    weights = np.zeros((*dst.shape[1:3], src.shape[2], *(axis.kernel for axis in axes)), src.dtype)
    for tap in taps(axes):
        per_image = _flat(dst[tap.outputs]) @ _flat(src[tap.inputs]).mT
        weights[tap.position] = per_image.sum(0, np.float64)
    return weights


def convolution(problem: Problem, arrays: Arrays) -> Arrays:
    """Compute a convolution, or a deconvolution by swapping source and destination."""
    groups, swapped = problem.shape.sizes.get("g", 1), problem.kind == "deconvolution"
    axes = [axis.transposed() if swapped else axis for axis in problem.axes]

    def grouped(name: str) -> np.ndarray:
        return arrays[name].reshape(len(arrays[name]), groups, -1, *arrays[name].shape[2:])

    if problem.prop == "backward_weights":
        src, gradient = grouped("src"), grouped("diff_dst")
        result = (
            _correlate(gradient, src, axes).swapaxes(1, 2)
            if swapped
            else _correlate(src, gradient, axes)
        )
        return {
            "diff_weights": result.reshape(problem["diff_weights"].dims),
            **bias_gradient(problem, arrays["diff_dst"]),
        }
    weights = arrays["weights"].reshape(groups, -1, *arrays["weights"].shape[-1 - len(axes) :])
    source, target = ("src", "dst") if problem.is_forward else ("diff_dst", "diff_src")
    apply = _gather if problem.is_forward != swapped else _scatter
    result = apply(grouped(source), weights.swapaxes(1, 2) if swapped else weights, axes)
    return {target: with_bias(result.reshape(problem[target].dims), arrays)}
