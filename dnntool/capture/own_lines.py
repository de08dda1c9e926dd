"""Collects dnntool's own log lines in a recorded program, and writes them in batches."""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dnntool.capture.clock import now
from dnntool.capture.descriptors import write_lines
from dnntool.trace.formats.own_writer import span_line

_FLUSH_EVERY = 512

_waiting: deque[str] = deque()
_outputs: list[object] = []  # the files on descriptor 1 of nested recordings; the last one counts


@contextmanager
def kept_to_this_output() -> Iterator[None]:
    """Drops the lines while the program has put a file of its own on descriptor 1."""
    _outputs.append(_output())
    try:
        yield
    finally:
        flush()
        _outputs.pop()


def is_redirected() -> bool:
    return bool(_outputs) and _output() != _outputs[-1]


def _output() -> object:
    with suppress(OSError):
        status = os.fstat(1)
        return status.st_dev, status.st_ino
    return None


def this_thread() -> str:
    """Returns the thread field of a line: the ids of the process and of the thread."""
    return f"{os.getpid()}/{threading.get_native_id()}"


def add(line: str) -> None:
    _waiting.append(line)
    if len(_waiting) >= _FLUSH_EVERY:
        flush()


def mark(kind: str) -> None:
    """Adds a line that says only when something happened."""
    moment = now()
    add(span_line(kind, this_thread(), "", moment, moment))


def flush() -> None:
    """Writes the waiting lines to descriptor 1, so that a launcher tags them like oneDNN's."""
    if _waiting and is_redirected():
        _waiting.clear()
    lines = []
    with suppress(IndexError):  # other threads may be adding and taking lines too
        while True:
            lines.append(_waiting.popleft())
    with suppress(OSError):  # a closed output is not this program's failure
        write_lines(1, "".join(lines).encode())


atexit.register(flush)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiting.clear)
