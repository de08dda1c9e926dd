"""A buffer on an engine, with the descriptor that gives it meaning."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dnntool.model import MemoryDesc
from dnntool.runtime import arrays
from dnntool.runtime.arrays import Array
from dnntool.runtime.errors import InvalidArguments
from dnntool.runtime.observers import hooks

if TYPE_CHECKING:
    from dnntool.runtime.engine import Engine


@dataclass(frozen=True)
class Allocation:
    """What `Engine.allocator` is asked for."""

    name: str  # of the argument, or the region's path such as `inner/columns`
    nbytes: int
    alignment: int
    desc: MemoryDesc
    is_scratchpad: bool = False


class Memory:
    """Made by `Engine.memory`, `Engine.wrap` and `Primitive.allocate`."""

    def __init__(
        self, engine: Engine, desc: MemoryDesc, buffer: Any, nbytes: int, name: str = ""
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
        """The bytes: the buffer itself on the host, a copy from a device."""
        return self.engine.download(self)

    @property
    def address(self) -> int:
        """For C kernels."""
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
        """The logical array in its own type, for any layout. A view where one is possible."""
        if self.is_viewable:
            return self.array
        return arrays.decode(self.raw, self.desc, padded=padded)

    def write(self, values: ArrayLike) -> Memory:
        """Convert, broadcast and store `values`, and zero the padding."""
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
        """The same bytes under another descriptor."""
        if desc.nbytes > self.nbytes:
            raise InvalidArguments(f"{desc} needs {desc.nbytes} bytes; {self!r} has {self.nbytes}")
        return Memory(self.engine, desc, self.buffer, self.nbytes, self.name)

    def _require_host(self, what: str) -> None:
        if not self.engine.is_host:
            raise InvalidArguments(f"{self!r} is on a device; only host memory has {what}")


def _broadcasts(shape: tuple[int, ...], dims: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(dims), strict=False)
    return len(shape) <= len(dims) and all(have in (1, want) for have, want in pairs)
