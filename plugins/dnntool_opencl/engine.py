"""The engine: device memory, streams and the implementation list."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import pyopencl as cl

from dnntool.runtime import Implementation, InvalidArguments, Memory, OutOfMemory
from dnntool.runtime.arrays import Array
from dnntool_opencl import blobs
from dnntool_opencl.device import DeviceEngine, OpenclStream, devices, driver
from dnntool_opencl.pointwise import Dense, Pointwise
from dnntool_opencl.products import AsInnerProduct, Reference, Tiled

_WORD = 4  # 4-bit values are stored with atomics on whole words


class OpenclEngine(DeviceEngine):
    name = "opencl"
    kind = "gpu"
    runtime_kind = "OpenCL"
    implementations = (AsInnerProduct, Tiled, Reference, Dense, Pointwise)

    is_host = False
    share_scratchpad = False  # a thread's primitives can run at once, on different streams

    def __init__(self, index: int = 0, **options: Any) -> None:
        super().__init__(index, **options)
        self.cl = devices()[index]
        self.version = self.cl.driver
        self.alignment = self.cl.handle.mem_base_addr_align // 8

    @classmethod
    def count(cls, **options: Any) -> int:
        return len(devices())

    @property
    def device(self) -> str:
        return self.cl.name

    @property
    def threads(self) -> int:
        return int(self.cl.handle.max_compute_units)

    def stream(self, pool: Executor | None = None) -> OpenclStream:
        if pool is not None:
            raise InvalidArguments("an opencl stream runs on its device, not on a thread pool")
        return OpenclStream(self, self.cl)

    @property
    def _queue(self) -> cl.CommandQueue:
        return cast(OpenclStream, self.service_stream).queue

    def allocate(self, nbytes: int, alignment: int) -> cl.Buffer:
        size, limit = _whole_words(nbytes), self.cl.handle.max_mem_alloc_size
        if size > limit:
            raise OutOfMemory(f"a buffer on {self.device} holds {limit:,} bytes, not {nbytes:,}")
        queue = self._queue
        with driver(f"allocate {nbytes:,} bytes"):
            buffer = cl.Buffer(self.cl.context, cl.mem_flags.READ_WRITE, size)
            cl.enqueue_fill_buffer(queue, buffer, np.uint32(0), 0, size).wait()
        return buffer

    def slice(self, buffer: cl.Buffer, offset: int, nbytes: int) -> cl.Buffer:
        return buffer.get_sub_region(offset, _whole_words(nbytes))

    def download(self, memory: Memory) -> Array:
        raw = np.empty(memory.nbytes, np.uint8)
        self._copy(raw, memory.buffer, raw.size)
        return raw

    def upload(self, memory: Memory, raw: Array) -> None:
        self._copy(memory.buffer, raw, raw.size)

    def _copy(self, target: object, source: object, nbytes: int) -> None:
        self.cl.wait()  # any stream may still be using the buffer
        if nbytes:
            with driver("copy a buffer"):
                cl.enqueue_copy(self._queue, target, source)

    def cache_blob(self, impl: Implementation) -> bytes:
        return blobs.pack(self.cl, impl)

    @contextmanager
    def loading_blob(self, impl: Implementation, blob: bytes) -> Iterator[None]:
        self.cl.loading.binaries = blobs.unpack(self.cl, impl, blob)
        try:
            yield
        finally:
            del self.cl.loading.binaries

    @property
    def is_loading_blob(self) -> bool:
        return hasattr(self.cl.loading, "binaries")


def _whole_words(nbytes: int) -> int:
    return max(nbytes + -nbytes % _WORD, _WORD)
