"""Run a function on a painted stack and measure how deep it went."""

from __future__ import annotations

import contextvars
import ctypes
import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from dnntool.errors import DnntoolError
from dnntool.execute import faults, libc
from dnntool.execute.pages import bytes_at

T = TypeVar("T")

DEFAULT_SIZE = 8 << 20
# oneDNN's 5 pages are too few: numpy takes up to 66 KB, and libdnnl's own gemm over 200 KB.
DEFAULT_SOFT_LIMIT = 256 << 10
_MAX_SIZE = 1 << 30
_GUARD = 4 << 30  # one `alloca` can jump far
_PAINT = 0xA5

_Visit = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
_Start = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class StackLimits:
    """How much stack a kernel may use, in bytes."""

    soft: int = DEFAULT_SOFT_LIMIT
    hard: int = DEFAULT_SIZE

    @classmethod
    def from_environment(cls) -> StackLimits:
        size = _setting("STACK_SIZE", DEFAULT_SIZE)
        if size % libc.PAGE or not 0 < size <= _MAX_SIZE:
            raise DnntoolError(
                f"ONEDNN_SC_STACK_SIZE is {size}; it must be a multiple of the page size "
                f"({libc.PAGE} bytes), up to 1 GiB"
            )
        hard = min(_setting("HARD_STACK_LIMIT", size // libc.PAGE) * libc.PAGE, size)
        soft = _setting("SOFT_STACK_LIMIT", DEFAULT_SOFT_LIMIT // libc.PAGE) * libc.PAGE
        return cls(min(soft, hard) if _setting("TRACE", 1) else hard, hard)


def _setting(name: str, default: int) -> int:
    for variable in f"ONEDNN_SC_{name}", f"DNNL_SC_{name}":
        if text := os.environ.get(variable, "").strip():
            if not (text.isascii() and text.isdigit() and len(text) < 19):
                raise DnntoolError(f"{variable} must be a whole number, not {text[:40]!r}")
            return int(text)
    return default


def _stack_address() -> int:
    """Return an address on this stack: `dl_iterate_phdr` passes its callback a local's."""
    found: list[int] = []

    def note(address: int, _size: int, _data: int) -> int:
        found.append(address)
        return 1

    libc.call("dl_iterate_phdr", _Visit(note), None)
    return found[0]


class PaintedStack:
    """A thread with a painted stack. It never ends, so that OpenMP keeps one team for it.

    Threads that a function starts have stacks of their own, which are not measured.
    """

    def __init__(self, size: int = DEFAULT_SIZE) -> None:
        base = libc.reserve(_GUARD + size)
        self.guard = range(base, base + _GUARD)
        self._bottom = self.guard.stop
        libc.call("mprotect", self._bottom, size, libc.READ_WRITE)
        ctypes.memset(self._bottom, _PAINT, size)
        self._bytes = bytes_at(self._bottom, size)
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._signal_stack = faults.new_signal_stack()
        self._entry = _Start(self._serve)
        attributes, thread = (ctypes.c_long * 16)(), ctypes.c_ulong()
        libc.call("pthread_attr_init", attributes)
        libc.call("pthread_attr_setstack", attributes, self._bottom, size)
        libc.call("pthread_create", ctypes.byref(thread), attributes, self._entry, None)
        libc.call("pthread_attr_destroy", attributes)
        # Offsets from the bottom: the deepest of the thread's own frames, the last function's
        # high-water mark, and where a function's frames begin.
        self._baseline = self._mark = self._origin = size
        self._origin = self.run(_stack_address)[0] - self._bottom
        self._baseline = self._mark

    def run(self, function: Callable[[], T]) -> tuple[T, int]:
        """Call a function on the thread, and return its result and the bytes of stack used."""
        future: Future[T] = Future()
        self._jobs.put((partial(contextvars.copy_context().run, function), future))
        future.exception()  # waits
        untouched = self._bytes.view(np.uint64) == np.uint64(_PAINT * 0x0101_0101_0101_0101)
        self._mark = 8 * int(np.argmin(untouched))
        return future.result(), max(self._origin - self._mark, 0)

    def _serve(self, _: Any) -> None:
        libc.call("sigaltstack", self._signal_stack, None)
        while True:
            self._run_next(*self._jobs.get())

    def _run_next(self, function: Callable[[], Any], future: Future[Any]) -> None:
        # The baseline includes this call, so it paints over no live frame.
        ctypes.memset(self._bottom + self._mark, _PAINT, max(self._baseline - self._mark, 0))
        try:
            future.set_result(function())
        except BaseException as error:  # raised again on the caller's thread
            future.set_exception(error)
