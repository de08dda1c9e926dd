"""A graph as oneDNN Graph serializes it: ops joined by numbered tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.model import Dims, MemoryDesc

UNKNOWN_DIM = -1
_OPS_NAMED = 3


class GraphError(DnntoolError):
    """The file does not describe a graph."""


class CannotRun(DnntoolError):
    """A valid graph, or a part of one, cannot be checked here."""


@dataclass(frozen=True)
class Tensor:
    id: int
    dtype: str
    dims: Dims | None  # None: not even the rank is known
    strides: Dims | None = None  # None: the layout is left open
    usage: str = "undef"  # variable, constant or host_scalar

    @property
    def has_shape(self) -> bool:
        return self.dims is not None and UNKNOWN_DIM not in self.dims

    @property
    def shape(self) -> Dims:
        if not self.has_shape:
            raise CannotRun(f"the file gives no shape for tensor {self.id}")
        return self.dims or ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def desc(self) -> MemoryDesc:
        """The descriptor, dense if strides are missing or overlap. A scalar has one element."""
        shape, strides = self.shape, self.strides
        if not shape or strides is None or len(strides) != len(shape):
            return MemoryDesc.plain(shape or (1,), self.dtype)
        span = 1
        for stride, size in sorted(zip(strides, shape, strict=True)):
            if size > 1 and stride < span:
                return MemoryDesc.plain(shape, self.dtype)
            span += stride * (size - 1)
        return MemoryDesc.strided(shape, self.dtype, strides)


@dataclass(frozen=True)
class Op:
    id: int
    kind: str
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        name = "" if self.name in ("", self.kind) else f" {self.name[:80]!r}"
        return f"op {self.id} ({self.kind}{name})"

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.attrs:
            raise GraphError(f"the attribute {attribute!r} is missing")
        return self.attrs[attribute]

    def get(self, attribute: str, default: Any) -> Any:
        return self.attrs.get(attribute, default)

    def choice(self, attribute: str, *allowed: str) -> str:
        """Returns the attribute, matched in any case. The first allowed value is the default."""
        value = self.get(attribute, allowed[0])
        for option in allowed:
            if option.lower() == value.lower():
                return option
        raise GraphError(f"{attribute} is {value[:40]!r}, not one of {', '.join(allowed)}")


def listed(ops: Sequence[Op]) -> str:
    more = f" and {len(ops) - _OPS_NAMED} more" if len(ops) > _OPS_NAMED else ""
    return ", ".join(map(str, ops[:_OPS_NAMED])) + more


@dataclass(frozen=True)
class Graph:
    ops: tuple[Op, ...]  # each after those that it reads from
    fpmath: str = "strict"
    fpmath_on_integers: bool = False
    exposed: frozenset[int] = frozenset()  # tensors that are read from outside as well

    @cached_property
    def positions(self) -> dict[int, int]:
        return {op.id: at for at, op in enumerate(self.ops)}

    @cached_property
    def producers(self) -> dict[int, Op]:
        return {tensor.id: op for op in self.ops for tensor in op.outputs}

    @cached_property
    def consumers(self) -> dict[int, list[tuple[Op, int]]]:
        """Maps each tensor's id to the ops that read it, each with its input position."""
        found: dict[int, list[tuple[Op, int]]] = {}
        for op in self.ops:
            for port, tensor in enumerate(op.inputs):
                found.setdefault(tensor.id, []).append((op, port))
        return found

    @cached_property
    def inputs(self) -> dict[int, Tensor]:
        return {t.id: t for op in self.ops for t in op.inputs if t.id not in self.producers}

    def only(self, op_ids: Collection[int]) -> Graph:
        ops = tuple(self.ops[at] for at in sorted(self.positions[id_] for id_ in op_ids))
        return replace(self, ops=ops, exposed=frozenset())

    def leading_to(self, last: Op) -> Graph:
        """Returns the graph of `last` and the ops that it depends on."""
        needed = {last.id}
        for op in reversed(self.ops):
            if op.id in needed:
                needed.update(self.producers[t.id].id for t in op.inputs if t.id in self.producers)
        return self.only(needed)
