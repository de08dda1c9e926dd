"""Buffers with their descriptors, and the devices that hold them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import threadpoolctl
from numpy.typing import ArrayLike

from dnntool.model import MemoryDesc
from dnntool.runtime import arrays
from dnntool.runtime.arrays import Array
from dnntool.runtime.errors import InvalidArguments, OutOfMemory
from dnntool.runtime.isa import host_isa, includes
from dnntool.runtime.observers import hooks


@dataclass(frozen=True)
class Allocation:
    """A request for a buffer, as `Engine.allocator` receives it."""

    name: str  # of the argument, or the region's path such as `inner/columns`
    nbytes: int
    alignment: int
    desc: MemoryDesc
    is_scratchpad: bool = False


class Memory:
    """A buffer and its descriptor, from `Engine.memory`, `Engine.wrap` or `Primitive.allocate`."""

    def __init__(
        self, engine: Device, desc: MemoryDesc, buffer: Any, nbytes: int, name: str = ""
    ) -> None:
        self.engine = engine
        self.desc = desc
        self.buffer = buffer  # on the host a flat uint8 array, otherwise the device's handle
        self.nbytes = nbytes  # may exceed desc.nbytes: compensation, opaque formats
        self.name = name

    def __repr__(self) -> str:
        return f"<Memory {self.name + ' ' if self.name else ''}{self.desc} on {self.engine.name}>"

    @property
    def raw(self) -> Array:
        """The buffer's bytes: the buffer itself on the host, and a copy on a device."""
        return self.engine.download(self)

    @cached_property
    def address(self) -> int:
        """The address of a host buffer, to pass to a C kernel."""
        self._require_host("an address")
        return int(self.buffer.ctypes.data)

    @property
    def is_viewable(self) -> bool:
        return self.engine.is_host and self.desc.has_layout and arrays.is_viewable(self.desc)

    @cached_property
    def array(self) -> Array:
        """The logical array as a view, for plain and strided layouts of 8 bits or more."""
        self._require_host("a view")
        if not arrays.is_viewable(self.desc):
            raise InvalidArguments(f"no numpy view can show {self.desc}; use read() and write()")
        return arrays.decode(self.buffer, self.desc)

    def read(self, *, padded: bool = False) -> Array:
        """Returns the logical array in its own type, for any layout, and as a view if possible."""
        if self.is_viewable:
            return self.array
        return arrays.decode(self.raw, self.desc, padded=padded)

    def write(self, values: ArrayLike) -> Memory:
        """Converts, broadcasts and stores `values`, and zeroes the padding."""
        array = np.asarray(values)
        dims = self.desc.dims
        if array.dtype.kind in "cOSU":
            raise InvalidArguments(f"{self!r} takes real numbers, not {array.dtype}")
        if array.shape != dims and not _broadcasts(array.shape, dims):
            raise InvalidArguments(f"values of shape {array.shape} do not fit {self!r}")
        if self.is_viewable:
            self.array[...] = arrays.convert(array, self.desc.dtype)
        else:
            keeps_nothing = not self.desc.strides and self.nbytes == self.desc.nbytes
            fresh = keeps_nothing and not self.engine.is_host  # saves a download
            raw = np.zeros(self.nbytes, np.uint8) if fresh else self.raw
            arrays.encode(array, raw, self.desc)
            self.engine.upload(self, raw)
        for hook in hooks.written:
            hook(self)
        return self

    def view(self, desc: MemoryDesc) -> Memory:
        """Returns the same bytes under another descriptor."""
        if desc.nbytes > self.nbytes:
            raise InvalidArguments(f"{desc} needs {desc.nbytes} bytes; {self!r} has {self.nbytes}")
        return Memory(self.engine, desc, self.buffer, self.nbytes, self.name)

    def _require_host(self, what: str) -> None:
        if not self.engine.is_host:
            raise InvalidArguments(f"{self!r} is on a device; only host memory has {what}")


