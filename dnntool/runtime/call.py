"""A primitive bound to a stream and arguments. It is also what a kernel receives."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import wait
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

from numpy.typing import ArrayLike

from dnntool.runtime.arrays import Array
from dnntool.runtime.errors import InvalidArguments, raised_at
from dnntool.runtime.memory import Memory
from dnntool.runtime.observers import hooks
from dnntool.runtime.scratchpad import Regions
from dnntool.runtime.validation import validate

if TYPE_CHECKING:
    from dnntool.runtime.instrument.recording import Signature
    from dnntool.runtime.primitive import Primitive
    from dnntool.runtime.stream import Stream

T = TypeVar("T")
R = TypeVar("R")


class Call:
    """Made by `Primitive.bind`. Calling it executes."""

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
            self.args, self.problem = validate(
                primitive, stream, arguments, nested=regions is not None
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
        """A region that `setup` booked. Its contents are undefined, and last for this call."""
        regions = self._all_regions()
        if name not in regions:
            raise InvalidArguments(f"{self.impl.name} booked no scratchpad region {name!r}")
        return regions[name]

    def run(self, nested: str, /, **arguments: Memory | Array) -> None:
        """Execute a primitive that `setup` nested."""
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
        """`work(call, item)` for each item, on the stream's thread pool if it has one."""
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
