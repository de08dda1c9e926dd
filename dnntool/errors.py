"""Errors that a user can act on. Front ends show the message, never a traceback."""


class DnntoolError(Exception):
    """Bad usage or unusable input. The message names the cause."""

    exit_status = 2


class NotationError(DnntoolError, ValueError):
    """Text or values that do not describe a descriptor, attribute or problem."""


def describe_failure(error: OSError | MemoryError) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
