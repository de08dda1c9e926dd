"""The findings of `check`, with a class for each kind of fault."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any

from dnntool.model import Evidence, Finding

if TYPE_CHECKING:
    from dnntool.execute.pages import Placement
    from dnntool.execute.verify.compare import Comparison
    from dnntool.runtime.arrays import Array

Words = tuple[str, str, str]  # the rule, the message and the remedy

_INDICES_KEPT = 8


@dataclass(frozen=True)
class Origin:
    """What was running when the fault was found."""

    problem: str
    impl: str
    engine: str
    reproduce: str  # a shell command, or empty if there is none
    benchdnn: str = ""  # another, for benchdnn
    benchdnn_notes: tuple[str, ...] = ()  # where it departs from the problem, or why there is none
    lib: str = ""  # the build of libdnnl, if that was the engine
    isa: str = ""
    threads: int = 0
    seed: int | None = None  # of the inputs; None in a graph or a function, which bring their own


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


@dataclass(frozen=True, eq=False)
class CheckFinding(Finding):
    """A fault in a kernel. Its words, and the flat JSON in `details`, follow from its fields."""

    _: KW_ONLY  # so that a subclass takes its own fields first
    rule: str = ""
    message: str = ""
    remedy: str = ""
    cost_ms: float = 0.0
    share: float = 0.0
    evidence: tuple[Evidence, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = None  # None for a finding in the caller's own process
    frames: tuple[str, ...] | None = None  # innermost first, if the kernel was stopped
    family: str | None = None  # of the inputs
    way: str | None = None  # how the kernel was called, if that was unusual

    def under(self, family: str, way: str) -> CheckFinding:
        """Return the finding with the circumstances in which it arose, in its message too."""
        inputs = "" if family in ("", "tame") else f"inputs: {family}"
        said = "; ".join(filter(None, [inputs, way]))
        message = f"{self.message} ({said})" if said else self.message
        return replace(self, message=message, family=family or None, way=way or None)

    def words(self) -> Words:
        raise NotImplementedError

    def __post_init__(self) -> None:
        if not self.message:
            vars(self).update(zip(("rule", "message", "remedy"), self.words(), strict=True))
        details = dict(self.details)
        for each in fields(self)[len(fields(Finding)) :]:
            value = getattr(self, each.name)
            if is_dataclass(value):
                details |= _plain(value)
            elif value is not None or each.default is MISSING:
                details[each.name] = _plain(value)
        vars(self)["details"] = details


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {name: _plain(each) for name, each in vars(value).items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _bytes(count: int) -> str:
    return "1 byte" if count == 1 else f"{count:,} bytes"


@dataclass(frozen=True, eq=False)
class OutOfBounds(CheckFinding):
    """An access before or after a buffer, or a write inside an input."""

    buffer: str
    kind: str
    size: int
    offset: int
    access: str
    side: str  # before, after or inside
    distance: int  # as in AddressSanitizer, the first byte past the end is 0 bytes after it
    regions: tuple[Region, ...]

    @classmethod
    def at(cls, hit: Placement, offset: int, access: str, near: Iterable[Placement]) -> OutOfBounds:
        side = "before" if offset < 0 else "inside" if offset < hit.size else "after"
        distance = max(-offset, offset - hit.size, 0)
        regions = tuple(Region(each.name, each.kind, each.size, each.guard) for each in near)
        return cls(hit.name, hit.kind, hit.size, offset, access, side, distance, regions)

    def words(self) -> Words:
        noun = "scratchpad region" if self.kind == "scratchpad" else "argument"
        what, offset = f"{self.size:,}-byte {noun} {self.buffer!r}", f"offset {self.offset:,}"
        if self.side == "inside":
            remedy = "Work on a copy in the scratchpad: the caller may use its input again."
            return "input-modified", f"write at {offset} of the {what}, which is an input", remedy
        message = f"{self.access} at {offset}, {_bytes(self.distance)} {self.side} the {what}"
        if self.kind == "scratchpad":
            remedy = "Book as much as the kernel uses, for every thread and for padded sizes."
            return "scratchpad-overrun", message, remedy
        remedy = "Check the loop bounds, and mask the tail of vector loads and stores."
        return "buffer-overrun", message, remedy


@dataclass(frozen=True, eq=False)
class GapWritten(CheckFinding):
    buffer: str
    size: int
    offset: int
    access: str = "write"

    def words(self) -> Words:
        where = f"offset {self.offset:,} of {self.buffer!r}, in a gap between its strided rows"
        remedy = "Follow the strides: the gaps may belong to another tensor."
        return "buffer-overrun", f"write at {where}", remedy


@dataclass(frozen=True, eq=False)
class StackOverLimit(CheckFinding):
    phase: str
    used: int | None  # None after an overflow
    limit: str  # the one that was passed: soft or hard
    soft_limit: int
    hard_limit: int

    @property
    def allowed(self) -> int:
        return self.hard_limit if self.limit == "hard" else self.soft_limit

    def words(self) -> Words:
        did = "overflowed the stack" if self.used is None else f"used {_bytes(self.used)} of stack"
        message = f"{self.phase} {did}; the {self.limit} limit is {_bytes(self.allowed)}"
        remedy = "Move large arrays into the scratchpad: a caller's thread may have a small stack."
        return "stack-limit", message, remedy


@dataclass(frozen=True, eq=False)
class BadPoints(CheckFinding):
    buffer: str
    points: Points


class UnwrittenOutput(BadPoints):
    def words(self) -> Words:
        remedy = "Look for a tail or a border that the loops leave out."
        return "unwritten-output", f"{self.points} of {self.buffer!r} were never written", remedy


@dataclass(frozen=True, eq=False)
class UninitialisedRead(BadPoints):
    output: str  # the points are in this tensor, and depend on `buffer`
    offset: int | None
    is_scratchpad: bool

    def words(self) -> Words:
        what = f"scratchpad region {self.buffer!r}" if self.is_scratchpad else repr(self.buffer)
        at = "" if self.offset is None else f" around offset {self.offset:,}"
        effect = f"{self.points} of {self.output!r} depend on its old contents"
        fix = "Write before you read. Multiplying by zero is not enough: the old value may be NaN."
        return "uninitialised-read", f"{what} is read{at} before it is written; {effect}", fix


@dataclass(frozen=True, eq=False)
class PoisonedInput(BadPoints):
    allocated: str

    def words(self) -> Words:
        what = f"{self.points} of the input {self.buffer!r} are uninitialised"
        remedy = "Fill the memory, or run the primitive that computes it, before this one."
        return "uninitialised-read", f"{what}; it was allocated at {self.allocated}", remedy


@dataclass(frozen=True, eq=False)
class NonzeroPadding(BadPoints):
    values: tuple[float, ...]  # at the indices of `points`, which count the padding too

    def words(self) -> Words:
        what = f"the padding of {self.buffer!r} is not zero in {self.points.count:,} of its points"
        first = f"first at {list(self.points.indices[0])}: {self.values[0]:g}"
        remedy = "Keep the padding of blocked layouts zero: the next primitive computes with it."
        return "nonzero-padding", f"{what} ({first})", remedy


@dataclass(frozen=True, eq=False)
class Mismatch(CheckFinding):
    buffer: str
    comparison: Comparison

    def words(self) -> Words:
        remedy = "The worst points often share an index: a border, a tail or one channel."
        return "mismatch", f"{self.buffer!r} is not the reference's: {self.comparison}", remedy


@dataclass(frozen=True, eq=False)
class BiasedRounding(CheckFinding):
    buffer: str
    bias: str

    def words(self) -> Words:
        remedy = "Round to the nearest value, and ties to the even one: a bias adds up over layers."
        return "mismatch", f"the rounding of {self.buffer!r} is biased: {self.bias}", remedy


class Nondeterministic(BadPoints):
    def words(self) -> Words:
        message = f"{self.points} of {self.buffer!r} differ between calls on the same inputs"
        remedy = "Look for memory that two threads or calls share, or for a missing barrier."
        return "nondeterministic", message, remedy


@dataclass(frozen=True, eq=False)
class FloatStateChanged(CheckFinding):
    phase: str
    settings: tuple[str, ...]

    def words(self) -> Words:
        what = f"the floating-point state of its thread changed: {', '.join(self.settings)}"
        remedy = "Restore it before returning: the caller's own arithmetic depends on it."
        return "float-state", f"{self.phase} left {what}", remedy


@dataclass(frozen=True, eq=False)
class MemoryGrowth(CheckFinding):
    bytes_per_call: int
    calls: int

    def words(self) -> Words:
        size = _bytes(self.bytes_per_call)
        message = f"memory grew by about {size} with each of {self.calls:,} calls"
        return "memory-growth", message, "Free what a call allocates, or book it as scratchpad."


@dataclass(frozen=True, eq=False)
class GraphMismatch(Mismatch):
    op: dict[str, Any]  # its id, kind and name
    primitive: str | None  # None if the engine ran a whole partition


@dataclass(frozen=True, eq=False)
class Stopped(CheckFinding):
    """A crash, a hang or an exception."""

    phase: str
