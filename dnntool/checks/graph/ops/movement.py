"""Ops that move values, or number them."""

from __future__ import annotations

import math

import numpy as np

from dnntool.checks.graph.model import GraphError, Op
from dnntool.checks.graph.parse import checked_dims
from dnntool.checks.graph.steps import Steps, Value, lowers
from dnntool.model import build


@lowers("Reorder", "TypeCast")
def _copy(op: Op, steps: Steps, src: Value) -> None:
    steps.copy(src, steps.output(src.dims))


@lowers("StaticTranspose")
def _transpose(op: Op, steps: Steps, src: Value) -> None:
    order = [src.axis(axis) for axis in op["order"]] or range(src.rank)[::-1]
    if sorted(order) != list(range(src.rank)):
        raise GraphError(f"order must name each of the {src.rank} axes once")
    view = src.transposed(*order)
    steps.copy(view, steps.output(view.dims))


@lowers("StaticReshape")
def _reshape(op: Op, steps: Steps, src: Value) -> None:
    dims = list(checked_dims(op["shape"]))
    if op["special_zero"]:
        dims = [size or src.dims[src.axis(at)] for at, size in enumerate(dims)]
    if 0 in dims or min(dims, default=1) < -1 or dims.count(-1) > 1:
        raise GraphError("shape must hold positive sizes and at most one -1")
    if -1 in dims:
        dims[dims.index(-1)] = max(src.elements // abs(math.prod(dims)), 1)
    view = src.reshaped(*dims)
    steps.copy(view, steps.output(view.dims))


@lowers("Concat")
def _concat(op: Op, steps: Steps, first: Value, *others: Value) -> None:
    sources, axis = (first, *others), first.axis(op["axis"])
    descs = [source.desc for source in sources]
    dst = steps.output(build.concat(descs, axis)["dst"].dims)
    named = {f"src{nth}": source for nth, source in enumerate(sources)}
    steps.primitive(build.concat(descs, axis, dst.desc), dst=dst, **named)


@lowers("GenIndex")
def _gen_index(op: Op, steps: Steps, src: Value) -> None:
    axis = src.axis(op["axis"])
    steps.custom(
        lambda: np.broadcast_to(np.indices(src.dims, np.int32, sparse=True)[axis], src.dims),
        steps.output(src.dims),
    )
