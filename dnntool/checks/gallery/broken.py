"""ReLU over flat f32 buffers of one size. `bug` is 1 in the broken kernel and 0 in its twin."""

import ctypes
import platform
import time

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dnntool.runtime.arrays import Array


def scratchpad_overrun(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Clears one byte too many."""
    ctypes.memset(tmp.ctypes.data, 0, tmp.nbytes + bug)
    np.maximum(src, tmp, out=dst)


def buffer_overrun(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Loads one value too many, and does not even use it."""
    loaded = as_strided(src, (src.size + bug,)).copy()
    np.maximum(loaded[: src.size], 0, out=dst)


def input_modified(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Works in place in the caller's source."""
    dst[:] = np.maximum(src, 0, out=src if bug else tmp)


def stack_limit(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Recurses through C code, one level for each piece."""

    def from_piece(index: int) -> None:
        if index < len(sources):
            np.maximum(sources[index], 0, out=destinations[index])
            sorted([index + 1], key=from_piece)  # type: ignore[arg-type]

    sources, destinations = (np.array_split(each, 200 if bug else 1) for each in (src, dst))
    from_piece(0)


def unwritten_output(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Counts from one."""
    dst[bug:] = np.maximum(src[bug:], 0)


def uninitialised_read(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Takes the scratchpad to be zero."""
    tmp[bug:] = 0
    np.maximum(src, tmp, out=dst)


def mismatch(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Leaks a hundredth of each negative value."""
    np.maximum(src, src * 0.01 if bug else 0, out=dst)


def nonzero_padding(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Clamps to a tiny value, which is close enough everywhere but in the padding."""
    np.maximum(src, 1e-30 * bug, out=dst)


def crash(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Writes through a null pointer."""
    ctypes.memset(0 if bug else tmp.ctypes.data, 0, tmp.nbytes)
    np.maximum(src, tmp, out=dst)


def hang(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Waits for a thread that was never started."""
    while bug:
        time.sleep(1)
    np.maximum(src, 0, out=dst)


def nondeterministic(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Loses a value at random, as a race does."""
    np.maximum(src, 0, out=dst)
    if bug and dst.any():
        dst[np.random.default_rng().choice(np.flatnonzero(dst))] = 0


def float_state(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Rounds toward zero, and does not switch back."""
    libm = ctypes.CDLL(None)
    before = libm.fegetround()
    libm.fesetround(0xC00 if platform.machine() == "x86_64" else 0xC00000)
    np.maximum(src, 0, out=dst)
    if not bug:
        libm.fesetround(before)


_kept: list[Array] = []


def memory_growth(src: Array, dst: Array, tmp: Array, bug: int) -> None:
    """Keeps every result."""
    dst[:] = result = np.maximum(src, 0)
    if bug:
        _kept.append(result)