class Device:
    """The part of an engine that describes the hardware and holds memory."""

    name = "host"
    kind = "cpu"
    runtime_kind = "sequential"
    version = ""

    is_host = True  # buffers are numpy arrays
    alignment = 1  # the minimum for a scratchpad region, in bytes
    share_scratchpad = True  # between the primitives of a thread; otherwise each has its own
    allocator: Callable[[Allocation], Array] | None = None  # replaces `allocate` on the host

    def __init__(self, index: int, isa: str | None) -> None:
        self.index = index
        self.isa = isa or host_isa()

    def __repr__(self) -> str:
        return f"<Engine {self.name}:{self.index} ({self.kind})>"

    @property
    def device_id(self) -> Hashable:
        return self.index

    @property
    def device(self) -> str:
        """A description of the hardware, for display."""
        return f"host CPU ({self.isa})"

    @property
    def threads(self) -> int:
        return max((pool["num_threads"] for pool in threadpoolctl.threadpool_info()), default=1)

    def using_threads(self, count: int) -> AbstractContextManager[object]:
        """Primitives created and executed inside the context use this many threads."""
        return threadpoolctl.threadpool_limits(count)

    @property
    def banner(self) -> str:
        """The library's name and version, for the first line of a verbose header."""
        return f"dnntool {self.name} engine {self.version}".strip()

    @property
    def label(self) -> str:
        """The engine field of a verbose line."""
        return f"{self.kind}:{self.index}" if self.index else self.kind

    def same_device(self, other: Device) -> bool:
        return other is self or (self.name, self.device_id) == (other.name, other.device_id)

    def has_isa(self, wanted: str) -> bool:
        return includes(self.isa, wanted)

    # Memory.

    def size_of(self, desc: MemoryDesc) -> int:
        if desc.is_any or desc.has_runtime_dims or min(desc.dims, default=0) < 0:
            raise InvalidArguments(f"memory needs definite dimensions and layout, not {desc}")
        if not (desc.has_layout or desc.format_kind):
            raise InvalidArguments(f"the layout of {desc} is for another number of dimensions")
        return desc.nbytes

    def memory(self, desc: MemoryDesc, *, name: str = "", nbytes: int | None = None) -> Memory:
        size = self.size_of(desc) if nbytes is None else nbytes
        return self.allocate_memory(Allocation(name, size, 64, desc))

    def wrap(self, array: Array, desc: MemoryDesc | None = None, *, name: str = "") -> Memory:
        """Returns Memory that shares the array's bytes, laid out as the array or as `desc`."""
        if not self.is_host:
            raise InvalidArguments(
                f"{self!r} cannot use host arrays; use memory(desc).write(array)"
            )
        if desc is None:
            desc = arrays.describe(array)
        else:
            arrays.require_fit(array, desc)
        raw = arrays.bytes_under(array)
        if raw.size < self.size_of(desc):
            raise InvalidArguments(f"{desc} needs {self.size_of(desc)} bytes, not {raw.size}")
        return Memory(self, desc, raw, raw.size, name)

    def allocate_memory(self, request: Allocation) -> Memory:
        if self.allocator and self.is_host:
            buffer = self.allocator(request)
        else:
            buffer = self.allocate(request.nbytes, request.alignment)
        memory = Memory(self, request.desc, buffer, request.nbytes, request.name)
        for hook in hooks.allocated:
            hook(memory, request)
        return memory

    # An engine whose memory is not on the host overrides these four.

    def allocate(self, nbytes: int, alignment: int) -> Any:
        try:
            spare = np.zeros(nbytes + alignment, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemory(f"cannot allocate {nbytes:,} bytes on the host") from None
        return self.slice(spare, -spare.ctypes.data % alignment, nbytes)

    def slice(self, buffer: Any, offset: int, nbytes: int) -> Any:
        return buffer[offset : offset + nbytes]

    def download(self, memory: Memory) -> Array:
        return memory.buffer

    def upload(self, memory: Memory, raw: Array) -> None:
        if raw is not memory.buffer:
            memory.buffer[:] = raw


def _broadcasts(shape: tuple[int, ...], dims: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(dims), strict=False)
    return len(shape) <= len(dims) and all(have in (1, want) for have, want in pairs)
