"""Implementations, primitives, calls and streams, which all refer to one another."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, wait
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property
from time import perf_counter
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from dnntool.model import Argument, Problem
from dnntool.runtime.arrays import Array
from dnntool.runtime.errors import (
    InvalidArguments,
    Rejection,
    Unimplemented,
    raised_at,
    source_location,
)
from dnntool.runtime.memory import Device, Memory
from dnntool.runtime.observers import hooks
from dnntool.runtime.primitive.descriptor import Descriptor, Refusal, Signature
from dnntool.runtime.primitive.scratchpad import Regions, SharedScratchpad
from dnntool.runtime.primitive.validation import validate

T = TypeVar("T")
R = TypeVar("R")
Skip = Callable[["Implementation"], str | None]

_nesting: ContextVar[tuple[tuple[type, Problem], ...]] = ContextVar("nesting", default=())


class Implementation(Descriptor):
    """One way to compute a kind of primitive. An accepted instance is a primitive descriptor.

    Instances are cached and shared between threads, so `execute` must not change them.
    """

    engine: BaseEngine

    def __init__(self, engine: BaseEngine, problem: Problem, hint: Implementation | None = None):
        super().__init__(engine, problem)
        self.hint = hint  # the forward pass of a backward problem
        self.nested: dict[str, Implementation] = {}
        self.cache_key: object = object()  # dispatch replaces it

    # What authors override.

    def setup(self) -> None:
        """Refuses the problem, or chooses layouts and books scratchpad. It should be cheap."""

    def build(self) -> None:
        """Does expensive preparation, such as compiling. It runs once, on a cache miss."""

    def create_resource(self, engine: BaseEngine) -> Any:
        """Returns the state of one primitive on one engine, which becomes `call.resource`."""

    def prepare(self, call: Call) -> Any:
        """Runs once when arguments are bound; the result becomes `call.prepared`."""

    def execute(self, call: Call) -> None:
        raise Unimplemented(f"{type(self).__name__} does not define execute(self, call)")

    # What `setup` and dispatch call.

    def nest(self, name: str, problem: Problem, skip: Skip | None = None) -> Implementation:
        """Dispatches an inner primitive and books its scratchpad. `skip` is as in `dispatch`."""
        outer, mine = _nesting.get(), (type(self), problem)
        self.require(mine not in outer, "skipping: it would nest itself")
        token = _nesting.set((*outer, mine))
        try:
            inner = self.engine.dispatch(problem, skip=skip)
        except Unimplemented:
            self.reject(f"failed to create nested primitive {problem.kind}")
        finally:
            _nesting.reset(token)
        if self.handles(problem.kind):  # otherwise the inner one could get this one's cache key
            inner.cache_key = inner.cache_key, type(inner), *(cls for cls, _ in (*outer, mine))
        self.nested[name] = inner
        self.scratchpad.nest(name, inner.scratchpad)
        return inner

    def accept(self) -> None:
        """Checks the limits and runs `setup`. It raises Refusal or leaves no layout as `any`."""
        if not self.name or "," in self.name or not self.name.isprintable():
            raise InvalidArguments(f"{type(self).__name__} needs a printable `name` with no comma")
        if reason := next(self._outside_limits(), None):
            raise Refusal(reason, source_location(type(self).execute.__code__))
        self.setup()
        self.choose_defaults()


class Primitive:
    """A built implementation with its own resources and scratchpad, from `Engine.create`."""

    def __init__(
        self, engine: BaseEngine, impl: Implementation, cache_state: str, *, is_nested: bool = False
    ) -> None:
        self.engine = engine
        self.impl = impl
        self.cache_state = cache_state
        self.resource = impl.create_resource(engine)
        self.nested = {
            name: Primitive(engine, inner, cache_state, is_nested=True)
            for name, inner in impl.nested.items()
        }
        self.regions: Regions = {}  # by path, if the scratchpad is private
        self.shared = SharedScratchpad()
        guarded = engine.allocator is not None and engine.is_host
        in_library = impl.problem.attrs.scratchpad != "user"
        if not is_nested and (guarded or (in_library and not engine.share_scratchpad)):
            self.regions = impl.scratchpad.allocate(engine)

    def __repr__(self) -> str:
        return f"<Primitive {self.problem.info(self.engine.label, self.name)}>"

    @property
    def name(self) -> str:
        return self.impl.name

    @property
    def problem(self) -> Problem:
        """The problem, with every `any` layout resolved."""
        return self.impl.problem

    @property
    def arguments(self) -> dict[str, Argument]:
        return self.impl.arguments

    def allocate(self, argument: str) -> Memory:
        """Returns new memory for an argument, in the layout that this primitive wants."""
        if argument not in self.arguments:
            names = ", ".join(self.arguments)
            raise InvalidArguments(f"{self.name} has no argument {argument!r}, only {names}")
        desc = self.arguments[argument].desc
        return self.engine.memory(desc, name=argument, nbytes=self.impl.size_of(argument))

    def bind(self, stream: Stream | None = None, /, **arguments: Memory | Array) -> Call:
        """Validates the arguments once, and returns a Call that executes each time it is called."""
        return Call(self, stream or self.engine.service_stream, arguments)

    def execute(self, stream: Stream | None = None, /, **arguments: Memory | Array) -> None:
        self.bind(stream, **arguments)()

    def cache_blob(self) -> bytes:
        """Returns the compiled kernels, for `Engine.create(blob=...)` in another process."""
        return self.engine.cache_blob(self.impl)


class Call:
    """A primitive bound to a stream and arguments. Calling it passes it to the kernel."""

    def __init__(
        self,
        primitive: Primitive,
        stream: Stream,
        arguments: Mapping[str, object],
        regions: Regions | None = None,  # given to nested calls only
    ) -> None:
        self.primitive, self.impl, self.stream = primitive, primitive.impl, stream
        self.resource = primitive.resource
        try:
            _check_stream(stream, primitive.engine, arguments)
            has_scratchpad = regions is not None or bool(primitive.regions)
            self.args, self.problem = validate(
                primitive.engine, self.impl, arguments, has_scratchpad=has_scratchpad
            )
        except InvalidArguments as error:
            for hook in hooks.invalid:
                hook(primitive.engine, primitive.problem, str(error), raised_at(error))
            raise InvalidArguments(f"{primitive.problem.kind} {primitive.name}: {error}") from None
        if regions is None and primitive.regions:
            regions = primitive.regions
        elif regions is None and "scratchpad" in self.args:
            regions = self.impl.scratchpad.carve(self.args["scratchpad"])
        self._regions = regions
        self._execute = self.impl.execute
        self.signature = self._signature()
        self.prepared = self.impl.prepare(self)

    def __call__(self) -> None:
        stream = self.stream
        try:
            if hooks.around_execute or stream.before_execute or stream.after_execute:
                self._execute_between_hooks()
            elif not hooks.executed:
                self._execute(self)
            elif (keep := hooks.only_recorder) and not stream.is_asynchronous:
                start = perf_counter()
                self._execute(self)
                keep(("exec", self.signature, start, perf_counter()))
            else:
                self._execute_timed()
        except Exception as error:
            for hook in hooks.failed:
                hook(self, error)
            raise

    def _execute_timed(self) -> None:
        stream = self.stream
        if stream.is_asynchronous:
            stream.wait()
        start = perf_counter()
        self._execute(self)
        if stream.is_asynchronous:
            stream.wait()
        end = perf_counter()
        for hook in hooks.executed:
            hook(self, start, end)

    def _execute_between_hooks(self) -> None:
        before, after, error = hooks.before_execute, hooks.after_execute, None
        try:
            for hook in (*before, *self.stream.before_execute):
                hook(self)
            if hooks.executed:
                self._execute_timed()
            else:
                self._execute(self)
        except BaseException as raised:
            error = raised
            raise
        finally:
            for hook in self.stream.after_execute:
                hook(self)
            for hook in after:
                hook(self, error)
            del error  # it would keep this frame, and so the buffers, alive

    def _signature(self) -> Signature:
        engine, label, name, problem = self.impl.signature
        ends = [self[n].engine.kind for n in ("src", "dst")] if self.impl.host_arguments else []
        if len(set(ends)) > 1:
            return engine, "2".join(ends), name, self.problem
        return (
            self.impl.signature if self.problem is problem else (engine, label, name, self.problem)
        )

    # What a kernel uses.

    def __getitem__(self, argument: str) -> Memory:
        try:
            return self.args[argument]
        except KeyError:
            names = ", ".join(self.args)
            raise InvalidArguments(f"there is no argument {argument!r}, only {names}") from None

    def __contains__(self, argument: str) -> bool:
        return argument in self.args

    def read(self, argument: str) -> Array:
        return self[argument].read()

    def write(self, argument: str, values: ArrayLike) -> None:
        self[argument].write(values)

    def scratch(self, name: str) -> Memory:
        """Returns a region that `setup` booked. It starts undefined, and lasts for this call."""
        regions = self._all_regions()
        if name not in regions:
            raise InvalidArguments(f"{self.impl.name} booked no scratchpad region {name!r}")
        return regions[name]

    def run(self, nested: str, /, **arguments: Memory | Array) -> None:
        """Executes a primitive that `setup` nested."""
        if nested not in self.primitive.nested:
            raise InvalidArguments(f"{self.impl.name} nested no primitive {nested!r}")
        prefix = f"{nested}/"
        regions = {
            path.removeprefix(prefix): memory
            for path, memory in self._all_regions().items()
            if path.startswith(prefix)
        }
        inner = Call(self.primitive.nested[nested], self.stream, arguments, regions)
        inner._execute(inner)

    def parallel(self, work: Callable[[Call, T], R], items: Iterable[T]) -> list[R]:
        """Returns `work(call, item)` for each item, using the stream's thread pool if any."""
        if self.stream.pool is None:
            return [work(self, item) for item in items]
        pinned = copy.copy(self)  # workers must see this thread's scratchpad, not their own
        pinned._regions = self._all_regions()
        futures = [self.stream.pool.submit(pinned._work, work, item) for item in items]
        wait(futures)
        return [future.result() for future in futures]

    def _work(self, work: Callable[[Call, T], R], item: T) -> R:
        before, after = hooks.before_worker, hooks.after_worker
        try:
            for hook in before:
                hook(self)
            return work(self, item)
        finally:
            for hook in after:
                hook(self)

    def _all_regions(self) -> Regions:
        if self._regions is not None:
            return self._regions
        return self.primitive.shared.regions(self.impl.scratchpad, self.primitive.engine)


