"""One entry of the library's implementation list, and how it is built and executed."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from dnntool.model import MemoryDesc, Problem, post_ops
from dnntool.model.impl import is_reference
from dnntool.runtime import Call, Implementation, Memory
from dnntool_onednn.arguments import SCRATCHPAD, UNUSED_IN_BACKWARD, number_of
from dnntool_onednn.capi import ffi
from dnntool_onednn.descriptors import from_native, to_native
from dnntool_onednn.library import Library, LibraryEngine, LibraryError

REGION = "libdnnl"  # the whole scratchpad: the library does not say how it divides it
_QUERY_NAME, _QUERY_ARGUMENT = 8, 255

_native_desc = lru_cache(maxsize=256)(to_native)  # a memory object takes a copy


class Offer(Implementation):
    def __init__(
        self,
        engine: LibraryEngine,
        problem: Problem,
        hint: Implementation | None,
        position: Any,
        forward: Any,
    ) -> None:
        super().__init__(engine, problem, hint)
        self.library, self.threads = engine.library, engine.threads
        self.descriptor = self.library.new(  # a copy, as dispatch advances `position`
            "dnnl_primitive_desc_clone", position, destroy="dnnl_primitive_desc_destroy"
        )
        self._forward = forward  # the descriptor points into it
        self.kind, self.name = problem.kind, self.name_of(self.library, position)
        self.is_reference = is_reference(problem.kind, self.name)
        self.problem = self._resolved(problem)
        if size := self._size(number_of(problem, "workspace")):
            self.workspace = MemoryDesc.plain((size,), "u8")
        if size := self._size(SCRATCHPAD):
            self.book(REGION, size)

    @staticmethod
    def name_of(library: Library, descriptor: Any) -> str:
        name = ffi.new("char **")
        library.call("dnnl_primitive_desc_query", descriptor, _QUERY_NAME, 0, name)
        return str(ffi.string(name[0]).decode())

    def build(self) -> None:
        self.library.enter(self.threads)
        with self.library.listening():
            self._primitive = self.library.new(
                "dnnl_primitive_create", self.descriptor, destroy="dnnl_primitive_destroy"
            )

    def prepare(self, call: Call) -> _Binding:
        self.library.enter(self.threads)
        binding = _Binding(self.library, len(call.args) + 4)
        for name, memory in call.args.items():
            if name == "workspace":
                number = number_of(self.problem, name)
                binding.add(number, self._native(number), memory.address)
            elif name != "scratchpad":
                desc = call.problem[name]
                if name.startswith(("scales_", "zero_points_")):  # the library wants vectors
                    desc = MemoryDesc.plain((math.prod(desc.dims),), desc.dtype)
                md = _native_desc(self.library, desc)
                binding.add(number_of(self.problem, name), md, memory.address)
        if not self.problem.is_forward:
            for name in UNUSED_IN_BACKWARD.get(self.problem.kind, set()) - call.args.keys():
                if size := self._size(number := number_of(self.problem, name)):
                    binding.spare.append(spare := np.zeros(size, np.uint8))
                    binding.add(number, self._native(number), spare.ctypes.data)
        if self.scratchpad.regions:
            binding.add(SCRATCHPAD, self._native(SCRATCHPAD), 0)
        return binding

    def execute(self, call: Call) -> None:
        library, binding = self.library, call.prepared
        stream = library.enter(self.threads)
        if self.scratchpad.regions and (region := call.scratch(REGION)) is not binding.scratchpad:
            binding.move_scratchpad(region)
        status = library.c.dnnl_primitive_execute(
            self._primitive, stream, len(binding.memories), binding.arguments
        )
        if status:
            said = library.take_output().strip().rpartition("\n")[2]
            raise LibraryError(f"{self.name} failed: {library.status(status)}. {said}".strip())

    def _native(self, number: int) -> Any:
        return self.library.c.dnnl_primitive_desc_query_md(self.descriptor, _QUERY_ARGUMENT, number)

    def _size(self, number: int) -> int:
        md = self._native(number)
        return int(self.library.c.dnnl_memory_desc_get_size(md)) if md else 0

    def _resolved(self, problem: Problem) -> Problem:
        """Return the problem with the layouts that the library chose."""

        def chosen(name: str) -> MemoryDesc:
            md = self._native(number_of(problem, name))
            return from_native(self.library, md)

        opened = [name for name, argument in problem.arguments.items() if argument.desc.is_any]
        ops = list(problem.attrs.post_ops)
        for index, op in enumerate(ops):
            if isinstance(op, post_ops.Binary) and op.tag == "any":
                operand = chosen(f"post_op{index}")
                if not operand.same_layout(problem[f"post_op{index}"]):
                    ops[index] = replace(op, tag=operand.tag)
        resolved = problem.with_descs(**{name: chosen(name) for name in opened})
        return resolved.but(attrs=problem.attrs.but(post_ops=ops))


class _Binding:
    """The library's memory objects over the buffers of one call."""

    def __init__(self, library: Library, capacity: int) -> None:
        self._library = library
        self.arguments = ffi.new("dnnl_exec_arg_t[]", capacity)
        self.memories: list[Any] = []
        self.spare: list[np.ndarray] = []
        self.scratchpad: Memory | None = None

    def add(self, number: int, md: Any, address: int) -> None:
        library, pointer = self._library, ffi.cast("void *", address)
        memory = library.new(
            "dnnl_memory_create", md, library.engine, pointer, destroy="dnnl_memory_destroy"
        )
        self.arguments[len(self.memories)] = (number, memory)
        self.memories.append(memory)

    def move_scratchpad(self, region: Memory) -> None:
        """Point the last argument at the shared scratchpad, which moves and differs by thread."""
        address = ffi.cast("void *", region.address)
        self._library.call("dnnl_memory_set_data_handle", self.memories[-1], address)
        self.scratchpad = region
