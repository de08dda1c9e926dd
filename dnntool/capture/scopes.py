"""Named regions of a program. They go into the log as lines of dnntool's own.

`run --modules` loads this into the user's Python, so it needs only the standard library.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager, suppress
from functools import lru_cache
from typing import Any

from dnntool.capture.clock import now
from dnntool.trace.formats.markers import escaped_name, span_line

_ATOMIC_WRITE_BYTES = 4096  # PIPE_BUF: longer writes of several processes can interleave
_FLUSH_EVERY = 512

_escaped = lru_cache(maxsize=65536)(escaped_name)
_finished: deque[tuple[int, str, float, float]] = deque()
_recordings = 0


class _OpenScopes(threading.local):
    def __init__(self) -> None:
        # Innermost last: who opened it, its name, the prefix of modules in it, and its start.
        self.scopes: list[tuple[object, str, str, float]] = []
        self.thread = threading.get_native_id()
        self.inherited = 0  # how many of them were open at a fork, and may never end here


_opened = _OpenScopes()


def is_recording() -> bool:
    """Returns whether scopes are written: in `profile`, or while oneDNN logs timestamps."""
    return bool(_recordings) or all(
        os.environ.get(name, "") not in ("", "0", "none")
        for name in ("ONEDNN_VERBOSE", "ONEDNN_VERBOSE_TIMESTAMP")
    )


@contextmanager
def recording() -> Iterator[None]:
    global _recordings
    _recordings += 1
    depth = len(_opened.scopes)
    try:
        yield
    finally:
        if len(_opened.scopes) > depth:  # left open by Ctrl-C
            end(_opened.scopes[depth][0])
        flush()
        _recordings -= 1


def prefix() -> str:
    """Returns the prefix that this thread's open scopes put before the names of modules."""
    return _opened.scopes[-1][2] if _opened.scopes else ""


def begin(owner: object, name: str) -> None:
    """Opens a module's scope. Unlike a named scope, it adds no prefix to the scopes inside it."""
    scopes = _opened.scopes
    prefix = scopes[-1][2] if scopes else ""
    scopes.append((owner, prefix + name, prefix, now()))


def end(owner: object) -> None:
    """Ends the scope that `owner` opened, and any inside it that were left open."""
    stop, scopes = now(), _opened.scopes
    if scopes and (scopes[-1][0] is owner or any(scope[0] is owner for scope in scopes)):
        ended = None
        while ended is not owner:
            ended, name, _, start = scopes.pop()
            _finished.append((_opened.thread, name, start, stop))
        if len(scopes) <= _opened.inherited or len(_finished) >= _FLUSH_EVERY:
            flush()


def flush() -> None:
    """Writes finished scopes to descriptor 1, so that a launcher tags them like oneDNN's lines."""
    process, batch = os.getpid(), ""
    with suppress(OSError):  # a closed output is not this program's failure
        while True:
            try:
                thread, name, start, stop = _finished.popleft()
            except IndexError:
                break
            line = span_line("scope", f"{process}/{thread}", _escaped(name), start, stop)
            if len(batch) + len(line) > _ATOMIC_WRITE_BYTES:
                os.write(1, batch.encode())
                batch = ""
            batch += line
        if batch:
            os.write(1, batch.encode())


class scope(ContextDecorator):
    """Names the oneDNN calls of a `with` block or a function. Nested names are joined by dots."""

    def __init__(self, name: str) -> None:
        self.name = str(name)

    def __enter__(self) -> None:
        if is_recording():
            owner, outer, _, _ = _opened.scopes[-1] if _opened.scopes else (self, "", "", 0)
            name = f"{outer}.{self.name}" if outer else self.name
            inside = f"{name}." if isinstance(owner, scope) else prefix()
            _opened.scopes.append((self, name, inside, now()))

    def __exit__(self, *exception: Any) -> None:
        end(self)


def _after_fork() -> None:
    _finished.clear()
    _opened.thread, _opened.inherited = threading.get_native_id(), len(_opened.scopes)


atexit.register(flush)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
