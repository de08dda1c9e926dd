"""Scales, zero points and post-ops, which every kind applies in the same way."""

from __future__ import annotations

import numpy as np

from dnntool.model import Problem, Quantization, post_ops
from dnntool.model.arguments import quantized_argument
from dnntool_numpy.reference.eltwise import Arrays, activate
from dnntool_numpy.reference.pointwise import BINARY, leaky

# These kinds are not linear in their source, and oneDNN scales their result instead.
SCALED_AFTERWARDS = ("softmax", "layer_normalization", "group_normalization")


def spread(problem: Problem, prefix: str, name: str, arrays: Arrays) -> np.ndarray | None:
    """Return the scales or zero points of argument `name`, shaped to broadcast against it."""
    values = arrays.get(f"{prefix}_{name}")
    if values is None:
        return None
    entries: tuple[Quantization, ...] = getattr(problem.attrs, prefix)
    entry = next(e for e in entries if quantized_argument(e.arg, problem.arguments) == name)
    for axis, group in enumerate(entry.groups, -len(entry.groups)):
        if group > 1 and values.shape[axis] > 1:
            values = values.take(np.arange(problem[name].dims[axis]) // group, axis)
    return values


def dequantize(problem: Problem, arrays: Arrays) -> Arrays:
    if not (problem.attrs.scales or problem.attrs.zero_points):
        return arrays
    real = dict(arrays)
    for name in arrays.keys() - {"dst"}:
        if (zero := spread(problem, "zero_points", name, arrays)) is not None:
            real[name] = real[name] - zero
        scale = spread(problem, "scales", name, arrays)
        if scale is not None and problem.kind not in SCALED_AFTERWARDS:
            real[name] = real[name] * scale
    return real


def finish(problem: Problem, result: np.ndarray, arrays: Arrays) -> np.ndarray:
    """Apply the post-ops and the destination's scale and zero point. No array is changed."""
    if problem.kind in SCALED_AFTERWARDS and "scales_src" in arrays:
        result = result * arrays["scales_src"]
    for index in range(len(problem.attrs.post_ops)):
        result = post_op(problem, index, result, arrays)
    if (scale := spread(problem, "scales", "dst", arrays)) is not None:
        result = result / scale
    if (zero := spread(problem, "zero_points", "dst", arrays)) is not None:
        result = result + zero
    return result


def post_op(problem: Problem, index: int, result: np.ndarray, arrays: Arrays) -> np.ndarray:
    """Apply one post-op of the chain."""
    match op := problem.attrs.post_ops[index]:
        case post_ops.Sum():
            return result + _previous(problem, op, arrays)
        case post_ops.Eltwise():
            return _times(op.scale, activate(op.alg, result, op.alpha, op.beta))
        case post_ops.Binary():
            combined = BINARY[op.alg](result, arrays[f"post_op{index}"])
            return combined.astype(result.dtype, copy=False)
    return leaky(result, arrays[f"post_op{index}"])


def _previous(problem: Problem, op: post_ops.Sum, arrays: Arrays) -> np.ndarray:
    held = arrays["dst"]
    if {op.dtype, problem["dst"].dtype} == {"s8", "u8"}:  # reinterpret the bytes as the other type
        lowest = -128 if op.dtype == "s8" else 0
        held = (held - lowest) % 256 + lowest
    return _times(op.scale, held - op.zero_point if op.zero_point else held)


def _times(scale: float, values: np.ndarray) -> np.ndarray:
    return values if scale == 1 else scale * values
