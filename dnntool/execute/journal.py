"""What the worker tells its parent during a job, so that a crash can be explained."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dnntool.execute.pages import Placement
from dnntool.model import Finding

if TYPE_CHECKING:
    from dnntool.runtime import Implementation

Progress = Callable[[int, int, str], object]  # items done, items in all, and the current one


@dataclass(frozen=True)
class Phase:
    """A part of a job begins, which restarts the timer that detects a hang."""

    name: str
    tested: bool = True  # false for our own work, such as computing the reference
    misaligned: bool = False  # buffers lack alignment, so only a near overrun counts as a fault
    stack_guard: range = range(0)
    family: str = ""  # of the inputs
    way: str = ""  # how the kernel is called, if that is unusual


@dataclass(frozen=True)
class Subject:
    """The primitive that is about to run."""

    problem: str
    impl: str
    buffers: tuple[Placement, ...] = ()  # under the names that they have in this call
    nested: tuple[str, ...] = ()  # the implementations inside it, at any depth

    @classmethod
    def of(cls, problem: object, impl: Implementation, *buffers: Placement) -> Subject:
        return cls(str(problem), impl.name, buffers, tuple(_nested_names(impl)))


def _nested_names(impl: Implementation) -> Iterator[str]:
    for inner in impl.nested.values():
        yield inner.name
        yield from _nested_names(inner)


class Altered:
    """A kernel's class attributes are not those that its file gives it."""


@dataclass(frozen=True)
class Printed:
    """Text that the parent should print as its own output."""

    text: str


@dataclass(frozen=True)
class Advanced:
    """The arguments for the parent's progress callback."""

    position: tuple[int, int, str]


Entry = Phase | Subject | Placement | Finding | Altered | Printed | Advanced
STARTING = Phase("start", tested=False)


@dataclass
class Journal:
    """The parent's record of one job."""

    phase: Phase = STARTING
    subject: Subject = field(default_factory=lambda: Subject("", ""))
    placements: deque[Placement] = field(default_factory=lambda: deque(maxlen=4096))
    stack_guard: range = range(0)
    findings: list[Any] = field(default_factory=list)  # of the classes that the job reports
    found_in: list[Phase] = field(default_factory=list)  # the phase of each finding
    impls: set[str] = field(default_factory=set)  # all that were picked, nested ones too
    has_altered_kernel: bool = False
    printed: str = ""

    def add(self, entry: Entry) -> None:
        match entry:
            case Phase():
                self.phase = entry
                self.stack_guard = entry.stack_guard or self.stack_guard
            case Subject():
                self.subject = entry
                self.impls |= {entry.impl, *entry.nested}
                self.placements.extend(entry.buffers)
            case Placement():
                self.placements.append(entry)
            case Finding():
                self.findings.append(entry)
                self.found_in.append(self.phase)
            case Altered():
                self.has_altered_kernel = True
            case Printed():
                self.printed += entry.text

    def buffer_at(self, address: int) -> Placement | None:
        """Return the newest buffer at an address; older ones there have been freed."""
        return next((each for each in reversed(self.placements) if each.covers(address)), None)


def _ignore(entry: Entry) -> None:
    """Drop the entry. The worker replaces `tell` by a function that sends it."""


tell: Callable[[Entry], Any] = _ignore


def tell_progress(done: int, total: int, text: str) -> None:
    """Report progress from inside a job to the runner that started it."""
    tell(Advanced((done, total, text)))
