"""How far a correct f32 kernel may be from the formulas in f64, point by point.

The bounds follow the inputs: a sum may be off by a share of its terms' sizes, however small the
sum itself is. Each post-op then passes on, or magnifies, the error that reaches it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dnntool.model import Problem, dtypes, kinds, post_ops
from dnntool.runtime.arrays import float_info
from dnntool.runtime.reference import F32_ROUNDING, Arithmetic
from dnntool_numpy.bounds import experiments, functions, statistics, sums
from dnntool_numpy.reference import FORMULAS, Arrays, attributes, widened

# From dequantized inputs, and the outputs before post-ops, to the error of each output.
Bound = Callable[[Problem, Arrays, Arrays, Arithmetic], Arrays]

_BOUNDS: dict[str, Bound] = {
    **dict.fromkeys(["convolution", "deconvolution", "inner_product", "matmul"], sums.products),
    **dict.fromkeys(["concat", "reorder", "shuffle"], sums.copies),
    **{f"{over}_normalization": statistics.normalization for over in ("batch", "group", "layer")},
    "binary": functions.binary,
    "eltwise": functions.eltwise,
    "lrn": statistics.lrn,
    "pooling": sums.pooling,
    "prelu": sums.prelu,
    "reduction": sums.reduction,
    "resampling": sums.resampling,
    "rnn": experiments.recurrent,
    "softmax": statistics.softmax,
    "sum": sums.weighted_sum,
}
_F32_MAX = float(np.finfo(np.float32).max)
_FLUSHED = 2.0**-124  # hardware for bf16, and most exponentials, flush what is below 2**-126


@np.errstate(all="ignore")
def error_bounds(problem: Problem, inputs: Arrays, arithmetic: Arithmetic) -> Arrays:
    arrays = widened(inputs, "f64")
    real = attributes.dequantize(problem, arrays)
    values = FORMULAS[problem.kind].compute(problem, real)
    values.pop("workspace", None)
    bound = _BOUNDS.get(problem.kind, experiments.any_kind)
    if bound in (sums.products, sums.copies):
        real = _before_zero_points(problem, arrays) or real
    errors = bound(problem, real, values, arithmetic)
    for name, value in values.items():
        error = errors.get(name, 0) + arithmetic.relative * np.abs(value) + _FLUSHED
        if name == "dst":
            error = _through_attributes(problem, value, error, arrays, arithmetic)
        errors[name] = np.where(np.isnan(error), np.inf, error)
    return errors


def _before_zero_points(problem: Problem, arrays: Arrays) -> Arrays | None:
    """Return the sizes of the inputs for a kernel that subtracts zero points from its sums."""
    if not problem.attrs.zero_points:
        return None
    sizes = {
        name: -np.abs(values) if name.startswith("zero_points_") else np.abs(values)
        for name, values in arrays.items()
    }
    return attributes.dequantize(problem, sizes)


def _through_attributes(
    problem: Problem, value: np.ndarray, error: np.ndarray, arrays: Arrays, arithmetic: Arithmetic
) -> np.ndarray:
    attrs, dtype = problem.attrs, problem["dst"].dtype
    if not (attrs.post_ops or attrs.scales or attrs.zero_points):
        return np.where(np.isinf(value), 0, error)
    if kinds.of(problem.kind).float_roundings > 1 and not dtypes.is_integer(dtype):
        info = float_info(dtype)
        error = error + float(info.eps) * np.abs(value) + float(info.smallest_subnormal)
    if problem.kind in attributes.SCALED_AFTERWARDS and "scales_src" in arrays:
        value, error = value * arrays["scales_src"], error * np.abs(arrays["scales_src"])
    for index, op in enumerate(attrs.post_ops):
        is_undefined = ~(np.abs(value) + error < _F32_MAX)  # oneDNN leaves these open
        result = attributes.post_op(problem, index, value, arrays)
        ends = (attributes.post_op(problem, index, value + e, arrays) for e in (error, -error))
        moved = np.maximum(*(np.abs(end - result) for end in ends))
        if isinstance(op, post_ops.Eltwise):
            moved += abs(op.scale) * functions.of_activation(op.alg, value, op.alpha, op.beta)
        elif isinstance(op, post_ops.Sum):
            share = _share_of_old_value(problem, index, arithmetic)
            moved += share * (np.abs(result - value) + abs(op.scale * op.zero_point))
        elif isinstance(op, post_ops.Binary) and op.alg in functions.COMPARISONS:
            moved[np.abs(value - arrays[f"post_op{index}"]) <= error] = 1
        error = moved + 2 * F32_ROUNDING * np.abs(result) + _FLUSHED
        value, error = result, np.where(is_undefined, np.inf, error)
    error = np.where(np.abs(value) < _F32_MAX, error + 4 * F32_ROUNDING * np.abs(value), np.inf)
    if (scale := attributes.spread(problem, "scales", "dst", arrays)) is not None:
        error = error / np.abs(scale)
    if (zero := attributes.spread(problem, "zero_points", "dst", arrays)) is not None:
        error = error + 4 * F32_ROUNDING * np.abs(zero)
    return error


def _share_of_old_value(problem: Problem, index: int, arithmetic: Arithmetic) -> float:
    """Return the error of a sum post-op, as a share of what the destination held."""
    kind = kinds.of(problem.kind)
    if index or not kind.multiplies_weights or dtypes.is_integer(problem["src"].dtype):
        return 4 * F32_ROUNDING
    # A gemm starts from the old value, so that each product is rounded at its size.
    return replace(arithmetic, reduced=0.0).of_sum(kind.terms(problem))
