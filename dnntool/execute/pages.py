"""A buffer between two wide ranges of inaccessible pages."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dnntool.execute import libc

# after, before: that end touches the guard, as nearly as the alignment allows.
# flush: the last byte touches it, whatever the alignment.
# unaligned: as before, but an argument starts one element after the guard.
Side = Literal["after", "before", "flush", "unaligned"]

# A kernel's first bad access can be hundreds of kilobytes away, so one page would be jumped over.
_MIN_GUARD = 64 << 20
# No stray value equals them all.
_CANARIES = {"after": 0xA5, "before": 0x5A, "flush": 0xC3, "unaligned": 0x3C}


@dataclass(frozen=True)
class Placement:
    """Where a buffer lies. The parent keeps these, to explain a worker's fault."""

    name: str
    kind: Literal["scratchpad", "argument"]
    address: int
    size: int
    guard: int

    def covers(self, address: int) -> bool:
        first_page = self.address - self.address % libc.PAGE
        end = libc.round_up(self.address + self.size)
        return first_page - self.guard <= address < end + self.guard


def _interface(address: int, size: int) -> dict[str, object]:
    return {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)}


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    return np.asarray(SimpleNamespace(__array_interface__=_interface(address, size)))


class GuardedBuffer:
    """Guarded memory. `numpy.asarray` gives its bytes, and it is freed with the last view.

    Protection comes in whole pages. What is left of them around the buffer, the slack, holds a
    canary that shows stray writes.
    """

    def __init__(self, size: int, alignment: int = 1, side: Side = "after", shift: int = 0) -> None:
        self.size, self._canary = size, _CANARIES[side]
        self.guard = libc.round_up(max(_MIN_GUARD, 2 * size))
        page = max(alignment, libc.PAGE)
        room = libc.round_up(size + shift, 1 if side == "flush" else alignment)
        span = libc.round_up(room, page)
        reserved = span + 2 * self.guard + page
        base = libc.reserve(reserved)
        weakref.finalize(self, libc.call, "munmap", base, reserved).atexit = False
        lead = shift if side in ("before", "unaligned") else span - room
        self.address = libc.round_up(base + self.guard, page) + lead
        self._first = self.address - self.address % libc.PAGE
        self._length = libc.round_up(self.address + size) - self._first
        self._protection = libc.NO_ACCESS
        self.protect(libc.READ_WRITE)
        for slack in self._slack():
            slack[:] = self._canary
        self.__array_interface__ = _interface(self.address, size)

    def protect(self, protection: int) -> None:
        if protection != self._protection:
            libc.call("mprotect", self._first, self._length, protection)
            self._protection = protection

    def stray_write(self) -> int | None:
        """Return the offset of the nearest overwritten canary byte, if there is one."""
        before, after = self._slack()
        if before.tobytes() + after.tobytes() == bytes([self._canary]) * (before.size + after.size):
            return None
        if (changed := np.flatnonzero(after != self._canary)).size:
            return self.size + int(changed[0])
        changed = np.flatnonzero(before != self._canary)
        return int(changed[-1]) - before.size if changed.size else None

    def _slack(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        pages = bytes_at(self._first, self._length)
        lead = self.address - self._first
        return pages[:lead], pages[lead + self.size :]
