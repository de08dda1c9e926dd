"""Reductions and softmax."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from dnntool.checks.graph.model import CannotRun, GraphError, Op
from dnntool.checks.graph.ops.elementwise import eltwise
from dnntool.checks.graph.steps import Steps, Value, channel_axis, lowers, require_same_shape
from dnntool.model import Dims, build
from dnntool.runtime.arrays import Array

# The algorithm, and the power of a norm.
_REDUCTIONS = {
    "ReduceL1": ("norm_lp_power_p_sum", 1),
    "ReduceL2": ("norm_lp_sum", 2),
    "ReduceMax": ("max", 0),
    "ReduceMean": ("mean", 0),
    "ReduceMin": ("min", 0),
    "ReduceProd": ("mul", 0),
    "ReduceSum": ("sum", 0),
}


def _kept(src: Value, axes: Collection[int]) -> Dims:
    return tuple(1 if at in axes else size for at, size in enumerate(src.dims))


def _reduce(
    steps: Steps, src: Value, dst: Value, axes: Collection[int], alg: str, power: int = 0
) -> None:
    dst = dst.reshaped(*_kept(src, axes))
    if dst.dims != src.dims:
        steps.primitive(build.reduction(src.desc, dst.desc, alg, p=power), src=src, dst=dst)
    elif power and axes:  # the primitive refuses to reduce nothing
        eltwise(steps, src, dst, "abs")
    else:
        steps.copy(src, dst)


@lowers(*_REDUCTIONS)
def _reduction(op: Op, steps: Steps, src: Value, axes_tensor: Value | None = None) -> None:
    if axes_tensor:
        raise CannotRun(f"its axes are in tensor {axes_tensor.key}, whose values no file holds")
    axes = {src.axis(axis) for axis in op.get("axes", ())}
    if len(axes) < len(op.get("axes", ())):
        raise GraphError("axes names an axis twice")
    dropped = tuple(size for at, size in enumerate(src.dims) if at not in axes)
    dst = steps.output(_kept(src, axes) if op.get("keep_dims", False) else dropped)
    _reduce(steps, src, dst, axes, *_REDUCTIONS[op.kind])


@lowers("BiasAddBackward")
def _bias_add_backward(op: Op, steps: Steps, diff_dst: Value) -> None:
    axis = channel_axis(op, diff_dst)
    others = set(range(diff_dst.rank)) - {axis}
    _reduce(steps, diff_dst, steps.output((diff_dst.dims[axis],)), others, "sum")


def _softmax_of(op: Op, data: Value) -> tuple[int, str]:
    is_log = op.kind.startswith("Log")
    return data.axis(op.get("axis", -1 if is_log else 1)), "log" if is_log else "accurate"


@lowers("SoftMax", "LogSoftmax")
def _softmax(op: Op, steps: Steps, src: Value) -> None:
    op.choice("mode", "none", "inf_as_zero")  # they differ on infinities, and no input has one
    axis, alg = _softmax_of(op, src)
    dst = steps.output(src.dims)
    steps.primitive(build.softmax(src.desc, axis, alg=alg, dst=dst.desc), src=src, dst=dst)

    def log_sum_exp(src: Array) -> Array:
        src = src.astype(np.float32, copy=False)
        top = src.max(axis, keepdims=True)
        shifted = src - top
        return top + np.log(np.exp(shifted, out=shifted).sum(axis, keepdims=True))

    if op.kind == "SoftMax" and len(op.outputs) > 1:
        steps.custom(log_sum_exp, steps.output(_kept(src, [axis]), 1), src=src)


@lowers("SoftMaxBackward", "LogSoftmaxBackward")
def _softmax_backward(op: Op, steps: Steps, diff_dst: Value, dst: Value) -> None:
    require_same_shape(diff_dst, dst)
    axis, alg = _softmax_of(op, dst)
    diff_src = steps.output(dst.dims)
    problem = build.softmax(diff_src.desc, axis, alg=alg, dst=dst.desc, prop="backward_data")
    steps.primitive(problem, diff_dst=diff_dst, dst=dst, diff_src=diff_src)
