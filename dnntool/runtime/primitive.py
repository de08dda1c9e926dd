"""A built implementation with its own resources and scratchpad."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dnntool.model import Argument, Problem
from dnntool.runtime.arrays import Array
from dnntool.runtime.call import Call
from dnntool.runtime.errors import InvalidArguments
from dnntool.runtime.implementation import Implementation
from dnntool.runtime.memory import Memory
from dnntool.runtime.scratchpad import Regions, SharedScratchpad
from dnntool.runtime.stream import Stream

if TYPE_CHECKING:
    from dnntool.runtime.engine import Engine


class Primitive:
    """Made by `Engine.create`."""

    def __init__(
        self, engine: Engine, impl: Implementation, cache_state: str, *, is_nested: bool = False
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
        """With every layout resolved."""
        return self.impl.problem

    @property
    def arguments(self) -> dict[str, Argument]:
        return self.impl.arguments

    def allocate(self, argument: str) -> Memory:
        """New memory in the layout that this primitive wants."""
        if argument not in self.arguments:
            names = ", ".join(self.arguments)
            raise InvalidArguments(f"{self.name} has no argument {argument!r}, only {names}")
        desc = self.arguments[argument].desc
        return self.engine.memory(desc, name=argument, nbytes=self.impl.size_of(argument))

    def bind(self, stream: Stream | None = None, /, **arguments: Memory | Array) -> Call:
        """Validate once. Calling the result executes."""
        return Call(self, stream or self.engine.service_stream, arguments)

    def execute(self, stream: Stream | None = None, /, **arguments: Memory | Array) -> None:
        self.bind(stream, **arguments)()

    def cache_blob(self) -> bytes:
        """The compiled kernels, for `Engine.create(problem, blob=...)` in another process."""
        return self.engine.cache_blob(self.impl)
