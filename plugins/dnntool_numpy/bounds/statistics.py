"""Error bounds of the kinds that divide by a statistic of their input."""

from __future__ import annotations

from functools import partial

import numpy as np

from dnntool.model import Problem, build, kinds
from dnntool.runtime.reference import F32_ROUNDING, Arithmetic
from dnntool_numpy.bounds.sums import in_gradient_type
from dnntool_numpy.reference import Arrays
from dnntool_numpy.reference import normalization as formulas
from dnntool_numpy.reference.normalization import View, average, inverse_deviation, window_sum
from dnntool_numpy.reference.pointwise import collapsed_axes, total

_FEW = 4 * F32_ROUNDING
_FUSED_EXPONENT = 4096.0  # up to here, a kernel may scale x and the maximum before subtracting


def softmax(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    axes, is_log = (int(problem.number("axis", 1)),), problem.alg == "softmax_log"
    terms = kinds.of(problem.kind).terms(problem)
    share = arithmetic.of_sum(terms)
    if not problem.is_forward:
        dst, gradient = np.abs(arrays["dst"]), np.abs(arrays["diff_dst"])
        if is_log:
            shared = (np.exp(arrays["dst"]) + 2.0**-100) * total(gradient, axes)
            return {"diff_src": _FEW * gradient + (share + arithmetic.relative) * shared}
        return {"diff_src": share * dst * (gradient + total(gradient * dst, axes))}
    src = arrays["src"]
    peak = src.max(axes, keepdims=True)
    exponent = np.nan_to_num(peak - src, posinf=0) + np.minimum(np.abs(peak), _FUSED_EXPONENT)
    # Beside a large power, many small ones are lost altogether.
    error = _FEW * exponent + share + terms * F32_ROUNDING / 4
    return {"dst": error + arithmetic.relative if is_log else error * values["dst"]}


def normalization(
    problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic
) -> Arrays:
    bound = _forward if problem.is_forward else _backward
    return formulas.in_view(problem, arrays, partial(bound, arithmetic))


def _forward(arithmetic: Arithmetic, problem: Problem, view: View, arrays: Arrays) -> Arrays:
    """Bound two passes or Welford's method. The mean of squares less the squared mean is worse."""
    src, flags = arrays["src"], problem.flags
    exact = formulas.forward(problem, view, arrays)
    mean, variance = exact.get("mean", np.zeros(())), exact["variance"]
    share = 0 if "G" in flags else arithmetic.of_sum(kinds.of(problem.kind).terms(problem))
    of_mean = (0 if "M" in flags else share) * average(np.abs(src), view)
    of_variance = share * variance + of_mean * (of_mean + np.sqrt(variance))
    inverse = inverse_deviation(problem, variance)
    stretch = of_variance * inverse**2 + arithmetic.relative
    error = of_mean + _FEW * (np.abs(src) + np.abs(mean)) + stretch * np.abs(src - mean)
    error *= inverse * np.abs(arrays.get("scale", 1))
    error += _FEW * (np.abs(arrays.get("shift", 0)) + np.abs(arrays.get("src1", 0)))
    return {"dst": error, "mean": of_mean, "variance": of_variance}


def _backward(arithmetic: Arithmetic, problem: Problem, view: View, arrays: Arrays) -> Arrays:
    src, mean, gradient = arrays["src"], arrays.get("mean", 0), np.abs(arrays["diff_dst"])
    share = arithmetic.of_sum(kinds.of(problem.kind).terms(problem))
    if problem.kind == "group_normalization" and len(problem["src"].dims) == 2:
        # oneDNN's error here is that of adding each term once for every channel.
        share += problem["src"].dims[1] * view.data[2] * F32_ROUNDING
    inverse = inverse_deviation(problem, arrays["variance"])
    # A kernel may sum gradient times source, and subtract the mean's part only afterwards.
    normal, uncentred = np.abs(src - mean) * inverse, (np.abs(src) + np.abs(mean)) * inverse
    size = scaled = gradient * np.abs(arrays.get("scale", 1))
    if "G" not in problem.flags:
        slope = 2 * average(scaled * uncentred, view)
        size = scaled + average(scaled, view) + (normal + _FEW * uncentred) * slope
        size += _FEW / share * uncentred * average(scaled * normal, view)
    shared = collapsed_axes(view.data, view.channels)
    of_channel = arithmetic.of_sum(src.size // int(np.prod(view.channels))) + share
    return {
        "diff_src": (share + _FEW) * size * inverse,
        "diff_scale": of_channel * total(gradient * uncentred, shared),
        "diff_shift": of_channel * total(gradient, shared),
    }


def lrn(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    src, (size, alpha, beta, k) = np.abs(arrays["src"]), build.lrn_parameters(problem)
    over = range(1, 2) if problem.alg == "lrn_across_channels" else range(2, src.ndim)
    alpha /= size ** len(over)
    base = k + alpha * window_sum(src * src, over, size)
    # A window may slide, by adding one square and subtracting another, and then keeps the
    # rounding errors of all the squares that it has passed.
    drift = _FEW * size * alpha * total(src * src, tuple(over)) / base
    drift = np.where(drift < 0.25, 2 * (abs(beta) + 1) * drift, np.inf)
    if problem.is_forward:
        return {"dst": drift * np.abs(values["dst"])}
    direct = np.abs(arrays["diff_dst"]) * base**-beta
    whole = direct + abs(2 * alpha * beta) * src * window_sum(direct * src / base, over, size)
    # The workspace holds the forward pass's results in the data's type.
    share = arithmetic.relative + drift.max(tuple(over), keepdims=True)
    return {"diff_src": share * whole + in_gradient_type(problem, whole, 4)}
