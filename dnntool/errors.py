"""Errors that a user can act on. Front ends show the message, never a traceback."""


class DnntoolError(Exception):
    """Bad usage or unusable input. The message names the cause."""

    exit_status = 2


class NotationError(DnntoolError, ValueError):
    """Text or values that do not describe a descriptor, attribute or problem."""
