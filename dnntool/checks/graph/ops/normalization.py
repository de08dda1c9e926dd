"""Batch, group, layer and RMS normalization."""

from __future__ import annotations

import math

import numpy as np

from dnntool.checks.graph.model import GraphError, Op
from dnntool.checks.graph.ops.elementwise import binary
from dnntool.checks.graph.steps import (
    Steps,
    Value,
    broadcast,
    channels_first,
    lowers,
    require_same_shape,
)
from dnntool.model import Dims, build

_EPSILON, _MOMENTUM = 1e-5, 0.5


def _affine(scale: Value | None, shift: Value | None, needed: bool) -> str:
    if bool(scale) != needed or bool(shift) != needed:
        raise GraphError(f"gamma and beta must both be {'given' if needed else 'left out'}")
    return "CH" if needed else ""


def _epsilon(op: Op) -> float:
    epsilon = op["epsilon"] if op.kind.startswith("Batch") else op.get("epsilon", _EPSILON)
    if not 0 <= epsilon < math.inf:
        raise GraphError(f"epsilon is {epsilon:g}, and must be positive")
    return epsilon


@lowers("BatchNormInference")
def _batch_inference(
    op: Op, steps: Steps, src: Value, scale: Value, shift: Value, mean: Value, variance: Value
) -> None:
    src, dst = channels_first(op, src), channels_first(op, steps.output(src.dims))
    problem = build.batch_normalization(src.desc, "GCH", eps=_epsilon(op))
    steps.primitive(
        problem, src=src, scale=scale, shift=shift, mean=mean, variance=variance, dst=dst
    )


@lowers("BatchNormForwardTraining")
def _batch_training(
    op: Op,
    steps: Steps,
    src: Value,
    running_mean: Value,
    running_variance: Value,
    scale: Value | None = None,
    shift: Value | None = None,
) -> None:
    src, dst = channels_first(op, src), channels_first(op, steps.output(src.dims))
    flags, channels = _affine(scale, shift, bool(scale)), src.dims[1:2]
    mean, variance = steps.output(channels, 3), steps.output(channels, 4)
    problem = build.batch_normalization(src.desc, flags, eps=_epsilon(op), prop="forward_training")
    steps.primitive(
        problem, src=src, scale=scale, shift=shift, mean=mean, variance=variance, dst=dst
    )
    momentum = op.get("momentum", _MOMENTUM)
    for nth, old, new in (1, running_mean, mean), (2, running_variance, variance):
        steps.custom(
            lambda old, new: momentum * np.float32(old) + (1 - momentum) * np.float32(new),
            steps.output(channels, nth),
            old=old.reshaped(*channels),
            new=new,
        )


def _affine_gradients(op: Op, steps: Steps, scale: Value | None, channels: int) -> dict[str, Value]:
    """Returns the arguments that gamma and beta add to a backward pass."""
    if len(op.outputs) == 1:
        return {"scale": scale} if scale else {}
    if not scale:
        raise GraphError("diff_gamma and diff_beta need the input gamma")
    dims = scale.dims if scale.elements == channels else (channels,)
    return {
        "scale": scale,
        "diff_scale": steps.output(dims, 1),
        "diff_shift": steps.output(dims, 2),
    }


def _backward_kind(affine: dict[str, Value]) -> tuple[str, str]:
    """Returns the flags and the propagation kind of a backward pass."""
    if "diff_scale" in affine:
        return "CH", "backward"
    return "C" if affine else "", "backward_data"


@lowers("BatchNormTrainingBackward")
def _batch_backward(
    op: Op,
    steps: Steps,
    src: Value,
    diff_dst: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
) -> None:
    require_same_shape(src, diff_dst)
    src, diff_dst, diff_src = (
        channels_first(op, value) for value in (src, diff_dst, steps.output(src.dims))
    )
    # With no gradient for gamma, oneDNN ignores gamma and takes the statistics as constants.
    affine = _affine_gradients(op, steps, scale if len(op.outputs) > 1 else None, src.dims[1])
    flags, prop = _backward_kind(affine) if affine else ("G", "backward_data")
    problem = build.batch_normalization(src.desc, flags, eps=_epsilon(op), prop=prop)
    steps.primitive(
        problem,
        src=src,
        diff_dst=diff_dst,
        mean=mean,
        variance=variance,
        diff_src=diff_src,
        **affine,
    )


