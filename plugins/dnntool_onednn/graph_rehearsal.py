"""Tries a call in a forked child first.

The Graph API refuses some partitions by throwing a C++ exception through its C functions. A C++
caller would catch it; for any other caller it aborts the process.
"""

from __future__ import annotations

import os
import re
import signal
import warnings
from collections.abc import Callable

from dnntool_onednn.library import Library

_THROWN = re.compile(
    r"terminate called after throwing.*\s+what\(\):\s*(.+?)(?:\. Run workload|$)", re.M
)
_PATIENCE_S = 20
_FATAL = (
    signal.SIGABRT,
    signal.SIGALRM,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
)


def exception_from(library: Library, call: Callable[[], object]) -> str:
    """Return the message of the C++ exception that `call` throws, if any. Crashes are ignored."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # fork warns
        child = os.fork()
    if not child:
        try:
            _rehearse(library, call, writing)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, errors="replace") as printed:
            thrown = _THROWN.search(printed.read())
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return thrown[1] if thrown else ""


def _rehearse(library: Library, call: Callable[[], object], stderr: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in _FATAL:  # the parent's handlers would report a fault as the parent's
        signal.signal(number, signal.SIG_DFL)
    signal.alarm(_PATIENCE_S)
    if library.runtime == "OpenMP":  # its threads are not forked: run each parallel region alone
        library.c.omp_set_max_active_levels(0)
    os.dup2(stderr, 2)
    call()
