"""Machine code for NVIDIA's blobs.

That driver's "binary" is PTX, which it compiles again on loading, at a quarter of the cost of
source. It also loads the machine code that its CUDA interface makes of the same PTX.
"""

import ctypes
import sys
from contextlib import ExitStack
from ctypes import byref, c_int, c_size_t, c_void_p

import pyopencl as cl

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
_PTX = 1  # CU_JIT_INPUT_PTX


def is_ptx(device: cl.Device, binary: bytes) -> bool:
    return "cl_nv_device_attribute_query" in device.extensions and binary.startswith(b"//")


def assemble(device: cl.Device, ptx: bytes) -> bytes:
    """Compile PTX to machine code. Raises OSError if CUDA cannot."""
    cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

    def call(name: str, *args: object) -> None:
        if status := getattr(cuda, name)(*args):
            raise OSError(f"{name} returned {status}")

    def number(name: str, *args: object) -> int:
        result = c_int()
        call(name, byref(result), *args)
        return result.value

    call("cuInit", 0)
    gpus = {
        tuple(number("cuDeviceGetAttribute", part, gpu) for part in (_MAJOR, _MINOR)): gpu
        for gpu in (number("cuDeviceGet", at) for at in range(number("cuDeviceGetCount")))
    }
    gpu = gpus.get((device.compute_capability_major_nv, device.compute_capability_minor_nv))
    if gpu is None:
        raise OSError("CUDA sees no such device")
    context, linker, code, size = c_void_p(), c_void_p(), c_void_p(), c_size_t()
    with ExitStack() as undo:
        call("cuDevicePrimaryCtxRetain", byref(context), gpu)
        undo.callback(cuda.cuDevicePrimaryCtxRelease, gpu)
        call("cuCtxPushCurrent_v2", context)
        undo.callback(cuda.cuCtxPopCurrent_v2, byref(c_void_p()))
        call("cuLinkCreate_v2", 0, None, None, byref(linker))
        undo.callback(cuda.cuLinkDestroy, linker)
        call("cuLinkAddData_v2", linker, _PTX, ptx, c_size_t(len(ptx) + 1), None, 0, None, None)
        call("cuLinkComplete", linker, byref(code), byref(size))
        return ctypes.string_at(code, size.value)
