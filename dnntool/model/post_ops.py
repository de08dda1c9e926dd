"""Operations fused after a primitive, as printed in `attr-post-ops`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from dnntool.model import dtypes
from dnntool.model.shape import Dims, format_dims, parse_dims


def _fields(name: str, *optional: tuple[object, object]) -> str:
    """Return `name:a:b` from (value, default) pairs, without trailing defaults."""
    values = list(optional)
    while values and values[-1][0] == values[-1][1]:
        values.pop()
    return ":".join([name, *(f"{v:g}" if isinstance(v, float) else str(v) for v, _ in values)])


@dataclass(frozen=True)
class Sum:
    """Adds what the destination held before."""

    scale: float = 1.0
    zero_point: int = 0
    dtype: str = dtypes.ABSENT

    def __str__(self) -> str:
        return _fields("sum", (self.scale, 1), (self.zero_point, 0), (self.dtype, dtypes.ABSENT))


@dataclass(frozen=True)
class Eltwise:
    alg: str  # with its prefix: eltwise_relu
    alpha: float = 0.0
    beta: float = 0.0
    scale: float = 1.0

    def __str__(self) -> str:
        return _fields(self.alg, (self.alpha, 0), (self.beta, 0), (self.scale, 1))


@dataclass(frozen=True)
class Binary:
    alg: str  # with its prefix: binary_add
    dtype: str = "f32"
    mask: int = 0  # bit i: the operand varies along dimension i of the destination
    tag: str = ""
    strides: Dims = ()

    def __str__(self) -> str:
        name = f"{self.alg}:{self.dtype}:{self.mask}"
        return _fields(name, (self.tag, ""), (format_dims(self.strides), ""))


@dataclass(frozen=True)
class Prelu:
    mask: int = 0

    def __str__(self) -> str:
        return f"prelu:{self.mask}"


@dataclass(frozen=True)
class Depthwise:
    kernel: int
    stride: int
    padding: int
    dtype: str = ""

    def __str__(self) -> str:
        return _fields(f"dw:k{self.kernel}s{self.stride}p{self.padding}", (self.dtype, ""))


@dataclass(frozen=True)
class UnknownPostOp:
    text: str

    def __str__(self) -> str:
        return self.text


PostOp = Sum | Eltwise | Binary | Prelu | Depthwise | UnknownPostOp


def parse_post_op(text: str) -> PostOp:
    name, *values = text.split(":")
    try:
        if name == "sum" and len(values) <= 3:
            if len(values) == 2 and values[1] in dtypes.BITS:  # 2.3 has no zero point
                values.insert(1, "0")
            scale, zero_point, dtype = values + ["1", "0", dtypes.ABSENT][len(values) :]
            return Sum(float(scale), int(zero_point), dtype)
        if name.startswith("eltwise_") and len(values) <= 3:
            return Eltwise(name, *map(float, values))
        if name.startswith("binary_") and 2 <= len(values) <= 4:
            dtype, mask, tag, strides = values + [""] * (4 - len(values))
            return Binary(name, dtype, int(mask), tag, parse_dims(strides) if strides else ())
        if name == "prelu" and len(values) <= 1:
            return Prelu(*map(int, values))
        if found := re.fullmatch(r"dw[:_]k(\d+)s(\d+)p(\d+)(?::(\w+))?", text):
            return Depthwise(int(found[1]), int(found[2]), int(found[3]), found[4] or "")
    except ValueError:
        pass
    return UnknownPostOp(text)
