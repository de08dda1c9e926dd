"""Work off the UI's thread, of which only the newest request counts."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

from textual.message_pump import MessagePump

from dnntool.errors import DnntoolError

T = TypeVar("T")


def explain(error: BaseException) -> str:
    if isinstance(error, DnntoolError):
        return str(error)
    return f"Internal error, please report it: {type(error).__name__}: {error}"


class Latest:
    """Runs one request at a time. One that is replaced while it waits or runs is dropped.

    Textual's thread workers would do, but that quitting waits for them to end.
    """

    _all: ClassVar[WeakSet[Latest]] = WeakSet()

    def __init__(self, owner: MessagePump, failed: Callable[[str], object]) -> None:
        self._owner = owner
        self._failed = failed
        self._waiting: tuple[Callable[[], Any], Callable[[Any], object]] | None = None
        self._busy_since: float | None = None
        self._all.add(self)

    @classmethod
    def any_busy(cls, for_seconds: float = 0) -> bool:
        before = time.monotonic() - for_seconds
        starts = (each._busy_since for each in cls._all if each._owner.is_running)
        return any(start is not None and start <= before for start in starts)

    def run(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """`work` runs in a thread, and `done` in the owner's."""
        self._waiting = (work, done)
        if self._busy_since is None:
            self._busy_since = time.monotonic()
            self._start()

    def _start(self) -> None:
        request, self._waiting = self._waiting, None
        # Textual finds the app through a context variable.
        arguments = (self._work, *(request or ()))
        threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()

    def _work(self, work: Callable[[], Any], done: Callable[[Any], object]) -> None:
        try:
            result = work()
        except BaseException as error:  # a panic in Polars is no Exception
            done, result = self._failed, explain(error)
        with suppress(RuntimeError):  # the user has quit meanwhile, and the event loop is closed
            self._owner.call_later(self._deliver, done, result)

    def _deliver(self, done: Callable[[Any], object], result: Any) -> None:
        if self._waiting:
            self._start()
        else:
            self._busy_since = None
            done(result)
