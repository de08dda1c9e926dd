"""Small operations on file descriptors."""

from __future__ import annotations

import os
import select
import stat
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from threading import Event

_ATOMIC_WRITE_BYTES = 4096  # PIPE_BUF: longer writes of several processes can interleave


def write_all(descriptor: int, data: bytes) -> None:
    """Writes all of `data`, even if another process has made the descriptor non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def write_lines(descriptor: int, lines: bytes) -> None:
    """Writes whole lines in pieces that no other process's output can come into."""
    start = 0
    while start < len(lines):
        last_break = lines.rfind(b"\n", start, start + _ATOMIC_WRITE_BYTES)
        end = last_break + 1 or lines.find(b"\n", start) + 1 or len(lines)
        write_all(descriptor, lines[start:end])
        start = end


def batches(waiting: SimpleQueue[bytes], hurry: Event, seconds: float) -> Iterator[bytes]:
    """Yields what gathers in `waiting` for some seconds, or until `hurry`. Empty bytes end it."""
    while first := waiting.get():
        hurry.wait(seconds)
        hurry.clear()
        pieces = [first, *(waiting.get() for _ in range(waiting.qsize()))]
        yield b"".join(pieces)
        if not pieces[-1]:
            return


def is_readable(descriptor: int, seconds: float | None) -> bool:
    """Waits for data or its end. Windows cannot wait on a pipe, so there the next read waits."""
    return os.name != "posix" or bool(select.select([descriptor], [], [], seconds)[0])


def stderr_joins_stdout() -> bool:
    """Returns whether both go to one file, pipe or terminal, where their order shows."""
    try:
        stdout, stderr = os.fstat(1), os.fstat(2)
    except OSError:
        return False
    return bool(stdout.st_ino) and os.path.samestat(stdout, stderr)  # Windows' pipes all have 0


def stdout_error() -> OSError | None:
    """Returns why nothing can be written to standard output, such as that it is closed."""
    try:
        # An empty write could stop a terminal's background job, or be a message on a socket.
        if not os.isatty(1) and not stat.S_ISSOCK(os.fstat(1).st_mode):
            os.write(1, b"")
    except OSError as error:
        return error
    return None


def occupy_closed_streams() -> list[int]:
    """Fills those of descriptors 0 to 2 that are closed, so that no pipe gets their numbers.

    Returns the numbers. To a child process they are still closed.
    """
    filled = []
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        filled.append(descriptor)
    os.close(descriptor)
    return filled


def close_inherited() -> None:
    """Closes our copies of the program's input and extra descriptors.

    The other end of such a pipe then notices when the program closes it.
    """
    with suppress(FileNotFoundError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # one was the listing's own
                if descriptor > 2 and os.get_inheritable(descriptor):
                    os.close(descriptor)
    if not os.isatty(0):
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
