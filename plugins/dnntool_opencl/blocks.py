"""Primitives made of compute blocks: kernels and nested primitives."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyopencl as cl

from dnntool.runtime import BaseEngine, Call, Implementation
from dnntool_opencl.device import DeviceEngine, driver


@dataclass
class Kernel:
    """An OpenCL kernel. Its `source` defines `kernel void run(buffers..., long count)`.

    The count is passed at run time so that problems of different sizes can share a program.
    """

    source: str
    buffers: tuple[str, ...]  # argument names, or booked scratchpad regions
    count: int
    groups: tuple[int, ...]
    group_size: tuple[int, ...]
    program: cl.Program = field(default=None, repr=False)


class KernelImplementation(Implementation):
    """Runs the `kernels` that `setup` appends, in order. It can also `nest` primitives."""

    engine: DeviceEngine

    @cached_property
    def kernels(self) -> list[Kernel]:
        return []

    def build(self) -> None:
        hits = []
        for kernel in self.kernels:
            kernel.program, was_cached = self.engine.cl.program(kernel.source)
            hits.append(was_cached)
        self.kernel_cache_hit = bool(hits) and all(hits)

    def create_resource(self, engine: BaseEngine) -> list[tuple[cl.Kernel, threading.Lock]]:
        # An OpenCL kernel object holds its arguments, so primitives cannot share one.
        return [(cl.Kernel(kernel.program, "run"), threading.Lock()) for kernel in self.kernels]

    def execute(self, call: Call) -> None:
        self.launch(call, {})

    def launch(self, call: Call, replaced: Mapping[str, cl.Buffer]) -> None:
        queue = call.stream.queue  # type: ignore[attr-defined]
        for kernel, (handle, lock) in zip(self.kernels, call.resource, strict=True):
            size = tuple(n * m for n, m in zip(kernel.groups, kernel.group_size, strict=True))
            with lock, driver(f"run {self.name}"):
                for at, name in enumerate(kernel.buffers):
                    memory = call[name] if name in call else call.scratch(name)
                    handle.set_arg(at, replaced.get(name, memory.buffer))
                handle.set_arg(len(kernel.buffers), np.int64(kernel.count))
                cl.enqueue_nd_range_kernel(queue, handle, size, kernel.group_size)
        queue.flush()


def kernels_of(impl: Implementation) -> Iterator[Kernel]:
    """Yield the kernels of `impl` and of all primitives nested in it."""
    if isinstance(impl, KernelImplementation):
        yield from impl.kernels
    for inner in impl.nested.values():
        yield from kernels_of(inner)
