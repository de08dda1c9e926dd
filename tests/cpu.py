"""Skips a test that needs instructions which this CPU lacks. Linux is asked, not dnntool."""

from pathlib import Path

import pytest

from tests.conftest import NEEDS_CPU

_CPUINFO = Path("/proc/cpuinfo")
_FLAGS = set(_CPUINFO.read_text().split()) if _CPUINFO.exists() else set()
AVX512, VNNI = "avx512bw", "avx512_vnni"  # oneDNN's bf16 needs the first


def has(flag):
    return flag in _FLAGS


def require(flag):
    if not has(flag):
        pytest.skip(f"{NEEDS_CPU} {flag}")
