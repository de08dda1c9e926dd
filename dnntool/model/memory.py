"""Memory descriptors: the type, dimensions and layout of one tensor."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from dnntool.errors import NotationError
from dnntool.model import dtypes, layout
from dnntool.model.shape import RUNTIME_DIM, Dims, format_dims, parse_dims

_NAME_AND_TYPE = re.compile(r"(.+?)_(f\d_e\dm\d|[a-z0-9]+)")
_PROPS = re.compile(r"[apo0]*")
_FLAGS = re.compile(r"f([0-9a-f]{1,8})")
_MASK = re.compile(r"_mask(\d{1,9})$", re.ASCII)
_SHUFFLE_0X = re.compile(r"^dt:(\w+) fmt:(\w+)$")
_RNN_TYPES_0X = re.compile(r" d(?:data|wei|bia):\S+")
_ARGUMENTS_0X = {"in": "src", "out": "dst"}


@dataclass(frozen=True)
class MemoryDesc:
    """A tensor's dimensions, type and layout. The tag `any` leaves the layout to dispatch."""

    dims: Dims = ()
    dtype: str = "f32"
    tag: str = "any"
    strides: Dims = ()  # of the outer dimensions, in elements; empty if dense
    format_kind: str = ""  # set only if not implied by the tag: sparse, opaque, undef
    flags: int = 0
    extras: tuple[str, ...] = ()  # compensation masks and whatever later versions add
    # What a log says about the descriptor. Neither changes the bytes that it describes.
    props: str = field(default="", compare=False)
    mask: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dims", tuple(self.dims))
        object.__setattr__(self, "strides", tuple(self.strides))
        object.__setattr__(self, "tag", layout.from_name(self.tag))

    @classmethod
    def plain(cls, dims: Dims, dtype: str = "f32") -> MemoryDesc:
        return cls(dims, dtype, layout.plain(len(dims)))

    @classmethod
    def strided(cls, dims: Dims, dtype: str, strides: Dims) -> MemoryDesc:
        order = sorted(range(len(dims)), key=lambda d: (-strides[d], dims[d] == 1, d))
        dense = cls(dims, dtype, "".join(layout.plain(len(dims))[d] for d in order))
        sized = zip(dims, strides, dense.outer_strides, strict=True)
        is_dense = all(size <= 1 or given == implied for size, given, implied in sized)
        return dense if is_dense else replace(dense, strides=tuple(strides))

    def but(self, **changes: Any) -> MemoryDesc:
        # A problem calls this for each of its tensors, and `replace` takes twice as long.
        values = vars(self)
        return MemoryDesc(**{name: values[name] for name in self.__match_args__} | changes)

    def with_tag(self, tag: str) -> MemoryDesc:
        """Return the same tensor in another dense layout. If it was `any`, `was_any` says so."""
        props = "a" if self.is_any or self.was_any else ""
        return MemoryDesc(self.dims, self.dtype, tag, props=props, mask=self.mask)

    @property
    def is_absent(self) -> bool:
        return self.dtype == dtypes.ABSENT

    @property
    def is_any(self) -> bool:
        return self.tag == "any"

    @property
    def was_any(self) -> bool:
        """Whether the program left the layout open. This is logged from 3.2 on."""
        return "a" in self.props

    @cached_property
    def has_runtime_dims(self) -> bool:
        return RUNTIME_DIM in self.dims or RUNTIME_DIM in self.strides or self.tag == "*"

    @cached_property
    def has_layout(self) -> bool:
        """Whether the address of every element is known."""
        known = layout.rank_of(self.tag) == len(self.dims) and not self.has_runtime_dims
        return known and not self.format_kind and len(self.strides) in (0, len(self.dims))

    @cached_property
    def blocking(self) -> layout.Blocking:
        if not self.has_layout:
            raise NotationError(f"{self} has no definite layout")
        return layout.blocking(self.tag)

    @cached_property
    def block_sizes(self) -> Dims:
        blocks = self.blocking.blocks
        return tuple(math.prod(n for d, n in blocks if d == dim) for dim in range(len(self.dims)))

    @cached_property
    def padded_dims(self) -> Dims:
        return tuple(-(-n // b) * b for n, b in zip(self.dims, self.block_sizes, strict=True))

    @cached_property
    def outer_strides(self) -> Dims:
        """The distance in elements from one block of each dimension to the next."""
        if self.strides:
            return self.strides
        strides, step = [0] * len(self.dims), math.prod(self.block_sizes)
        for dim in reversed(self.blocking.order):
            strides[dim] = step
            step *= max(self.padded_dims[dim] // self.block_sizes[dim], 1)
        return tuple(strides)

    @property
    def elements(self) -> int:
        if RUNTIME_DIM in self.dims:
            raise NotationError(f"the size of {self} is known only at execution")
        return math.prod(self.dims)

    @cached_property
    def nbytes(self) -> int:
        """The bytes that the layout spans: padding and gaps count, compensation does not."""
        span = self.elements
        if span and self.has_layout:
            outer = zip(self.padded_dims, self.block_sizes, self.outer_strides, strict=True)
            span = math.prod(self.block_sizes) + sum((n // b - 1) * s for n, b, s in outer)
        return (span * dtypes.bits(self.dtype) + 7) // 8

    @property
    def overlaps_itself(self) -> bool:
        """Whether a step along one dimension is shorter than the dimensions inside it span."""
        if not (self.strides and self.has_layout and self.elements) or self.blocking.blocks:
            return False
        span = 1
        for stride, size in sorted(zip(self.strides, self.dims, strict=True)):
            if size > 1 and stride < span:
                return True
            span += (size - 1) * stride
        return False

    def same_layout(self, other: MemoryDesc) -> bool:
        """Return whether both store each value at the same place, even if their tags differ."""
        if self == other or not (self.has_layout and other.has_layout):
            return self == other
        return self._addressing == other._addressing

    @cached_property
    def _addressing(self) -> tuple[object, ...]:
        outer = zip(self.padded_dims, self.block_sizes, self.outer_strides, strict=True)
        strides = tuple(stride for size, block, stride in outer if size > block)
        return self.dims, self.dtype, self.blocking.blocks, strides, self.flags, self.extras

    def notation(self, name: str) -> str:
        """Return the descriptor as oneDNN 3.6 and later print it."""
        if self.is_absent:
            return f"{name}:undef::undef:::"
        props = set(self.props) | ({"a"} if self.is_any else set())
        if self.has_layout and self.padded_dims != self.dims:
            props.add("p")
        fields = [
            name,
            self.dtype,
            "".join(prop for prop in "apo0" if prop in props),
            self.format_kind or ("any" if self.is_any else "blocked"),
            self.tag,
            format_dims(self.strides),
            f"f{self.flags}",
            *self.extras,
        ]
        return ":".join(fields) + ("" if self.mask is None else f"_mask{self.mask}")

    def __str__(self) -> str:
        strides = f" strides {format_dims(self.strides)}" if self.strides else ""
        return f"{format_dims(self.dims)} {self.dtype} {self.tag or self.format_kind}{strides}"


@lru_cache(maxsize=8192)
def parse_desc(text: str) -> tuple[str, MemoryDesc]:
    """Return the argument name and descriptor (without dimensions), from any generation's text."""
    masked = _MASK.search(text)
    fields = (text[: masked.start()] if masked else text).split(":")
    if len(fields) == 2 and all(fields):
        return _parse_0x(*fields)
    if len(fields) >= 4 and _PROPS.fullmatch(fields[1]):
        joined = _NAME_AND_TYPE.fullmatch(fields[0])
        fields[:1] = joined.groups() if joined else ("", "")
    if len(fields) < 5 or not all(fields[:2]) or not _PROPS.fullmatch(fields[2]):
        raise NotationError(f"{text[:80]!r} is not a descriptor such as src:f32::blocked:ab::f0")
    name, dtype, props, kind, *rest = fields
    if dtype == dtypes.ABSENT:
        return name, ABSENT
    at = next((i for i in range(1, len(rest)) if _FLAGS.fullmatch(rest[i])), len(rest))
    tag, strides, extras = rest[0], (), rest[at + 1 :]  # type: str, Dims, list[str]
    if kind == "sparse":
        tag = ":".join(rest[:at]).rstrip(":")
    else:
        between = [part for part in rest[1:at] if part]
        with suppress(NotationError, IndexError):
            strides, between = parse_dims(between[0]), between[1:]
        extras += between
    digits = rest[at][1:] if at < len(rest) else "0"
    return name, MemoryDesc(
        dtype=dtype,
        tag="any" if kind == "any" else tag,
        strides=strides,
        format_kind="" if kind in ("blocked", "any") else kind,
        flags=int(digits, 10 if digits.isdigit() else 16),
        extras=tuple(extras),
        props=props,
        mask=int(masked[1]) if masked else None,
    )


def split_descs(mds: str) -> list[str]:
    """Split a line's descriptors. In 0.x, shuffle and rnn print types as words of their own."""
    return _RNN_TYPES_0X.sub("", _SHUFFLE_0X.sub(r"in:\1_\2 out:\1_\2", mds)).split()


def _parse_0x(name: str, value: str) -> tuple[str, MemoryDesc]:
    if name in _ARGUMENTS_0X:
        dtype, _, tag = value.partition("_")
        return _ARGUMENTS_0X[name], MemoryDesc(dtype=dtype or dtypes.UNLOGGED, tag=tag)
    if len(name) < 2 or name[0] != "f":
        raise NotationError(f"{name[:40]}:{value[:40]} is not a descriptor")
    return name[1:], ABSENT if value == "undef" else MemoryDesc(dtype=dtypes.UNLOGGED, tag=value)


ABSENT = MemoryDesc(dtype=dtypes.ABSENT, tag="", format_kind="undef")
