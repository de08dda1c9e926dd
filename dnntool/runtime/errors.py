"""What the runtime raises, after oneDNN's status codes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from dnntool.errors import DnntoolError
from dnntool.model import Problem


@dataclass(frozen=True)
class Rejection:
    """Why one implementation did not take a problem."""

    impl: str  # empty if the library does not say
    reason: str
    problem: Problem
    location: str = ""  # file:line


class Unimplemented(DnntoolError):
    """The engine cannot do this. After a search, `rejections` has each candidate's reason."""

    def __init__(self, message: str, rejections: Iterable[Rejection] = ()) -> None:
        super().__init__(message)
        self.rejections = tuple(rejections)


class InvalidArguments(DnntoolError, ValueError):
    """A call that breaks the primitive's contract. The message names the argument."""


class OutOfMemory(DnntoolError, MemoryError):
    """An engine could not allocate a buffer."""


class EngineUnavailable(DnntoolError):
    """A library or device is missing. The message is one line on how to get it."""
