"""Detects memory that grows with each call of a kernel."""

from __future__ import annotations

import ctypes
import gc
import sys
from array import array
from collections.abc import Callable
from functools import cache
from pathlib import Path
from time import monotonic

from dnntool.execute import libc

# A cache that fills up stops growing; a leak grows in every one of these runs of calls.
# glibc counts up to 7 free blocks of a size as in use, so a shorter run could hide a leak.
_WINDOWS = (16, 32, 64, 128, 256, 512, 1024)
_LEAST_WINDOWS, _PATIENCE_S = 3, 2.0
_LEAST_BYTES = 16  # a call; the smallest block of any allocator
_PYTHON_BLOCK = 16
# A library in a link namespace has its own libc, whose threads leave a little behind as they end.
# OpenMP ends threads whenever a team is smaller than the one before.
_BYTES_PER_ENDED_THREAD = 4096


class _Mallinfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_uint * 10),)


@cache
def _mallinfo() -> Callable[[], _Mallinfo]:
    function = getattr(ctypes.PyDLL(None), "mallinfo", None)
    if function is None:  # not glibc: only mappings and Python's objects are counted
        return _Mallinfo
    function.restype = _Mallinfo
    return function


def _in_use() -> tuple[int, ...]:
    """Return the bytes in use of each allocator. They overlap, so they are not to be added."""
    counts = _mallinfo()().counts
    mapped = int(Path("/proc/self/statm").read_bytes().split()[0]) * libc.PAGE
    objects = sys.getallocatedblocks() * _PYTHON_BLOCK
    return counts[4] + counts[7], mapped, objects


def _newest_task() -> int:
    """Return the last id given to a thread or process. Threads may come and go within a call."""
    return int(Path("/proc/loadavg").read_bytes().split()[-1])


def _ids_used(call: Callable[[], None]) -> int:
    """Make the call, and return how many threads and processes the machine started meanwhile."""
    newest = _newest_task()
    call()
    return abs(_newest_task() - newest)


@cache
def prepare() -> None:
    """Make garbage collections quick, by hiding the modules' objects from them for good.

    Call it before the first problem's buffers exist, or they may never be freed.
    """
    gc.collect()
    gc.freeze()


def _growth(call: Callable[[], None], calls: int, has_openmp_team: bool) -> int:
    """Return the bytes that each of some calls kept, apart from what ended threads left."""
    before = array("q", _in_use())  # holds no objects, which would count as growth
    # Other programs use up ids too, but only the kernel's own threads do so in every call.
    started = min(_ids_used(call) for _ in range(calls))
    gc.collect()
    heap, mapped, objects = (now - was for was, now in zip(before, _in_use(), strict=True))
    if has_openmp_team and started:
        # Each may also have reserved the addresses of a whole arena.
        heap, mapped = heap - started * calls * _BYTES_PER_ENDED_THREAD, 0
    return max(heap, mapped, objects) // calls


def bytes_per_call(call: Callable[[], None], *, has_openmp_team: bool) -> tuple[int, int]:
    """Return the bytes that each call keeps, or 0, and how many calls showed it."""
    call()
    gc.collect()  # older garbage, freed among the calls, would outweigh a leak
    deadline, calls, growth = monotonic() + _PATIENCE_S, 0, 0
    for number, window in enumerate(_WINDOWS):
        if number >= _LEAST_WINDOWS and (monotonic() > deadline or growth * calls > 1 << 28):
            break
        growth, calls = _growth(call, window, has_openmp_team), calls + window
        if growth < _LEAST_BYTES:
            return 0, 0
    return growth, calls
