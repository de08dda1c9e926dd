"""OpenCL devices, their queues, and the kernel cache."""

from __future__ import annotations

import hashlib
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property

import pyopencl as cl

from dnntool.errors import DnntoolError
from dnntool.runtime import Engine, EngineUnavailable, OutOfMemory, Stream
from dnntool.runtime.cache import Cache
from dnntool_opencl import nvidia

kernel_cache: Cache[cl.Program] = Cache()

# NVIDIA's compiler writes a log for every build, and pyopencl warns of any log.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


class DriverError(DnntoolError):
    """The OpenCL driver refused something."""


@contextmanager
def driver(action: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        kind = OutOfMemory if isinstance(error, cl.MemoryError) else DriverError
        raise kind(f"OpenCL could not {action}: {error}") from error


def digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


class Device:
    """One OpenCL device. Its engines share this object, and so its programs and buffers."""

    def __init__(self, handle: cl.Device) -> None:
        self.handle = handle
        self.name = handle.name.strip()
        self.driver = f"{handle.platform.name.strip()} {handle.driver_version.strip()}"
        self.streams: weakref.WeakSet[OpenclStream] = weakref.WeakSet()
        self.lock = threading.Lock()
        self.loading = threading.local()  # .binaries, by digest, while a blob is being loaded

    @cached_property
    def context(self) -> cl.Context:
        with driver(f"open {self.name}"):
            return cl.Context([self.handle])

    def program(self, source: str) -> tuple[cl.Program, bool]:
        """Return the compiled program, and whether the kernel cache had it."""
        key = digest(source)
        binary = getattr(self.loading, "binaries", {}).get(key)
        return kernel_cache.get((self, key), lambda: self._compile(source, binary))

    def _compile(self, source: str, binary: bytes | None) -> cl.Program:
        exact = self.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else [])]
        with driver("build a kernel"):
            if binary is None:
                program = cl.Program(self.context, source)
            else:
                program = cl.Program(self.context, [self.handle], [binary])
            return program.build(options, cache_dir=False)

    def binary(self, program: cl.Program) -> bytes:
        with driver("give a kernel's binary"):
            binary = bytes(program.binaries[0])
        if nvidia.is_ptx(self.handle, binary):
            with suppress(OSError, DriverError):  # PTX loads too, only more slowly
                code = nvidia.assemble(self.handle, binary)
                self._compile("", code)  # no specification promises this, so try it now
                return code
        return binary

    def wait(self) -> None:
        with self.lock:
            streams = list(self.streams)
        for stream in streams:
            stream.wait()


@cache
def devices() -> list[Device]:
    """Return all OpenCL devices, GPUs first."""
    handles = []
    with suppress(cl.Error):  # no platform
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # no device on it
                handles += platform.get_devices()
    if not handles:
        raise EngineUnavailable(
            "no OpenCL device; install your GPU's OpenCL driver, "
            "or PoCL for the CPU (apt install pocl-opencl-icd)"
        )
    handles.sort(key=lambda handle: not handle.type & cl.device_type.GPU)
    return [Device(handle) for handle in handles]


class DeviceEngine(Engine):
    """An engine that runs on an OpenCL device."""

    cl: Device


class OpenclStream(Stream):
    """An in-order command queue. Execute returns once the work is enqueued."""

    is_asynchronous = True

    def __init__(self, engine: Engine, device: Device) -> None:
        super().__init__(engine)
        self._transfers: deque[cl.Event] = deque()
        with device.lock:
            self.queue = cl.CommandQueue(device.context)
            device.streams.add(self)

    def copy(self, target: object, source: object) -> None:
        # The event keeps the host array alive, and would block if it were dropped early.
        done = cl.command_execution_status.COMPLETE
        with suppress(IndexError):
            while self._transfers[0].command_execution_status == done:
                self._transfers.popleft()
        self._transfers.append(cl.enqueue_copy(self.queue, target, source, is_blocking=False))

    def wait(self) -> None:
        with driver("finish the stream's work"):
            self.queue.finish()
        self._transfers.clear()
