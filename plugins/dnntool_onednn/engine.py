"""libdnnl's CPU engine as an engine of the runtime."""

from __future__ import annotations

import mmap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dnntool.model import MemoryDesc, Problem, build
from dnntool.runtime import (
    Allocation,
    Engine,
    EngineUnavailable,
    Implementation,
    InvalidArguments,
    Memory,
    OutOfMemory,
    Rejection,
)
from dnntool.runtime.arrays import Array
from dnntool.runtime.observers import hooks
from dnntool_onednn import descriptors, dispatch
from dnntool_onednn.capi import ffi
from dnntool_onednn.library import Library, LibraryEngine, LibraryError, load

if TYPE_CHECKING:
    from dnntool.checks.c_programs.demonstration import Demonstration
    from dnntool.checks.graph.model import Graph
    from dnntool_onednn.graph import Partition

_MAX_THREADS = 4096
_SPARE = (1 << 20, 1 << 28)  # least and most spare bytes; they use no memory until written
_M_PERTURB = -6  # an option of glibc's mallopt

ffi.cdef("int mallopt(int, int);")


class OnednnEngine(LibraryEngine):
    name = "onednn"
    option_names = ("lib", "threads")
    alignment = 64

    def __init__(self, index: int = 0, **options: Any) -> None:
        isa = options.pop("isa", None)
        self.library = _load(options.get("lib"), isa)
        # Record the file that was found, so that a worker process loads the same build.
        super().__init__(index, **{**options, "lib": str(self.library.path)}, isa=self.library.isa)
        self.version = ".".join(map(str, self.library.version))
        self.runtime_kind = self.library.runtime
        self._threads = self._checked(options.get("threads", self.library.max_threads))

    @classmethod
    def count(cls, **options: Any) -> int:
        _load(options.get("lib"), options.get("isa"))
        return 1

    @property
    def isa(self) -> str:
        return self.library.isa

    @isa.setter
    def isa(self, isa: str) -> None:
        # The library fixes its instruction set on first use, so a change needs a fresh copy.
        if isa != self.library.isa:
            self.library = _load(self.library.path, isa)

    @property
    def device(self) -> str:
        return f"host CPU ({self.isa}), {self.library.path}"

    @property
    def threads(self) -> int:
        return self._threads

    @contextmanager
    def using_threads(self, count: int) -> Iterator[None]:
        """Set the thread count for new primitives. They keep it, as it sizes their scratchpad."""
        before, self._threads = self._threads, self._checked(count)
        try:
            yield
        finally:
            self._threads = before

    def _checked(self, threads: Any) -> int:
        if not (isinstance(threads, int) and 0 < threads <= _MAX_THREADS):
            raise InvalidArguments(f"threads must be from 1 to {_MAX_THREADS}, not {threads!r}")
        if threads != self.library.max_threads and self.runtime_kind != "OpenMP":
            raise InvalidArguments(f"the thread count of a {self.runtime_kind} build is fixed")
        return threads

    @property
    def identity(self) -> Hashable:
        return super().identity, self._threads

    @property
    def banner(self) -> str:
        return f"oneDNN v{self.version}"

    def candidates(
        self, problem: Problem, hint: Implementation | None
    ) -> Iterator[Implementation | Rejection]:
        yield from super().candidates(problem, hint)
        yield from dispatch.walk(self, problem, hint)

    def first_choice(self, problem: Problem) -> str | None:
        """Return the name of the library's own pick, at a fraction of the cost of a dispatch."""
        return dispatch.first_choice(self, problem)

    def partitions(self, graph: Graph) -> list[Partition]:
        """Return the library's own fusion of a graph, which `check` runs in place of single ops."""
        from dnntool_onednn.graph import partitions  # only graph checks pay for the import

        return partitions(self, graph)

    @contextmanager
    def filling_heap(self, byte: int) -> Iterator[None]:
        """Fill what the library allocates, such as a partition's temporary buffers."""
        mallopt = ffi.dlopen(None).mallopt  # the library allocates from the process's heap
        mallopt(_M_PERTURB, 0x100 | byte ^ 0xFF)
        try:
            yield
        finally:
            mallopt(_M_PERTURB, 0)

    def c_program(self, shown: Demonstration) -> dict[str, bytes]:
        """Return the files of a C program that shows a finding, by their names."""
        from dnntool_onednn.c_program import c_program

        return c_program(self.library, shown)

    def size_of(self, desc: MemoryDesc) -> int:
        size = super().size_of(desc)
        # Int8 weights are followed by compensation, and rows that the library pads count in full.
        if desc.flags or (desc.strides and desc.was_any):
            return descriptors.size_of(self.library, desc)
        return size

    def allocate(self, nbytes: int, alignment: int) -> Any:
        """Allocate with unused pages at the end, so that libdnnl's overruns miss our heap."""
        if nbytes < mmap.PAGESIZE or alignment > mmap.PAGESIZE:
            return super().allocate(nbytes, alignment)
        spare = min(max(8 * nbytes, _SPARE[0]), _SPARE[1])
        try:
            pages = mmap.mmap(-1, nbytes + spare, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise OutOfMemory(f"cannot allocate {nbytes:,} bytes on the host") from None
        return np.frombuffer(pages, np.uint8, nbytes)

    def allocate_memory(self, request: Allocation) -> Memory:
        return _with_compensation(super().allocate_memory(request))

    def wrap(self, array: Array, desc: MemoryDesc | None = None, *, name: str = "") -> Memory:
        return _with_compensation(super().wrap(array, desc, name=name))


class CompensatedMemory(Memory):
    """Int8 weights with sums after them, which the library's reorder computes."""

    engine: Engine

    def write(self, values: ArrayLike) -> Memory:
        plain = MemoryDesc.plain(self.desc.dims, self.desc.dtype)
        staged = self.engine.wrap(np.empty(plain.nbytes, np.uint8), plain).write(values)
        self.engine.create(build.reorder(plain, self.desc)).execute(src=staged, dst=self)
        for hook in hooks.written:
            hook(self)
        return self


def _with_compensation(memory: Memory) -> Memory:
    if memory.desc.flags:
        memory.__class__ = CompensatedMemory  # observers already know this object
    return memory


def _load(path: Any, isa: str | None) -> Library:
    try:
        return load(path, isa)
    except LibraryError as error:
        raise EngineUnavailable(str(error)) from None
