"""Detects a kernel that leaves its thread's floating-point settings changed."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from typing import TypeVar

T = TypeVar("T")

_FLUSH, _ROUNDING, _TRAPS = "flush to zero", "the rounding mode", "the exception masks"
# Each setting's bits in `fenv_t`, taken as one little-endian number. Sticky flags are left out.
_SETTINGS = {
    "x86_64": {
        _FLUSH: 0x8000 << 224,
        "denormals are zero": 0x40 << 224,
        _ROUNDING: 0x6000 << 224 | 0xC00,
        _TRAPS: 0x1F80 << 224 | 0x3F,
        "the x87 precision": 0x300,
        "the x87 registers in use": 0xFFFF << 64,
    },
    "aarch64": {_FLUSH: 0x1080000, _ROUNDING: 0xC00000, _TRAPS: 0x9F00, "default NaN": 0x2000000},
}.get(platform.machine(), {})

IS_KNOWN = bool(_SETTINGS)


@cache
def _libm() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)  # Python itself links the C math library


def watched(work: Callable[[], T], changed: list[str]) -> T:
    """Call `work`, add to `changed` the settings that it left changed, and put them back."""
    before, after = ctypes.create_string_buffer(64), ctypes.create_string_buffer(64)
    _libm().fegetenv(before)
    try:
        return work()
    finally:
        _libm().fegetenv(after)
        bits = int.from_bytes(before.raw, "little") ^ int.from_bytes(after.raw, "little")
        if names := [name for name, mask in _SETTINGS.items() if bits & mask]:
            _libm().fesetenv(before)
            changed += names
