"""The findings of `check`, with a class for each kind of fault."""

from __future__ import annotations

import math
from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

from dnntool.model import Finding

if TYPE_CHECKING:
    from dnntool.execute.verify.compare import Comparison
    from dnntool.runtime.arrays import Array

T = TypeVar("T")

_INDICES_KEPT = 8


@dataclass_transform(frozen_default=True, kw_only_default=True)
def _finding(cls: type[T]) -> type[T]:
    return dataclass(frozen=True, kw_only=True, eq=False)(cls)


@dataclass(frozen=True)
class Origin:
    """What was running when the fault was found."""

    problem: str
    impl: str
    engine: str
    reproduce: str  # a shell command, or empty if there is none


@dataclass(frozen=True)
class Region:
    name: str
    kind: str  # scratchpad or argument
    size: int
    guard: int


@dataclass(frozen=True)
class Points:
    """How many points of a tensor are affected, and the indices of the first few."""

    count: int
    total: int
    indices: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, mask: Array) -> Points:
        from numpy import flatnonzero, unravel_index  # reports import this module without numpy

        found = flatnonzero(mask)
        first = (unravel_index(at, mask.shape) for at in found[:_INDICES_KEPT])
        return cls(found.size, mask.size, tuple(tuple(map(int, index)) for index in first))

    def __str__(self) -> str:
        return f"{self.count:,} of {self.total:,} points (first at {list(self.indices[0])})"


@_finding
class CheckFinding(Finding):
    """A fault in a kernel. `details` repeats the typed fields as one flat JSON object."""

    origin: Origin | None = None  # None for a finding in the caller's own process
    frames: tuple[str, ...] | None = None  # innermost first, if the kernel was stopped

    def __post_init__(self) -> None:
        details = dict(self.details)
        for each in fields(self)[len(fields(Finding)) :]:
            value = getattr(self, each.name)
            if is_dataclass(value):
                details |= _plain(value)
            elif value is not None or each.default is MISSING:
                details[each.name] = _plain(value)
        object.__setattr__(self, "details", details)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {name: _plain(each) for name, each in vars(value).items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@_finding
class BadAccess(CheckFinding):
    """A read or write where the kernel has no right to one, such as between strided rows."""

    buffer: str
    size: int
    offset: int
    access: str


@_finding
class OutOfBounds(BadAccess):
    """An access outside the memory that the kernel may write, with the buffers around it."""

    kind: str
    side: str  # before, after, or inside an input
    distance: int  # as in AddressSanitizer, the first byte past the end is 0 bytes after it
    regions: tuple[Region, ...]


@_finding
class StackOverLimit(CheckFinding):
    phase: str
    used: int | None  # None after an overflow
    limit: str  # soft or hard
    soft_limit: int
    hard_limit: int


@_finding
class BadPoints(CheckFinding):
    """Points that were never written, or depend on uninitialised memory, or are dirty padding."""

    buffer: str
    points: Points
    allocated: str | None = None  # where an uninitialised input was allocated
    values: tuple[float, ...] | None = None  # of dirty padding


@_finding
class UninitialisedRead(BadPoints):
    output: str  # the points are in this tensor, and depend on `buffer`
    offset: int | None


@_finding
class Mismatch(CheckFinding):
    buffer: str
    comparison: Comparison


@_finding
class GraphMismatch(Mismatch):
    op: dict[str, Any]  # its id, kind and name
    primitive: str | None  # None if the engine ran a whole partition


@_finding
class Stopped(CheckFinding):
    """A crash, a hang or an exception."""

    phase: str
