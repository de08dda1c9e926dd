"""Errors that a user can act on. Front ends show the message, never a traceback."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a recorded program imports this, and its Python may be older than ours
    from typing import Self


class DnntoolError(Exception):
    """Bad usage or unusable input. The message names the cause."""

    exit_status = 2


class NotationError(DnntoolError, ValueError):
    """Text or values that do not describe a descriptor, attribute or problem."""


class InternalError(Exception):
    """A bug in dnntool. Any exception that is not a DnntoolError is reported as one."""

    exit_status = 70  # EX_SOFTWARE; never 1, which says that a fault was found

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Wrap an exception so that it can leave its process, with its traceback as a note."""
        if isinstance(error, cls):
            return error
        wrapped = cls(f"{type(error).__name__}: {error}")
        wrapped.add_note("".join(traceback.format_exception(error)))
        return wrapped


def describe_failure(error: OSError | MemoryError) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
