"""Ops that work point by point: eltwise, binary and prelu primitives, and Select."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dnntool.checks.graph.model import GraphError, Op
from dnntool.checks.graph.steps import (
    Steps,
    Value,
    broadcast,
    channel_axis,
    lowers,
    require_same_shape,
)
from dnntool.model import build

# The algorithm, alpha and beta.
_ELTWISE: dict[str, Callable[[Op], tuple[str, float, float]]] = {
    "Abs": lambda op: ("abs", 0, 0),
    "Clamp": lambda op: ("clip_v2", op["min"], op["max"]),
    "Elu": lambda op: ("elu", op["alpha"], 0),
    "Exp": lambda op: ("exp", 0, 0),
    "GELU": lambda op: (op.choice("mode", "gelu_erf", "gelu_tanh"), 0, 0),
    "HardSigmoid": lambda op: ("hardsigmoid", op["alpha"], op["beta"]),
    "HardSwish": lambda op: ("hardswish", 1 / 6, 0.5),
    "LeakyReLU": lambda op: ("relu", op["alpha"], 0),
    "Log": lambda op: ("log", 0, 0),
    "Mish": lambda op: ("mish", 0, 0),
    "Pow": lambda op: ("pow", 1, op["beta"]),
    "Reciprocal": lambda op: ("pow", 1, -1),
    "ReLU": lambda op: ("relu", 0, 0),
    "Round": lambda op: ("round", 0, 0),
    "Sigmoid": lambda op: ("logistic", 0, 0),
    "SoftPlus": lambda op: ("soft_relu", op.get("beta", 1), 0),
    "Sqrt": lambda op: ("sqrt", 0, 0),
    "Square": lambda op: ("square", 0, 0),
    "Tanh": lambda op: ("tanh", 0, 0),
}
_GRADIENT_FROM_DST = ("Clamp", "Elu", "ReLU", "Sigmoid", "Sqrt", "Tanh")  # unless told otherwise
_GRADIENT_FROM_SRC = ("Abs", "GELU", "HardSigmoid", "HardSwish", "Mish", "SoftPlus")
_BINARY = {
    "Add": "add",
    "Divide": "div",
    "GreaterEqual": "ge",
    "Maximum": "max",
    "Minimum": "min",
    "Multiply": "mul",
    "Subtract": "sub",
}


def eltwise(steps: Steps, src: Value, dst: Value, alg: str, *parameters: float) -> None:
    steps.primitive(build.eltwise(src.at_rank().desc, alg, *parameters), src=src, dst=dst)


def binary(steps: Steps, alg: str, src0: Value, src1: Value, dst: Value) -> None:
    src0, src1, dst = (value.at_rank(max(dst.rank, 1)) for value in (src0, src1, dst))
    problem = build.binary(alg, src0.desc, src1.desc, dst=dst.desc)
    steps.primitive(problem, src0=src0, src1=src1, dst=dst)


@lowers(*_ELTWISE)
def _activation(op: Op, steps: Steps, src: Value) -> None:
    eltwise(steps, src, steps.output(src.dims), *_ELTWISE[op.kind](op))


@lowers(*(f"{kind}Backward" for kind in _GRADIENT_FROM_DST + _GRADIENT_FROM_SRC))
def _activation_backward(op: Op, steps: Steps, data: Value, diff_dst: Value) -> None:
    require_same_shape(data, diff_dst)
    forward = op.kind.removesuffix("Backward")
    alg, alpha, beta = _ELTWISE[forward](op)
    from_dst = forward in _GRADIENT_FROM_DST and op.get("use_dst", True)
    if from_dst:
        alg += "_use_dst_for_bwd"
    steps.primitive(
        build.eltwise(data.at_rank().desc, alg, alpha, beta, prop="backward_data"),
        diff_dst=diff_dst,
        diff_src=steps.output(data.dims),
        **{"dst" if from_dst else "src": data},
    )


def _broadcast_output(op: Op, steps: Steps, *sources: Value) -> Value:
    if op.choice("auto_broadcast", "numpy", "none") == "none":
        require_same_shape(*sources)
    return steps.output(broadcast(*sources))


@lowers(*_BINARY)
def _arithmetic(op: Op, steps: Steps, src0: Value, src1: Value) -> None:
    binary(steps, _BINARY[op.kind], src0, src1, _broadcast_output(op, steps, src0, src1))


@lowers("SquaredDifference")
def _squared_difference(op: Op, steps: Steps, src0: Value, src1: Value) -> None:
    dst = _broadcast_output(op, steps, src0, src1)
    difference = steps.temporary(dst.dims)
    binary(steps, "sub", src0, src1, difference)
    eltwise(steps, difference, dst, "square")


@lowers("Select")
def _select(op: Op, steps: Steps, condition: Value, src0: Value, src1: Value) -> None:
    steps.custom(
        lambda condition, src0, src1: np.where(condition, np.float32(src0), np.float32(src1)),
        _broadcast_output(op, steps, condition, src0, src1),
        condition=condition,
        src0=src0,
        src1=src1,
    )


def _per_channel(op: Op, vector: Value, src: Value) -> Value:
    axis = channel_axis(op, src)
    return vector.reshaped(*(size if at == axis else 1 for at, size in enumerate(src.dims)))


@lowers("BiasAdd")
def _bias_add(op: Op, steps: Steps, src: Value, bias: Value) -> None:
    binary(steps, "add", src, _per_channel(op, bias, src), steps.output(src.dims))


def _slope(op: Op, slope: Value, src: Value) -> Value:
    is_vector = slope.rank == 1 < src.rank and slope.elements > 1
    if is_vector and op.get("per_channel_broadcast", True):
        return _per_channel(op, slope, src)
    if broadcast(slope, src) != src.dims:
        raise GraphError(f"the slope {list(slope.dims)} is larger than src {list(src.dims)}")
    return slope.at_rank(src.rank)


@lowers("PReLU")
def _prelu(op: Op, steps: Steps, src: Value, slope: Value) -> None:
    slope = _slope(op, slope, src)
    problem = build.prelu(src.desc, slope.desc)
    steps.primitive(problem, src=src, weights=slope, dst=steps.output(src.dims))


@lowers("PReLUBackward")
def _prelu_backward(op: Op, steps: Steps, src: Value, slope: Value, diff_dst: Value) -> None:
    require_same_shape(src, diff_dst)
    steps.primitive(
        build.prelu(src.desc, _slope(op, slope, src).desc, prop="backward"),
        src=src,
        weights=slope,
        diff_dst=diff_dst,
        diff_src=steps.output(src.dims),
        diff_weights=steps.output(slope.dims, 1),
    )
