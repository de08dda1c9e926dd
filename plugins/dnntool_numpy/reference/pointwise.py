"""Binary, prelu and sum: each output depends on one point of each source."""

from __future__ import annotations

import numpy as np

from dnntool.model import Dims, Problem, build
from dnntool_numpy.reference.eltwise import Arrays

BINARY: dict[str, np.ufunc] = {
    "binary_add": np.add,
    "binary_sub": np.subtract,
    "binary_mul": np.multiply,
    "binary_div": np.divide,
    "binary_max": np.maximum,
    "binary_min": np.minimum,
    "binary_eq": np.equal,
    "binary_ne": np.not_equal,
    "binary_ge": np.greater_equal,
    "binary_gt": np.greater,
    "binary_le": np.less_equal,
    "binary_lt": np.less,
}


def binary(problem: Problem, arrays: Arrays) -> Arrays:
    left, right = arrays["src0"], arrays["src1"]
    if problem.alg == "binary_select":
        return {"dst": np.where(arrays["src2"] != 0, left, right)}
    return {"dst": BINARY[problem.alg](left, right).astype(left.dtype, copy=False)}


def collapsed_axes(dims: Dims, to: Dims) -> tuple[int, ...]:
    return tuple(axis for axis, sizes in enumerate(zip(dims, to, strict=True)) if len({*sizes}) > 1)


def total(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Sum in f64, because numpy adds across rows one by one, which loses digits in f32."""
    return values.sum(axes, np.float64, keepdims=True).astype(values.dtype)


def leaky(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + slope * np.minimum(x, 0)


def prelu(problem: Problem, arrays: Arrays) -> Arrays:
    src, weights = arrays["src"], arrays["weights"]
    if problem.is_forward:
        return {"dst": leaky(src, weights)}
    gradient = arrays["diff_dst"]
    shared = collapsed_axes(src.shape, weights.shape)
    return {
        "diff_src": np.where(src > 0, gradient, gradient * weights),
        "diff_weights": total(gradient * np.minimum(src, 0), shared),
    }


def sources(problem: Problem, arrays: Arrays) -> list[np.ndarray]:
    return [arrays[name] for name in problem.arguments if name.startswith("src")]


def weighted_sum(problem: Problem, arrays: Arrays) -> Arrays:
    terms = zip(build.sum_scales(problem), sources(problem, arrays), strict=True)
    first, *rest = (src if scale == 1 else scale * src for scale, src in terms)
    return {"dst": sum(rest, first)}
