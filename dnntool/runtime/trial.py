"""Running a problem from end to end on any engine, with inputs given as logical arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from dnntool.model import Problem, Shape
from dnntool.runtime.arrays import Array
from dnntool.runtime.engine import Engine
from dnntool.runtime.errors import InvalidArguments, OutOfMemory
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.memory import Memory
from dnntool.runtime.primitive import Implementation, Primitive

_WORKING_BYTES = 24  # per element: the inputs' logical copies, and the temporaries of a formula
_GIB = 1 << 30


class Trial:
    """A primitive with all its arguments filled in and bound."""

    def __init__(
        self,
        engine: Engine,
        what: Problem | Implementation | Primitive,
        inputs: Mapping[str, Array] | None = None,
        *,
        impl: str | type[Implementation] | None = None,
        seed: int = 0,
    ) -> None:
        """Make inputs if none are given. Runtime dimensions take their sizes from `inputs`."""
        self.primitive = what if isinstance(what, Primitive) else engine.create(what, impl=impl)
        self._engine = engine
        self.problem = _with_sizes(self.primitive.problem, inputs or {})
        self.inputs = make_inputs(self.problem, seed) if inputs is None else inputs
        self.memory = {name: self._argument(engine, name) for name in self.primitive.arguments}
        self.call = self.primitive.bind(**self.memory)

    def _argument(self, engine: Engine, name: str) -> Memory:
        argument, forward = self.primitive.arguments[name], self.primitive.impl.hint
        if name == "workspace" and argument.is_read and forward:
            memory = Trial(engine, forward, self.inputs).run().memory[name]
            if argument.is_written:  # each run starts from it again
                self.inputs = {**self.inputs, name: memory.read().copy()}
            return memory
        if argument.desc.has_runtime_dims:
            memory = engine.memory(self.problem[name], name=name)
        else:
            memory = self.primitive.allocate(name)
        if argument.is_read and name not in self.inputs:
            raise InvalidArguments(f"the inputs lack {name!r} ({argument.desc})")
        return memory.write(self.inputs[name]) if argument.is_read else memory

    def load(self, inputs: Mapping[str, Array]) -> Trial:
        """Write other inputs into the same memory."""
        self.inputs, engine = inputs, self._engine
        for name, argument in self.primitive.arguments.items():
            if name == "workspace" and argument.is_read:
                engine.upload(self.memory[name], self._argument(engine, name).raw)
            elif argument.is_read:
                self.memory[name].write(inputs[name])
        return self

    def run(self) -> Trial:
        """Execute and wait. A destination under a sum post-op starts from its input again."""
        for name, argument in self.primitive.arguments.items():
            if argument.role == "inout":
                self.memory[name].write(self.inputs[name])
        self.call()
        self.call.stream.wait()
        return self

    def outputs(self) -> dict[str, Array]:
        """Return the outputs as logical arrays in their own types. They may be views."""
        written = (name for name, arg in self.problem.arguments.items() if arg.is_written)
        return {name: self.memory[name].read() for name in written}

    def time_ms(self) -> float:
        """Time one execution as oneDNN's verbose mode does, between two waits on the stream."""
        call, wait = self.call, self.call.stream.wait
        wait()
        start = perf_counter()
        call()
        wait()
        return (perf_counter() - start) * 1e3


def _with_sizes(problem: Problem, inputs: Mapping[str, Array]) -> Problem:
    if not any(argument.desc.has_runtime_dims for argument in problem.arguments.values()):
        return problem
    sources = [name for name in ("src", "weights") if name in problem.arguments]
    if not sources or not all(name in inputs for name in sources):
        raise InvalidArguments(f"the sizes of {problem.shape} are known only at execution")
    return problem.but(shape=Shape.of_tensors(*(inputs[name].shape for name in sources)))


def memory_limit() -> int:
    """Return half of the machine's memory, or of its container's, in bytes."""
    sizes = []
    with suppress(AttributeError):  # Windows
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in "memory.max", "memory/memory.limit_in_bytes":
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(sizes, default=8 * _GIB) // 2


def require_memory(what: Problem | Implementation, limit: int | None = None) -> None:
    """Raise OutOfMemory if a trial may need more than `limit` bytes. Allocates nothing."""
    problem = what if isinstance(what, Problem) else what.problem
    needed = 0 if isinstance(what, Problem) else what.scratchpad.nbytes
    for argument in problem.arguments.values():
        if not argument.desc.has_runtime_dims:
            needed += argument.desc.nbytes + _WORKING_BYTES * argument.desc.elements
    limit = memory_limit() if limit is None else limit
    if needed > limit:
        raise OutOfMemory(f"too big for memory: needs {_size(needed)}, the limit is {_size(limit)}")


def _size(nbytes: int) -> str:
    return f"{nbytes / _GIB:,.1f} GiB" if nbytes >= _GIB else f"{nbytes / 2**20:.3g} MiB"
