"""AvgPool and MaxPool, with their gradients."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from dnntool.checks.graph.model import CannotRun, Op
from dnntool.checks.graph.ops.windows import (
    MAX_WINDOW_NUMBER,
    Windows,
    per_axis,
    require_dims,
    spatial,
    spatial_output,
)
from dnntool.checks.graph.steps import Steps, Value, lowers
from dnntool.model import Dims, build


def _pooling(op: Op, src: Value) -> tuple[partial[Any], Dims]:
    """Returns a function from a destination to the problem, and that destination's dimensions."""
    kernel = per_axis(op, "kernel", src.rank - 2, 1)
    if math.prod(kernel) > MAX_WINDOW_NUMBER:
        raise CannotRun(f"its window is over the limit of {MAX_WINDOW_NUMBER:,} points")
    windows, alg = Windows.of(op, src, kernel), "max"
    if op.kind.startswith("Avg"):
        # oneDNN pads further to round up, and then counts no padding at all.
        excluded = op["exclude_pad"] or op.choice("rounding_type", "floor", "ceil") == "ceil"
        alg = "avg_exclude_padding" if excluded else "avg_include_padding"
    problem = partial(build.pooling, src.desc, alg, kernel, **windows.options)
    return problem, windows.dims(*src.dims[:2])


@lowers("AvgPool", "MaxPool")
def _pool(op: Op, steps: Steps, src: Value) -> None:
    src = spatial(op, src)
    problem, dims = _pooling(op, src)
    dst = spatial_output(op, steps, src, dims)
    steps.primitive(problem(dst.desc), src=src, dst=dst)


def _pool_backward(op: Op, steps: Steps, dims: Dims, diff_dst: Value, src: Value | None) -> None:
    diff_src, diff_dst = spatial(op, steps.output(dims)), spatial(op, diff_dst)
    problem, expected = _pooling(op, diff_src)
    require_dims(diff_dst, expected)
    backward = problem(diff_dst.desc, prop="backward_data")
    steps.primitive(backward, src=src, diff_dst=diff_dst, diff_src=diff_src)


@lowers("MaxPoolBackward")
def _max_pool_backward(op: Op, steps: Steps, src: Value, diff_dst: Value) -> None:
    """`src` is for the forward pass, which runs first and leaves the workspace."""
    _pool_backward(op, steps, src.dims, diff_dst, spatial(op, src))


@lowers("AvgPoolBackward")
def _avg_pool_backward(op: Op, steps: Steps, diff_dst: Value, shape: Value | None = None) -> None:
    _pool_backward(op, steps, steps.shape_from("src_shape"), diff_dst, None)
