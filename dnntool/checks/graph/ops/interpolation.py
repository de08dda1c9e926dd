"""Interpolate and its gradient."""

from __future__ import annotations

from functools import partial

import numpy as np

from dnntool.checks.graph.model import GraphError, Op
from dnntool.checks.graph.ops.windows import (
    MAX_WINDOW_NUMBER,
    per_axis,
    require_dims,
    spatial,
    spatial_output,
)
from dnntool.checks.graph.steps import Steps, Value, lowers
from dnntool.model import Dims, build
from dnntool.runtime.arrays import Array


def _interpolate(op: Op, steps: Steps, given: Value, result: Value, is_forward: bool) -> None:
    op.choice("mode", "nearest", "linear", "bilinear", "trilinear")
    alg = "nearest" if op["mode"].lower() == "nearest" else "linear"
    src, dst = (given, result) if is_forward else (result, given)
    if op.choice("coordinate_transformation_mode", "half_pixel", "align_corners") != "half_pixel":
        sizes = list(zip(src.dims[2:], dst.dims[2:], strict=True))
        steps.custom(partial(_align_corners, sizes, alg, is_forward), result, values=given)
    elif is_forward:
        steps.primitive(build.resampling(src.desc, dst.desc, alg), src=src, dst=dst)
    else:
        problem = build.resampling(src.desc, dst.desc, alg, prop="backward_data")
        steps.primitive(problem, diff_src=src, diff_dst=dst)


def _align_corners(
    sizes: list[tuple[int, int]], alg: str, is_forward: bool, values: Array
) -> Array:
    """Interpolates with aligned corners, which the resampling primitive cannot do."""
    values = values.astype(np.float32)
    for axis, (before, after) in enumerate(sizes, start=2):
        at = np.arange(after) * (before - 1) / max(after - 1, 1)
        at = np.floor(at + 0.5) if alg == "nearest" else at
        low = at.astype(np.intp)
        share = (at - low).astype(np.float32)
        taps = (low, 1 - share), (np.minimum(low + 1, before - 1), share)
        rows = np.moveaxis(values, axis, -1)
        result = np.zeros((*rows.shape[:-1], after if is_forward else before), np.float32)
        for index, weight in taps:
            if is_forward:
                result += rows[..., index] * weight
            else:
                np.add.at(result.T, index, (rows * weight).T)
        values = np.moveaxis(result, -1, axis)
    return values


@lowers("Interpolate")
def _interpolate_forward(op: Op, steps: Steps, src: Value, sizes: Value | None = None) -> None:
    src = spatial(op, src)
    count = src.rank - 2
    if sizes:
        lengths = spatial(op, steps.output(steps.shape_from("dst_shape"))).dims[2:]
    elif op.get("sizes", ()):
        lengths = per_axis(op, "sizes", count, 1)
    else:
        lengths = _scaled(op, src)
    _interpolate(op, steps, src, spatial_output(op, steps, src, (*src.dims[:2], *lengths)), True)


def _scaled(op: Op, src: Value) -> Dims:
    scales = op.get("scales", ())
    if len(scales) != src.rank - 2 or not all(0 < scale < MAX_WINDOW_NUMBER for scale in scales):
        raise GraphError(f"sizes or scales must give {src.rank - 2} positive numbers")
    # Files hold six digits, so 17/21 times 21 can fall just short of 17.
    return tuple(int(n * scale * (1 + 5e-6)) for n, scale in zip(src.dims[2:], scales, strict=True))


@lowers("InterpolateBackward")
def _interpolate_backward(
    op: Op, steps: Steps, src: Value, diff_dst: Value, sizes: Value | None = None
) -> None:
    diff_src, diff_dst = spatial(op, steps.output(src.dims)), spatial(op, diff_dst)
    lengths = (*diff_dst.dims[2:], 1, 1)[: src.rank - 2]
    require_dims(diff_dst, (*diff_src.dims[:2], *lengths))
    _interpolate(op, steps, diff_dst, diff_src, False)