class Stream:
    """Runs primitives in the order given. On the host each is done when execute returns."""

    is_asynchronous = False

    def __init__(self, engine: BaseEngine, pool: Executor | None = None) -> None:
        self.engine = engine
        self.pool = pool  # the user's threads, for `Call.parallel`
        self.before_execute: list[Callable[[Call], object]] = []
        self.after_execute: list[Callable[[Call], object]] = []  # called after errors too

    def wait(self) -> None:
        """Returns when everything submitted has finished."""


class BaseEngine(Device):
    """What implementations and primitives use of an engine. `Engine` completes it."""

    @property
    def identity(self) -> Hashable:
        raise NotImplementedError

    def candidates(
        self, problem: Problem, hint: Implementation | None
    ) -> Iterator[Implementation | Rejection]:
        raise NotImplementedError

    def dispatch(self, problem: Problem, *, skip: Skip | None = None) -> Implementation:
        raise NotImplementedError

    def cache_blob(self, impl: Implementation) -> bytes:
        raise Unimplemented(f"cache blobs are unimplemented on the {self.name} engine")

    def loading_blob(self, impl: Implementation, blob: bytes) -> AbstractContextManager[object]:
        """Verifies the blob, and returns a context in which this thread's builds load from it."""
        raise Unimplemented(f"cache blobs are unimplemented on the {self.name} engine")

    @property
    def is_loading_blob(self) -> bool:
        return False

    def stream(self, pool: Executor | None = None) -> Stream:
        return Stream(self, pool)

    @cached_property
    def service_stream(self) -> Stream:
        """The stream for the engine's own work, and for calls that name no stream."""
        return self.stream()


def _check_stream(stream: Stream, engine: Device, given: Mapping[str, object]) -> None:
    if not hasattr(stream, "wait") or "stream" in given:
        raise InvalidArguments(
            "pass a stream first and the arguments by name, as in execute(stream, src=..., dst=...)"
        )
    if not engine.same_device(stream.engine):
        raise InvalidArguments(f"stream is on {stream.engine!r}, but the primitive on {engine!r}")