def _statistics(op: Op, steps: Steps, dims: Dims) -> tuple[dict[str, Value], str]:
    """Returns the mean and variance outputs, if the op keeps them, and the propagation kind."""
    if not op.get("keep_stats", True):
        return {}, "forward_inference"
    return {"mean": steps.output(dims, 1), "variance": steps.output(dims, 2)}, "forward_training"


@lowers("GroupNorm")
def _group(
    op: Op, steps: Steps, src: Value, scale: Value | None = None, shift: Value | None = None
) -> None:
    src, dst = channels_first(op, src), channels_first(op, steps.output(src.dims))
    flags, groups = _affine(scale, shift, op.get("use_affine", True)), op["groups"]
    if groups < 1 or src.dims[1] % groups:
        raise GraphError(f"{groups} groups do not divide {src.dims[1]} channels")
    statistics, prop = _statistics(op, steps, (src.dims[0], groups))
    problem = build.group_normalization(
        src.desc, groups, flags, dst=dst.desc, eps=_epsilon(op), prop=prop
    )
    steps.primitive(problem, src=src, scale=scale, shift=shift, dst=dst, **statistics)


def _outer(op: Op, data: Value) -> Dims:
    return data.dims[: data.axis(op.get("begin_norm_axis", -1))]


def _rows(op: Op, data: Value) -> Value:
    """Returns a view in which the normalized dimensions are merged into one."""
    outer = _outer(op, data) or (1,)
    return data.reshaped(*outer, data.elements // math.prod(outer))


@lowers("LayerNorm")
def _layer(
    op: Op, steps: Steps, src: Value, scale: Value | None = None, shift: Value | None = None
) -> None:
    flags = _affine(scale, shift, op.get("use_affine", True))
    statistics, prop = _statistics(op, steps, _outer(op, src))
    src, dst = _rows(op, src), _rows(op, steps.output(src.dims))
    problem = build.layer_normalization(src.desc, flags, dst=dst.desc, eps=_epsilon(op), prop=prop)
    steps.primitive(problem, src=src, scale=scale, shift=shift, dst=dst, **statistics)


@lowers("LayerNormBackward")
def _layer_backward(
    op: Op,
    steps: Steps,
    src: Value,
    diff_dst: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    shift: Value | None = None,
) -> None:
    require_same_shape(src, diff_dst)
    src, diff_dst, diff_src = (
        _rows(op, value) for value in (src, diff_dst, steps.output(src.dims))
    )
    used = scale if op.get("use_affine", True) else None
    affine = _affine_gradients(op, steps, used, src.dims[-1])
    flags, prop = _backward_kind(affine)
    steps.primitive(
        build.layer_normalization(src.desc, flags, dst=diff_dst.desc, eps=_epsilon(op), prop=prop),
        src=src,
        diff_dst=diff_dst,
        mean=mean,
        variance=variance,
        diff_src=diff_src,
        **affine,
    )


@lowers("RMSNorm")
def _root_mean_square(op: Op, steps: Steps, src: Value, scale: Value | None = None) -> None:
    def normalize(dst: Value, scale: Value | None) -> None:
        rows, dst = _rows(op, src), _rows(op, dst)
        flags = "CM" if scale else "M"
        problem = build.layer_normalization(rows.desc, flags, dst=dst.desc, eps=_epsilon(op))
        steps.primitive(problem, src=rows, scale=scale, dst=dst)

    dst = steps.output(src.dims)
    if not scale or scale.dims == src.dims[len(_outer(op, src)) :]:
        return normalize(dst, scale)
    if broadcast(scale, src) != src.dims:
        raise GraphError(f"gamma {list(scale.dims)} is larger than src {list(src.dims)}")
    unscaled = steps.temporary(src.dims)
    normalize(unscaled, None)
    binary(steps, "mul", unscaled, scale, dst)
