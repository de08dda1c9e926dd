"""The runtime's exceptions, which follow oneDNN's status codes."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from types import CodeType

from dnntool.errors import DnntoolError
from dnntool.model import Problem


def source_location(code: CodeType, line: int | None = None) -> str:
    """Returns `folder/file:line`. The folder tells apart kernel files of the same name."""
    return f"{'/'.join(PurePath(code.co_filename).parts[-2:])}:{line or code.co_firstlineno}"


def raised_at(error: BaseException) -> str:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return source_location(frame.f_code, line)


@dataclass(frozen=True)
class Rejection:
    """Why one implementation did not take a problem."""

    impl: str  # empty if the library does not say
    reason: str
    problem: Problem
    location: str = ""  # file:line

    def __str__(self) -> str:
        return f"{self.impl}: {self.reason}" if self.impl else self.reason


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
