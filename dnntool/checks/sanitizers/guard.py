"""Guard pages around every new buffer and scratchpad region, and read-only inputs."""

from __future__ import annotations

from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from dnntool.checks.findings import GapWritten, OutOfBounds
from dnntool.checks.sanitizers.instrument import (
    Instrument,
    inputs_of,
    outputs_of,
    overlap,
    regions_of,
)
from dnntool.errors import DnntoolError
from dnntool.execute import journal, libc
from dnntool.execute.pages import GuardedBuffer, Placement, Side
from dnntool.model import Finding, MemoryDesc, dtypes
from dnntool.runtime import Allocation, Call, Engine, Memory, OutOfMemory, arrays
from dnntool.runtime.arrays import Array

_GAP_CANARY = 0xA5


class GuardPages(Instrument):
    """Puts guard pages around each buffer and scratchpad region allocated inside `with`.

    Touching a guard is a segmentation fault, which `check` survives by using a worker process.
    Inputs that cannot be protected, the user's arrays and device memory, are compared instead.
    """

    def __init__(self, side: Side = "after", *, halt: bool = True) -> None:
        libc.require_linux()
        super().__init__(halt=halt)
        self.side = side
        self.unguarded: set[str] = set()  # names of the arguments that had no guards
        self._buffers: WeakValueDictionary[int, GuardedBuffer] = WeakValueDictionary()
        self._running: dict[Call, _Watch] = {}

    def __enter__(self) -> Self:
        if Engine.allocator is not None:
            raise DnntoolError("GuardPages must be entered first, as in GuardPages(), Poison()")
        return super().__enter__()

    def allocate(self, request: Allocation) -> Array:
        shift = _element_size(request) if self.side == "unaligned" else 0
        try:
            buffer = GuardedBuffer(request.nbytes, request.alignment, self.side, shift)
        except (OSError, OverflowError, ValueError) as error:
            raise OutOfMemory(f"cannot guard {request.nbytes:,} bytes: {error}") from None
        self._buffers[buffer.address] = buffer
        journal.tell(_place(buffer, request.name or "memory", request.is_scratchpad))
        data = np.asarray(buffer)
        if _has_gaps(request.desc):
            data[_gaps(request.desc)] = _GAP_CANARY
        return data

    def before_execute(self, call: Call) -> None:
        watch = self._running[call] = _Watch()
        regions, outputs = regions_of(call), outputs_of(call)
        constant = {
            name: memory
            for name, memory in inputs_of(call).items()
            if not any(overlap(memory, output) for output in outputs.values())
        }
        for group in regions, call.args:
            for name, memory in group.items():
                is_constant = group is call.args and name in constant
                if buffer := self._buffer_of(memory):
                    watch.guarded.append((buffer, _place(buffer, name, group is regions)))
                    if is_constant:
                        buffer.protect(libc.READ_ONLY)
                elif name != "scratchpad":
                    self.unguarded.add(name)
                    if is_constant:
                        watch.copies.append((name, memory, memory.raw.copy()))
        for name, memory in outputs.items():
            if _has_gaps(memory.desc):
                gaps = _gaps(memory.desc)
                watch.gaps.append((name, memory, gaps, memory.raw[gaps]))
        journal.tell(journal.Subject.of(call.problem, call.impl, *watch.placements))

    def after_execute(self, call: Call, error: BaseException | None) -> None:
        watch = self._running.pop(call, _Watch())
        call.stream.wait()
        for buffer, _ in watch.guarded:
            buffer.protect(libc.READ_WRITE)
        if error is None:
            self.report(*watch.damage())

    def _buffer_of(self, memory: Memory) -> GuardedBuffer | None:
        buffer = self._buffers.get(memory.address) if memory.engine.is_host else None
        return buffer if buffer and buffer.size == memory.nbytes else None


class _Watch:
    """The memory that one execute must leave unchanged."""

    def __init__(self) -> None:
        self.guarded: list[tuple[GuardedBuffer, Placement]] = []
        self.copies: list[tuple[str, Memory, Array]] = []
        self.gaps: list[tuple[str, Memory, Array, Array]] = []

    @property
    def placements(self) -> tuple[Placement, ...]:
        return tuple(placement for _, placement in self.guarded)

    def damage(self) -> list[Finding]:
        found: list[Finding] = []
        for buffer, placement in self.guarded:
            if (offset := buffer.stray_write()) is not None:
                found.append(OutOfBounds.at(placement, offset, "write", self.placements))
        for name, memory, before in self.copies:
            if (changed := np.flatnonzero(memory.raw != before)).size:
                place = Placement(name, "argument", 0, memory.nbytes, 0)
                found.append(OutOfBounds.at(place, int(changed[0]), "write", [place]))
        for name, memory, gaps, before in self.gaps:
            if (changed := gaps[memory.raw[gaps] != before]).size:
                found.append(GapWritten(name, memory.nbytes, int(changed[0])))
        return found


def _place(buffer: GuardedBuffer, name: str, is_region: bool) -> Placement:
    where = buffer.address, buffer.size, buffer.guard
    return Placement(name, "scratchpad" if is_region else "argument", *where)


def _element_size(request: Allocation) -> int:
    """Return the least alignment that a caller may give an argument, and 0 for a region."""
    if request.is_scratchpad:
        return 0
    is_opaque = request.name == "workspace" or request.desc.flags or not request.desc.has_layout
    return 4 if is_opaque else max(dtypes.bits(request.desc.dtype) // 8, 1)


def _has_gaps(desc: MemoryDesc) -> bool:
    return desc.has_layout and bool(desc.strides)


def _gaps(desc: MemoryDesc) -> Array:
    """Return the offsets of the bytes that belong to no element."""
    raw = np.full(desc.nbytes, 0xFF, np.uint8)
    arrays.encode(0, raw, desc)
    return np.flatnonzero(raw == 0xFF)
