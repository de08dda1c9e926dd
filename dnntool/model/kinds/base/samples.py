"""Helpers with which each kind gives its example problems and its input values."""

import math

from dnntool.model import layout
from dnntool.model.memory import MemoryDesc
from dnntool.model.shape import Dims

TRAINING, BACKWARD_DATA = "forward_training", "backward_data"
DIRECTIONS = (TRAINING, BACKWARD_DATA)
POST_OPS = (
    "attr-post-ops:sum:0.5+eltwise_relu:0.25",
    "attr-post-ops:binary_add:f32:2+eltwise_gelu_erf",
    "attr-post-ops:eltwise_linear:2:1+binary_mul:f32:0+prelu:2",
)
INT8 = "attr-scales:src0:0+wei:{}+dst:0 attr-zero-points:src0:0+dst:0"


def sample(dims: Dims, dtype: str = "f32", tag: str = "plain") -> MemoryDesc:
    """Return a descriptor whose tag may also be `plain`, `last` or `blocked`, for any rank."""
    named = {"plain": layout.plain(len(dims)), "last": layout.channels_last(len(dims))}
    blocked = f"aB{layout.plain(len(dims))[2:]}16b"
    return MemoryDesc(dims, dtype, {**named, "blocked": blocked}.get(tag, tag))


def power_of_two(value: float) -> float:
    return 2.0 ** round(math.log2(value))
