"""The pseudo-terminal that a program writes to in place of the user's terminal. POSIX only."""

import os
import signal
import sys
from contextlib import suppress

if sys.platform != "win32":
    import termios


def open_like(terminal: int) -> tuple[int, int]:
    """Returns our end and the program's end of a pseudo-terminal that is set up like `terminal`."""
    ours, theirs = os.openpty()
    with suppress(termios.error):
        termios.tcsetattr(theirs, termios.TCSANOW, termios.tcgetattr(terminal))
    copy_size(terminal, ours)
    return ours, theirs


def describe_modes(terminal: int) -> str:
    return repr(termios.tcgetattr(terminal))


def copy_size(source: int, target: int) -> bool:
    """Returns whether the size of `target` has changed."""
    with suppress(termios.error):
        if (size := termios.tcgetwinsize(source)) != termios.tcgetwinsize(target):
            termios.tcsetwinsize(target, size)
            return True
    return False


class Mirror:
    """Keeps the pseudo-terminal on descriptor 0 and the user's terminal on descriptor 1 alike.

    Keys, Ctrl-C and Ctrl-Z need no help: the program still has the user's terminal for those.
    """

    def __init__(self, program_group: int, first_modes: str) -> None:
        self._program_group = program_group
        self._has_terminal = os.isatty(1)
        self._copied_modes = first_modes  # the program may change them before the relay is up
        self._modes = termios.tcgetattr(0)

    def update(self) -> None:
        """Passes on a new size to the program, and modes that it has set, as curses does."""
        with suppress(OSError, termios.error):  # the terminal or the program may be gone
            self._modes = termios.tcgetattr(0)
            if self._has_terminal and repr(self._modes) != self._copied_modes:
                self._copied_modes = repr(self._modes)
                termios.tcsetattr(1, termios.TCSANOW, self._modes)
            if self._has_terminal and copy_size(1, 0):
                os.killpg(self._program_group, signal.SIGWINCH)  # it may have read the old size

    def as_written(self, data: bytes) -> bytes:
        """Undoes the translation of line ends, which the user's terminal will do again."""
        translating = termios.OPOST | termios.ONLCR
        return data.replace(b"\r\n", b"\n") if self._modes[1] & translating == translating else data
