"""Saves the log of a running program as its lines arrive."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from xopen import xopen

from dnntool.errors import DnntoolError


class LogFile:
    """The first `write` opens the file, so an older log stays if the program cannot start.

    A write that fails must not stop the program, so it is only noted in `error`.
    """

    def __init__(self, path: str) -> None:
        if not os.access(path if os.path.exists(path) else Path(path).parent, os.W_OK):
            raise DnntoolError(f"cannot write {path}: permission denied")
        self.path = path
        self.error: OSError | None = None
        self._file: IO[bytes] | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def write(self, records: bytes) -> None:
        with self._lock:
            if self.error or self._is_closed:
                return
            try:
                self._file = self._file or xopen(self.path, "wb", threads=0)
                self._file.write(records)
                self._file.flush()
            except OSError as error:
                self.error = error

    def close(self) -> None:
        """Closes the file. Later writes, from processes that outlive the program, are dropped."""
        with self._lock, suppress(OSError):  # all was flushed, or `error` says why not
            self._is_closed = True
            if self._file:
                self._file.close()
