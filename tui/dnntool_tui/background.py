"""Runs slow work in a thread, so that the UI keeps answering keys."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from textual.app import App
from textual.widget import Widget

from dnntool.errors import DnntoolError

T = TypeVar("T")
OnFailure = Callable[[str], object]  # receives the message; by default it is shown as a toast
_WORKERS: WeakSet[BackgroundWorker] = WeakSet()


def any_busy(for_seconds: float = 0) -> bool:
    before = time.monotonic() - for_seconds
    starts = (each._busy_since for each in _WORKERS if each._owner.is_running)
    return any(start is not None and start <= before for start in starts)


def explain(error: BaseException) -> str:
    if isinstance(error, DnntoolError):
        return str(error)
    return f"Internal error, please report it: {type(error).__name__}: {error}"


class BackgroundWorker:
    """Runs one request at a time in a thread, and delivers only the result of the newest.

    Textual's own thread workers are not used, because quitting waits for them to end.
    """

    def __init__(self, owner: Widget | App[None], failed: OnFailure | None = None) -> None:
        self._owner = owner
        self._failed = failed or partial(owner.notify, severity="error", markup=False)
        self._waiting: tuple[Callable[[], Any], Callable[[Any], object]] | None = None
        self._busy_since: float | None = None
        _WORKERS.add(self)

    def run(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """Calls `work` in a thread, and then `done` with its result in the UI's thread."""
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
