"""Tells MKL how fast the CPU's clock runs. Every name used here is private to MKL.

To time its calls, MKL measures the clock before its first verbose line, by spinning until the
next whole second. Measuring it here takes 2 ms.
"""

from __future__ import annotations

import ctypes
import os
import re
import struct
import time
from contextlib import suppress
from functools import cache
from typing import Any

import torch

_SECONDS = 0.002
_TRIES = 4  # for each reading, since the thread may be interrupted in one
_CODE_BYTES = 512
# x86-64's `movsd` of xmm0 from (10) and to (11) an address, given by its distance from the next
# instruction.
_LOAD, _STORE = (re.compile(rb"\xf2\x0f%b\x05(....)" % way, re.S) for way in (b"\x10", b"\x11"))


@cache
def prepare() -> None:
    """Makes sure that MKL knows the frequency, so that no step has to wait for it."""
    with suppress(OSError, AttributeError):  # not Linux, or a PyTorch without MKL
        mkl = library()
        if (gigahertz := kept_frequency(mkl)) is None:
            mkl.mkl_serv_get_clocks_frequency()
        elif gigahertz.value <= 0:
            first_time, first_count = _reading(mkl)
            time.sleep(_SECONDS)
            last_time, last_count = _reading(mkl)
            gigahertz.value = (last_count - first_count) / (last_time - first_time)


def library() -> Any:
    path = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so")
    return ctypes.CDLL(path, os.RTLD_NOLOAD)


def kept_frequency(mkl: Any) -> ctypes.c_double | None:
    """Returns the variable that MKL's function reads first and stores its result in, if it has one.

    MKL does not export it, and searching PyTorch's table of symbols would read 90 MB.
    """
    start = ctypes.cast(mkl.mkl_serv_get_clocks_frequency, ctypes.c_void_p).value or 0
    code = ctypes.string_at(start, _CODE_BYTES)

    def address(move: re.Match[bytes]) -> int:
        return start + move.end() + struct.unpack("<i", move[1])[0]

    load = _LOAD.match(code)
    if load and address(load) in map(address, _STORE.finditer(code)):
        return ctypes.c_double.from_address(address(load))
    return None


def _reading(mkl: Any) -> tuple[int, int]:
    """Returns a time in nanoseconds, and the count of the CPU's clock at that time."""
    count, readings = ctypes.c_uint64(), []
    for _ in range(_TRIES):
        before = time.perf_counter_ns()
        mkl.mkl_serv_get_cpu_clocks(ctypes.byref(count))
        after = time.perf_counter_ns()
        readings.append((after - before, after, count.value))
    return min(readings)[1:]
