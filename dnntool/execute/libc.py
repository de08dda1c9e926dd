"""The few C library calls that the worker and the sanitizers need. Linux only."""

import ctypes
import mmap
import os
import sys
from ctypes import c_int, c_long, c_size_t, c_ulong, c_void_p
from functools import cache
from typing import Any

from dnntool.errors import DnntoolError

PAGE = mmap.PAGESIZE
NO_ACCESS, READ_ONLY, READ_WRITE = 0, 1, 3

_PRIVATE_ANONYMOUS = 0x22
_SIGNATURES: dict[str, list[Any]] = {
    "mmap": [c_void_p, c_size_t, c_int, c_int, c_int, c_long],
    "munmap": [c_void_p, c_size_t],
    "mprotect": [c_void_p, c_size_t, c_int],
    "sigaction": [c_int, c_void_p, c_void_p],
    "sigaltstack": [c_void_p, c_void_p],
    "prctl": [c_int, c_ulong],
    "dl_iterate_phdr": [c_void_p, c_void_p],
    "dladdr": [c_void_p, c_void_p],
    "pthread_attr_init": [c_void_p],
    "pthread_attr_destroy": [c_void_p],
    "pthread_attr_setstack": [c_void_p, c_void_p, c_size_t],
    "pthread_create": [c_void_p, c_void_p, c_void_p, c_void_p],
}


def require_linux() -> None:
    if sys.platform != "linux":
        raise DnntoolError("this needs Linux, for the worker process and guard pages")


@cache
def _function(name: str) -> Any:
    function = ctypes.CDLL(None, use_errno=True)[name]
    function.argtypes = _SIGNATURES[name]
    function.restype = c_long if name == "mmap" else c_int
    return function


def call(name: str, *args: Any) -> int:
    result: int = _function(name)(*args)
    threaded = name.startswith("pthread")  # these return the error number
    if result if threaded else result == -1:
        number = result if threaded else ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def round_up(size: int, multiple: int = PAGE) -> int:
    return -(-size // multiple) * multiple


def reserve(size: int, protection: int = NO_ACCESS) -> int:
    """Map address space and return its start. While inaccessible, it costs no memory."""
    return call("mmap", None, size, protection, _PRIVATE_ANONYMOUS, -1, 0)
