"""Quantize and Dequantize, as reorders with scales and zero points."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dnntool.checks.graph.model import CannotRun, GraphError, Op
from dnntool.checks.graph.ops.elementwise import binary
from dnntool.checks.graph.steps import Steps, Value, lowers
from dnntool.model import Attributes, Quantization, build, dtypes


def _granularity(op: Op, src: Value, argument: str) -> Quantization:
    qtype = op.choice("qtype", "per_tensor", "per_channel", "per_group")
    if qtype != "per_group":
        mask = 1 << src.axis(op.get("axis", 1)) if qtype == "per_channel" else 0
        return Quantization(argument, mask)
    groups = op["group_shape"]
    fits = len(groups) == src.rank and min(groups, default=0) > 0
    if not fits or any(size % group for size, group in zip(src.dims, groups, strict=True)):
        raise GraphError(f"group_shape does not divide the shape {list(src.dims)}")
    if src.rank < 2 or max(groups[:-2], default=1) > 1:
        raise CannotRun("primitives group only the last two dimensions")
    return Quantization(argument, (1 << src.rank) - 1, groups=groups[-2:])


def _groups_reading(op: Op, steps: Steps) -> tuple[int, bool]:
    """Returns the groups of a ConvTranspose whose weights this op makes, and if they are IOX."""
    for reader, port in steps.graph.consumers.get(op.outputs[0].id, ()):
        if reader.kind == "ConvTranspose" and port == 1:
            return reader.get("groups", 1), reader.choice("weights_format", "XOI", "IOX") == "IOX"
    return 1, True


def _by_group(weights: Value, groups: int, is_iox: bool) -> Value:
    """Views grouped weights as (group, output, input, ...), so that a scale can span groups."""
    weights = weights if is_iox else weights.moved(-2, 0).moved(-1, 0)
    return weights.reshaped(groups, weights.dims[0] // groups, *weights.dims[1:]).moved(2, 1)


def _reorder(op: Op, steps: Steps, src: Value, scales: Value, zero_points: Value | None) -> None:
    side = "src" if op.kind.endswith("Dequantize") else "dst"
    each, dst = _granularity(op, src, side), steps.output(src.dims)
    groups, is_iox = _groups_reading(op, steps)
    if groups > 1 and src.rank > 2:
        axis = 1 if is_iox else src.rank - 2
        if each.mask == 1 << axis and scales.elements == groups * src.dims[axis]:
            src, dst = _by_group(src, groups, is_iox), _by_group(dst, groups, is_iox)
            each = Quantization(side, 0b11)

    def entry(values: Value) -> tuple[Quantization]:
        one = values.elements == 1
        return (replace(Quantization(side) if one else each, dtype=values.dtype),)

    attrs = Attributes(entry(scales), entry(zero_points) if zero_points else ())
    src, dst = src.at_rank(), dst.at_rank()
    problem = build.reorder(src.desc, dst.desc, attrs=attrs)
    parameters = {f"scales_{side}": scales, f"zero_points_{side}": zero_points}
    for name, values in parameters.items():
        if values and values.elements != problem[name].elements:
            raise GraphError(
                f"it has {values.elements} {name[:-4].replace('_', ' ')}, "
                f"and its qtype needs {problem[name].elements}"
            )
    is_narrow = min(dtypes.bits(src.dtype), dtypes.bits(dst.dtype)) < 8
    if not zero_points or zero_points.elements == 1 or each.groups or is_narrow:
        return steps.primitive(problem, src=src, dst=dst, **parameters)
    # libdnnl's reorder accepts a zero point for each channel, and applies the first to all.
    shift = zero_points.reshaped(*problem[f"zero_points_{side}"].dims)
    unshifted, attrs = steps.temporary(src.dims), attrs.but(zero_points=())
    if side == "src":
        binary(steps, "sub", src, shift, unshifted)
        problem = build.reorder(unshifted.desc, dst.desc, attrs=attrs)
        steps.primitive(problem, src=unshifted, dst=dst, scales_src=scales)
    else:
        problem = build.reorder(src.desc, unshifted.desc, attrs=attrs)
        steps.primitive(problem, src=src, dst=unshifted, scales_dst=scales)
        binary(steps, "add", unshifted, shift, dst)


@lowers("Quantize", "Dequantize")
def _static(op: Op, steps: Steps, src: Value) -> None:
    def constant(numbers: tuple[float, ...], dtype: str) -> Value:
        value = steps.temporary((len(numbers),), dtype)
        steps.custom(lambda: np.array(numbers, np.float32 if dtype == "f32" else np.int32), value)
        return value

    scales, zero_points = op["scales"], op.get("zps", ())
    if not scales or not all(1e-38 < abs(scale) < 1e38 for scale in scales):
        raise GraphError("scales must be finite numbers other than zero")
    if any(abs(zero_point) >= 1 << 31 for zero_point in zero_points):
        raise GraphError("zps must fit in 32 bits")
    if len(set(zero_points)) == 1 and len(zero_points) == len(scales):
        zero_points = zero_points[:1]  # few kernels take one for each channel
    shift = constant(zero_points, "s32") if any(zero_points) else None
    _reorder(op, steps, src, constant(scales, "f32"), shift)


@lowers("DynamicQuantize", "DynamicDequantize")
def _dynamic(
    op: Op, steps: Steps, src: Value, scales: Value, zero_points: Value | None = None
) -> None:
    _reorder(op, steps, src, scales, zero_points)
