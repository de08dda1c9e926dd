"""Helpers with which each kind gives its example problems and its input values."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

from dnntool.model import layout
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Dims

Examples = Iterator[tuple[str, Problem]]
Values = Any  # a numpy array; the model does not import numpy

TRAINING, BACKWARD_DATA = "forward_training", "backward_data"
DIRECTIONS = (TRAINING, BACKWARD_DATA)
POST_OPS = (
    "attr-post-ops:sum:0.5+eltwise_relu:0.25",
    "attr-post-ops:binary_add:f32:2+eltwise_gelu_erf",
    "attr-post-ops:eltwise_linear:2:1+binary_mul:f32:0+prelu:2",
)
INT8 = "attr-scales:src0:0+wei:{}+dst:0 attr-zero-points:src0:0+dst:0"


class Draw(Protocol):
    """Seeded random arrays for the argument `name`. See `runtime.inputs` for each method."""

    problem: Problem
    name: str
    dtype: str
    is_integer: bool
    positive: bool  # the function is defined only for positive values

    def whole(self, low: int, high: int) -> Values: ...
    def among(self, *values: float) -> Values: ...
    def chance(self, share: float) -> Values: ...
    def spread(self, limit: float = ..., whole: int = ..., bits: int = ...) -> Values: ...
    def away_from_zero(self) -> Values: ...
    def operand(self, alg: str) -> Values: ...
    def to_convert(self) -> Values: ...


def sample(dims: Dims, dtype: str = "f32", tag: str = "plain") -> MemoryDesc:
    """Return a descriptor whose tag may also be `plain`, `last` or `blocked`, for any rank."""
    named = {"plain": layout.plain(len(dims)), "last": layout.channels_last(len(dims))}
    blocked = f"aB{layout.plain(len(dims))[2:]}16b"
    return MemoryDesc(dims, dtype, {**named, "blocked": blocked}.get(tag, tag))


def power_of_two(value: float) -> float:
    return 2.0 ** round(math.log2(value))
