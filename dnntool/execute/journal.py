"""What the worker tells its parent as it goes, since after a fault it can say nothing."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dnntool.execute.pages import Placement
from dnntool.model import Finding

if TYPE_CHECKING:
    from dnntool.runtime import Implementation


@dataclass(frozen=True)
class Step:
    """A piece of work begins. It restarts the timer that detects a hang."""

    phase: str
    tested: bool = True  # false for our own work, such as computing the reference
    misaligned: bool = False  # on purpose, so that only a near overrun is the kernel's fault
    stack_guard: range = range(0)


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


Entry = Step | Subject | Placement | Finding | Altered


@dataclass
class Journal:
    """The parent's record of one job."""

    step: Step = Step("start", tested=False)
    subject: Subject = field(default_factory=lambda: Subject("", ""))
    placements: deque[Placement] = field(default_factory=lambda: deque(maxlen=4096))
    stack_guard: range = range(0)
    findings: list[Finding] = field(default_factory=list)
    impls: set[str] = field(default_factory=set)  # all that were picked, nested ones too
    has_altered_kernel: bool = False

    def add(self, entry: Entry) -> None:
        match entry:
            case Step():
                self.step = entry
                self.stack_guard = entry.stack_guard or self.stack_guard
            case Subject():
                self.subject = entry
                self.impls |= {entry.impl, *entry.nested}
                self.placements.extend(entry.buffers)
            case Placement():
                self.placements.append(entry)
            case Finding():
                self.findings.append(entry)
            case Altered():
                self.has_altered_kernel = True

    def buffer_at(self, address: int) -> Placement | None:
        """The newest one: address space is used again."""
        return next((each for each in reversed(self.placements) if each.covers(address)), None)


def _ignore(entry: Entry) -> None:
    """Outside a worker, nobody is listening."""


tell: Callable[[Entry], Any] = _ignore
