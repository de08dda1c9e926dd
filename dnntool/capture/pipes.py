"""Reads a pipe at the least cost to the program that writes to it."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

READ_BYTES = 1 << 20
# Pausing between reads saves the writer the cost of waking a blocked reader for every line.
_PAUSE_SECONDS = 0.03
_BUSY_BYTES = READ_BYTES // 4  # after a read of this size, it does not pause


def chunks(descriptor: int) -> Iterator[bytes]:
    """Yields what arrives in the pipe, and then an empty chunk when it is closed."""
    may_pause = _widen(descriptor)  # a narrow pipe would fill up in the meantime
    while data := os.read(descriptor, READ_BYTES):
        yield data
        if may_pause and len(data) < _BUSY_BYTES:
            time.sleep(_PAUSE_SECONDS)
    yield b""


def _widen(descriptor: int) -> bool:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # the system may allow less
            return bool(fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, READ_BYTES))
    return False
