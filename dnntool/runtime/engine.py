"""A device with its implementations. Plugins derive from Engine."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import threadpoolctl

from dnntool.model import MemoryDesc, Problem
from dnntool.runtime import arrays, dispatch, isa
from dnntool.runtime.arrays import Array
from dnntool.runtime.declaration import check_class
from dnntool.runtime.errors import InvalidArguments, OutOfMemory, Unimplemented
from dnntool.runtime.implementation import Implementation, Skip
from dnntool.runtime.instrument import itt, verbosity
from dnntool.runtime.memory import Allocation, Memory
from dnntool.runtime.observers import hooks
from dnntool.runtime.primitive import Primitive
from dnntool.runtime.stream import Stream

Class = TypeVar("Class", bound=type[Implementation])
Hint = Implementation | Primitive | None


@dataclass(frozen=True)
class EngineSpec:
    """Makes an equal engine, in any process. It pickles if the registered classes do."""

    factory: type[Engine]
    index: int
    options: tuple[tuple[str, Any], ...]
    isa: str
    registered: tuple[type[Implementation], ...]

    def create(self) -> Engine:
        engine = self.factory(self.index, **dict(self.options))
        engine.isa, engine.registered = self.isa, self.registered
        return engine


class Engine:
    """The class is also the factory: `count` says how many there are, and calling it makes one."""

    name = "host"
    kind = "cpu"
    runtime_kind = "sequential"
    version = ""
    option_names: tuple[str, ...] = ()  # besides `isa`
    implementations: Sequence[type[Implementation]] = ()  # of all kinds, best first

    is_host = True  # buffers are numpy arrays
    alignment = 1  # the least that a scratchpad region needs
    share_scratchpad = True  # between the primitives of a thread; otherwise each has its own
    allocator: Callable[[Allocation], Array] | None = None  # replaces `allocate` on the host

    def __init__(self, index: int = 0, **options: Any) -> None:
        itt.start()
        verbosity.start()
        self.index = index
        self.isa: str = options.pop("isa", None) or isa.host_isa()
        self.options = options
        self.registered: tuple[type[Implementation], ...] = ()

    @classmethod
    def count(cls, **options: Any) -> int:
        """Raises EngineUnavailable if a library is missing."""
        return 1

    def __repr__(self) -> str:
        return f"<Engine {self.name}:{self.index} ({self.kind})>"

    # Identity.

    @property
    def device_id(self) -> Hashable:
        return self.index

    @property
    def device(self) -> str:
        """For people."""
        return f"host CPU ({self.isa})"

    @property
    def threads(self) -> int:
        return max((pool["num_threads"] for pool in threadpoolctl.threadpool_info()), default=1)

    def using_threads(self, count: int) -> AbstractContextManager[object]:
        """Primitives created and executed inside the context use this many threads."""
        return threadpoolctl.threadpool_limits(count)

    @property
    def banner(self) -> str:
        """What computes the results: the first line of a verbose header."""
        return f"dnntool {self.name} engine {self.version}".strip()

    @property
    def label(self) -> str:
        """The engine field of a verbose line."""
        return f"{self.kind}:{self.index}" if self.index else self.kind

    @property
    def spec(self) -> EngineSpec:
        options = tuple(sorted(self.options.items()))
        return EngineSpec(type(self), self.index, options, self.isa, self.registered)

    @property
    def identity(self) -> Hashable:
        """Engines with equal identities share cached primitives."""
        return self.spec, self.device_id

    def same_device(self, other: Engine) -> bool:
        return other is self or (self.name, self.device_id) == (other.name, other.device_id)

    def has_isa(self, wanted: str) -> bool:
        return isa.includes(self.isa, wanted)

    # Implementations.

    def register(self, cls: Class) -> Class:
        """Put a class at the head of this engine's list. Works as a decorator."""
        if not (isinstance(cls, type) and issubclass(cls, Implementation) and cls.kind):
            raise InvalidArguments(f"{cls!r} must derive from Implementation and set `kind`")
        check_class(cls)
        self.registered = (cls, *(other for other in self.registered if other is not cls))
        return cls

    def implementation_list(self, problem: Problem) -> list[type[Implementation]]:
        """The classes that are tried for a problem, in order."""
        return [c for c in (*self.registered, *self.implementations) if c.handles(problem.kind)]

    def candidates(
        self, problem: Problem, hint: Implementation | None
    ) -> Iterator[dispatch.Outcome]:
        """Override this if a library makes the list. Users call `walk`."""
        return dispatch.try_each(self, self.implementation_list(problem), problem, hint)

    def walk(self, problem: Problem, *, hint: Hint = None) -> Iterator[dispatch.Outcome]:
        """Every candidate in order: an Implementation that accepts, or a Rejection."""
        return dispatch.walk(self, problem, _descriptor(hint))

    def offers(self, problem: Problem, *, hint: Hint = None) -> Iterator[Implementation]:
        return (o for o in self.walk(problem, hint=hint) if isinstance(o, Implementation))

    def dispatch(
        self,
        problem: Problem,
        *,
        hint: Hint = None,
        impl: str | type[Implementation] | None = None,
        skip: Skip | None = None,
    ) -> Implementation:
        """The first that accepts, or the one forced by `impl`. `skip` returns a reason to pass."""
        return dispatch.search(self, problem, _descriptor(hint), impl, skip)

    def create(
        self,
        problem: Problem | Implementation,
        *,
        hint: Hint = None,
        impl: str | type[Implementation] | None = None,
        blob: bytes | None = None,
    ) -> Primitive:
        """Dispatch, unless given the result of that, and build through the cache."""
        request = problem.request if isinstance(problem, Implementation) else problem
        before, after, error = hooks.before_create, hooks.after_create, None
        try:
            for hook in before:
                hook(self, request)
            return Primitive(self, *dispatch.create(self, problem, _descriptor(hint), impl, blob))
        except BaseException as raised:
            error = raised
            raise
        finally:
            for hook in after:
                hook(self, request, error)
            del error  # it would keep this frame alive

    # Cache blobs.

    def cache_blob(self, impl: Implementation) -> bytes:
        raise Unimplemented(f"cache blobs are unimplemented on the {self.name} engine")

    def loading_blob(self, impl: Implementation, blob: bytes) -> AbstractContextManager[object]:
        """Verify the blob. Inside the context, this thread's builds take their kernels from it."""
        raise Unimplemented(f"cache blobs are unimplemented on the {self.name} engine")

    @property
    def is_loading_blob(self) -> bool:
        return False

    # Streams.

    def stream(self, pool: Executor | None = None) -> Stream:
        return Stream(self, pool)

    @cached_property
    def service_stream(self) -> Stream:
        """For the engine's own work, and for calls that name no stream."""
        return self.stream()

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
        """Use the array's bytes without a copy, as its shape and strides or as `desc` say."""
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

    # A device overrides these four.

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


def _descriptor(hint: Hint) -> Implementation | None:
    return hint.impl if isinstance(hint, Primitive) else hint
