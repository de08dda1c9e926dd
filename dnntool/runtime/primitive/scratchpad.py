"""Temporary memory: what implementations book, and where it lives during a call."""

from __future__ import annotations

import threading
import weakref
from typing import NamedTuple

from dnntool.model import MemoryDesc
from dnntool.runtime.errors import InvalidArguments
from dnntool.runtime.memory import Allocation, Device, Memory

Regions = dict[str, Memory]


class Region(NamedTuple):
    desc: MemoryDesc
    nbytes: int
    alignment: int


class Registry:
    """Holds the booked regions by path. Those of a nested primitive `inner` are `inner/NAME`."""

    def __init__(self) -> None:
        self.regions: dict[str, Region] = {}

    def book(self, name: str, size: MemoryDesc | int, alignment: int) -> None:
        if name in self.regions:
            raise InvalidArguments(f"scratchpad region {name!r} is booked twice")
        if alignment < 1 or alignment & alignment - 1:
            raise InvalidArguments(f"alignment {alignment} of {name!r} is not a power of two")
        if not isinstance(size, MemoryDesc) and size < 0:
            raise InvalidArguments(f"scratchpad region {name!r} cannot have {size} bytes")
        desc = size if isinstance(size, MemoryDesc) else MemoryDesc.plain((int(size),), "u8")
        self.regions[name] = Region(desc, desc.nbytes, alignment)

    def nest(self, name: str, inner: Registry) -> None:
        for path, region in inner.regions.items():
            self.book(f"{name}/{path}", region.desc, region.alignment)

    @property
    def nbytes(self) -> int:
        """The size of a buffer that holds every region, whatever the buffer's own alignment."""
        return sum(region.nbytes + region.alignment - 1 for region in self.regions.values())

    @property
    def desc(self) -> MemoryDesc:
        return MemoryDesc.plain((self.nbytes,), "u8")

    def carve(self, whole: Memory) -> Regions:
        engine = whole.engine
        base = whole.address if engine.is_host else 0
        carved, offset = {}, 0
        for path, (desc, nbytes, alignment) in self.regions.items():
            offset += -(base + offset) % alignment
            buffer = engine.slice(whole.buffer, offset, nbytes)
            carved[path] = Memory(engine, desc, buffer, nbytes, path)
            offset += nbytes
        return carved

    def allocate(self, engine: Device) -> Regions:
        """Allocates a separate buffer for each region."""
        return {
            path: engine.allocate_memory(Allocation(path, nbytes, alignment, desc, True))
            for path, (desc, nbytes, alignment) in self.regions.items()
        }


class _Arena:
    """One thread's buffer. It grows to the largest need, and is freed with its last primitive."""

    of_thread = threading.local()

    def __init__(self) -> None:
        self.memory: Memory | None = None
        self.carved: weakref.WeakKeyDictionary[Registry, Regions] = weakref.WeakKeyDictionary()

    @classmethod
    def current(cls) -> _Arena:
        arena = cls.of_thread.arena() if hasattr(cls.of_thread, "arena") else None
        if arena is None:
            arena = cls()
            cls.of_thread.arena = weakref.ref(arena)
        return arena

    def regions(self, registry: Registry, engine: Device) -> Regions:
        if registry not in self.carved:
            if self.memory is None or self.memory.nbytes < registry.nbytes:
                self.carved.clear()
                self.memory = None  # free it before taking more
                buffer = engine.allocate(registry.nbytes, 64)
                self.memory = Memory(engine, registry.desc, buffer, registry.nbytes)
            whole = Memory(engine, registry.desc, self.memory.buffer, self.memory.nbytes)
            self.carved[registry] = registry.carve(whole)
        return self.carved[registry]


class SharedScratchpad(threading.local):
    """Gives a primitive its regions in the buffer of the thread that executes it."""

    arena: _Arena | None = None

    def regions(self, registry: Registry, engine: Device) -> Regions:
        if self.arena is None:
            self.arena = _Arena.current()
        return self.arena.regions(registry, engine)
