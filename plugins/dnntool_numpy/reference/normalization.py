"""Batch, group and layer normalization, and local response normalization."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dnntool.model import Axis, Dims, Problem, build
from dnntool_numpy.reference.eltwise import Arrays
from dnntool_numpy.reference.pointwise import collapsed_axes, total
from dnntool_numpy.reference.windows import window_sums

LRNS = ("lrn_across_channels", "lrn_within_channel")


class View(NamedTuple):
    """The shapes in which data, statistics and scale or shift broadcast against each other."""

    data: Dims
    statistics: Dims
    channels: Dims


def view_of(problem: Problem, dims: Dims) -> View:
    if problem.kind == "layer_normalization":
        rows = math.prod(dims[:-1])
        return View((rows, dims[-1]), (rows, 1), (1, dims[-1]))
    batch, channels, space = dims[0], dims[1], math.prod(dims[2:])
    if problem.kind == "batch_normalization":
        return View((batch, channels, space), (1, channels, 1), (1, channels, 1))
    groups = problem.shape["g"]
    grouped = (groups, channels // groups)
    return View((batch, *grouped, space), (batch, groups, 1, 1), (1, *grouped, 1))


def normalization(problem: Problem, arrays: Arrays) -> Arrays:
    return in_view(problem, arrays, forward if problem.is_forward else _backward)


def in_view(
    problem: Problem, arrays: Arrays, compute: Callable[[Problem, View, Arrays], Arrays]
) -> Arrays:
    """Call `compute` on arrays that broadcast against each other, and reshape its results."""
    view = view_of(problem, arrays["src"].shape)
    shapes = {"mean": view.statistics, "variance": view.statistics}
    shapes |= {"scale": view.channels, "shift": view.channels}
    shapes |= dict.fromkeys(["src", "src1", "diff_dst", "workspace"], view.data)
    viewed = {name: arrays[name].reshape(shape) for name, shape in shapes.items() if name in arrays}
    results = compute(problem, view, viewed)
    dims = {name: arg.desc.dims for name, arg in problem.arguments.items() if arg.is_written}
    dims["workspace"] = arrays["src"].shape
    return {name: result.reshape(dims[name]) for name, result in results.items() if name in dims}


def average(values: np.ndarray, view: View) -> np.ndarray:
    axes = collapsed_axes(view.data, view.statistics)
    return total(values, axes) / math.prod(view.data[axis] for axis in axes)


def inverse_deviation(problem: Problem, variance: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(variance + build.epsilon(problem))


def forward(problem: Problem, view: View, arrays: Arrays) -> Arrays:
    flags, centred, results = problem.flags, arrays["src"], {}
    if "M" not in flags:
        results["mean"] = arrays["mean"] if "G" in flags else average(centred, view)
        centred = centred - results["mean"]
    results["variance"] = arrays["variance"] if "G" in flags else average(centred**2, view)
    dst = centred * inverse_deviation(problem, results["variance"])
    if "C" in flags:
        dst *= arrays["scale"]
    if "H" in flags:
        dst += arrays["shift"]
    if "A" in flags:
        dst += arrays["src1"]
    if "A" in flags or "R" in flags:
        if problem.prop == "forward_training":
            results["workspace"] = dst > 0
        dst = np.maximum(dst, 0)
    return results | {"dst": dst}


def _backward(problem: Problem, view: View, arrays: Arrays) -> Arrays:
    flags, gradient = problem.flags, arrays["diff_dst"]
    if "A" in flags or "R" in flags:
        gradient = np.where(arrays["workspace"] != 0, gradient, 0)
    inverse = inverse_deviation(problem, arrays["variance"])
    normal = (arrays["src"] if "M" in flags else arrays["src"] - arrays["mean"]) * inverse
    through = scaled = gradient * arrays["scale"] if "C" in flags else gradient
    if "G" not in flags:  # the statistics depend on the source too
        through = scaled - normal * average(scaled * normal, view)
        if "M" not in flags:
            through -= average(scaled, view)
    shared = collapsed_axes(view.data, view.channels)
    return {
        "diff_src": through * inverse,
        "diff_src1": gradient,
        "diff_scale": total(gradient * normal, shared),
        "diff_shift": total(gradient, shared),
    }


def window_sum(values: np.ndarray, over: Iterable[int], size: int) -> np.ndarray:
    """Sum each window. As in oneDNN, one of even size is one shorter, to stay centred."""
    half = (size - 1) // 2
    for dim in over:
        length = values.shape[dim]
        reach = min(half, length)
        values = window_sums(values, dim, Axis(length, length, 2 * reach + 1, padding=reach))
    return values


def lrn(problem: Problem, arrays: Arrays) -> Arrays:
    src, (size, alpha, beta, k) = arrays["src"], build.lrn_parameters(problem)
    over = range(1, 2) if problem.alg == "lrn_across_channels" else range(2, src.ndim)
    alpha /= size ** len(over)
    base = k + alpha * window_sum(src * src, over, size)
    if problem.is_forward:
        return {"dst": src * base**-beta}
    direct = arrays["diff_dst"] * base**-beta
    through_neighbours = window_sum(direct * src / base, over, size)
    return {"diff_src": direct - 2 * alpha * beta * src * through_neighbours}
