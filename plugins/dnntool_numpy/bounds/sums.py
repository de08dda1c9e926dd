"""Error bounds of the kinds that add up their inputs: the same formula over absolute values."""

from __future__ import annotations

import math

import numpy as np

from dnntool.model import Problem, build, dtypes, kinds
from dnntool.runtime.arrays import float_info
from dnntool.runtime.reference import F32_ROUNDING, Arithmetic
from dnntool_numpy.reference import FORMULAS, Arrays
from dnntool_numpy.reference.pointwise import collapsed_axes, sources, total


def typical(values: np.ndarray) -> float:
    """Return the root mean square of the finite values."""
    finite = values[np.isfinite(values)]
    return math.sqrt(np.square(finite).mean()) if finite.size else 0.0


def _sizes(problem: Problem, arrays: Arrays) -> Arrays:
    absolute = {name: np.abs(values) for name, values in arrays.items()}
    return FORMULAS[problem.kind].compute(problem, absolute)


def _times(share: float, sizes: Arrays) -> Arrays:
    return {name: share * size for name, size in sizes.items() if name != "workspace"}


def in_gradient_type(problem: Problem, size: np.ndarray, terms: int) -> np.ndarray:
    """Return the error of adding up a gradient in its own type, if the kind may do so."""
    dtype = problem.tensor("src").dtype
    if problem.is_forward or dtypes.is_integer(dtype) or dtypes.bits(dtype) >= 32:
        return np.zeros(())
    info = float_info(dtype)
    error = terms * (float(info.eps) / 2 * size + float(info.smallest_subnormal))
    return np.where(size < float(info.max), error, np.inf)


def copies(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    return _times(4 * F32_ROUNDING, _sizes(problem, arrays)) if problem.attrs.zero_points else {}


def products(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    terms, attrs = kinds.of(problem.kind).terms(problem), problem.attrs
    sizes, share = _sizes(problem, arrays), arithmetic.of_sum(terms)
    if problem.is_forward and dtypes.is_integer(problem["weights"].dtype):
        source = problem["src"].dtype
        if not dtypes.is_integer(source):  # the weights are expanded to the source's type
            share += float(float_info(source).eps)
        elif not (attrs.scales or attrs.zero_points or "bias" in arrays):
            return {"dst": np.where(sizes["dst"] < 2**24, 0, share * sizes["dst"])}
    return _times(share, sizes)


def weighted_sum(
    problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic
) -> Arrays:
    terms = list(zip(build.sum_scales(problem), sources(problem, arrays), strict=True))
    size = np.sum([np.abs(scale * source) for scale, source in terms], axis=0)
    return {"dst": arithmetic.of_sum(len(terms)) * size}


def pooling(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    if problem.is_forward and problem.alg == "pooling_max":
        return {}
    sizes = _sizes(problem, arrays)
    errors = _times(arithmetic.of_sum(kinds.of(problem.kind).terms(problem)), sizes)
    if not problem.is_forward:
        windows = math.prod(
            min(axis.kernel, math.ceil(axis.kernel * (axis.dilation + 1) / axis.stride))
            for axis in problem.axes
        )
        errors["diff_src"] += in_gradient_type(problem, sizes["diff_src"], windows)
    return errors


def resampling(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    ((name, size),) = _sizes(problem, arrays).items()
    small, large = problem.tensor("src").dims[2:], problem.tensor("dst").dims[2:]
    spans = (2 * math.ceil(outputs / inputs) for inputs, outputs in zip(small, large, strict=True))
    error = arithmetic.of_sum(2 ** len(small) if problem.is_forward else math.prod(spans)) * size
    if problem.alg == "resampling_linear":
        # Positions are found in f32, so a weight is off by a rounding of the position, and a
        # neighbour whose weight should be zero can have a little.
        for axis in range(2, size.ndim):
            lines = np.moveaxis(size, axis, 0)
            reach = 2 * math.ceil(len(lines) / min(small[axis - 2], large[axis - 2]))
            near = lines.copy()
            for shift in range(1, min(reach, len(lines) - 1) + 1):
                np.maximum(near[shift:], lines[:-shift], out=near[shift:])
                np.maximum(near[:-shift], lines[shift:], out=near[:-shift])
            size = np.moveaxis(near, 0, axis)
        error += 8 * F32_ROUNDING * sum(small) * size
    return {name: error}


def prelu(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    if problem.is_forward:
        return {}
    src, weights = arrays["src"], arrays["weights"]
    terms = np.abs(arrays["diff_dst"] * np.minimum(src, 0))
    size = total(terms, collapsed_axes(src.shape, weights.shape))
    return {"diff_weights": arithmetic.of_sum(src.size // weights.size) * size}


def reduction(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    if problem.alg in ("reduction_max", "reduction_min"):
        return {}
    terms = kinds.of(problem.kind).terms(problem)
    return _times(arithmetic.of_sum(terms), _sizes(problem, arrays))
