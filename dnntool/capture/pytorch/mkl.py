"""Turns MKL's verbose lines on and off, without the pause that MKL makes before its first line.

To time its calls, MKL first measures the CPU's clock, by spinning until the next whole second.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import time
from contextlib import suppress
from functools import cache
from typing import Any

_SPIN_SECONDS = 0.03  # long enough to measure the clock well

_programs_level = 0


@cache
def prepare(torch_folder: str) -> Any:
    """Has MKL measure the clock in the background. Returns a lock that is held until then."""
    busy = _thread.allocate_lock()
    with suppress(OSError, AttributeError):  # not Linux, or a PyTorch without MKL
        library = ctypes.CDLL(os.path.join(torch_folder, "lib", "libtorch_cpu.so"), os.RTLD_NOLOAD)
        measure = library.mkl_serv_get_clocks_frequency

        def measure_just_before_the_second() -> None:
            time.sleep((-_SPIN_SECONDS - time.time()) % 1)
            measure()
            busy.release()

        busy.acquire()
        _thread.start_new_thread(measure_just_before_the_second, ())
        os.register_at_fork(after_in_child=lambda: busy.release() if busy.locked() else None)
    return busy


def note_programs_level(level: int) -> None:
    """Notes what the program has asked for with `torch.backends.mkl.verbose`."""
    global _programs_level
    _programs_level = level


def set_verbose(is_on: bool) -> None:
    import torch

    from dnntool.capture.pytorch.private import set_mkl_verbose

    if torch.backends.mkl.is_available() and os.environ.get("MKL_VERBOSE", "0") == "0":
        if is_on:
            with prepare(os.path.dirname(torch.__file__)):
                pass
        set_mkl_verbose(_programs_level or int(is_on))
