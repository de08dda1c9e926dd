"""Collects dnntool's own log lines in a recorded program, and writes them in batches."""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from dnntool.capture.clock import now
from dnntool.capture.descriptors import write_lines
from dnntool.trace.formats.own_writer import span_line

_FLUSH_EVERY = 512


class _Recording(NamedTuple):
    output: object  # the file on descriptor 1
    entry: int | None  # a descriptor that leads to the recording, if this process reads that itself


class _Thread(threading.local):
    def __init__(self) -> None:
        self.field = f"{os.getpid()}/{threading.get_native_id()}"


_waiting: deque[str] = deque()
_recordings: list[_Recording] = []  # they nest, and the last one counts
_thread = _Thread()


@contextmanager
def kept_to_this_output(entry: int | None = None) -> Iterator[None]:
    """Drops the lines while the program has put a file of its own on descriptor 1.

    With an `entry`, they are written there instead, and need not outlive this process.
    """
    if _entry() is not None:
        flush()
    _recordings.append(_Recording(_output(), entry))
    try:
        yield
    finally:
        flush()
        _recordings.pop()


def is_redirected() -> bool:
    return bool(_recordings) and _output() != _recordings[-1].output


def _output() -> object:
    with suppress(OSError):
        status = os.fstat(1)
        return status.st_dev, status.st_ino
    return None


def _entry() -> int | None:
    return _recordings[-1].entry if _recordings else None


def this_thread() -> str:
    """Returns the thread field of a line: the ids of the process and of the thread."""
    return _thread.field


def add(line: str) -> None:
    _waiting.append(line)
    if len(_waiting) >= _FLUSH_EVERY:
        flush()


def mark(kind: str) -> None:
    """Adds a line that says only when something happened."""
    moment = now()
    add(span_line(kind, this_thread(), "", moment, moment))


def secure() -> None:
    """Keeps a crash from losing lines that another process reads. Writing wakes the relay."""
    if _entry() is None:
        flush()


def flush() -> None:
    """Writes the waiting lines. On descriptor 1, a launcher tags them like oneDNN's."""
    entry = _entry()
    if entry is None and _waiting and is_redirected():
        _waiting.clear()
    lines = []
    with suppress(IndexError):  # other threads may be adding and taking lines too
        while True:
            lines.append(_waiting.popleft())
    with suppress(OSError):  # a closed output is not this program's failure
        write_lines(1 if entry is None else entry, "".join(lines).encode())


def _after_fork() -> None:
    global _thread
    _thread = _Thread()
    _waiting.clear()
    _recordings[:] = [each._replace(entry=None) for each in _recordings]


atexit.register(flush)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
