"""Saves the log of a running program as its lines arrive."""

import io
import os
import queue
import stat
import threading
from contextlib import suppress

from dnntool.capture.descriptors import batches, write_all
from dnntool.errors import DnntoolError

_CODECS = {".gz": "gz", ".zst": "zst", ".xz": "xz", ".bz2": "bz2"}
_PACKING_SECONDS = 0.5  # lines are gathered for this long, since larger pieces pack better


class LogFile:
    """Takes its name at once, so that no other process can. An older log stays until `begin`.

    A packed log is a series of whole archives, so it is readable whenever dnntool is killed.
    A write that fails must not stop the program, so it is only noted in `error`.
    """

    def __init__(self, path: str, *, force: bool = False) -> None:
        self.path = path
        self.error = ""
        self._codec = _CODECS.get(os.path.splitext(path)[1])
        self._created: str | None = None
        try:
            self._descriptor = self._open(force)
        except FileExistsError:
            raise DnntoolError(f"{path} exists; replace it with --force") from None
        except OSError as error:
            raise DnntoolError(f"cannot write {path}: {error.strerror}") from error
        self._is_file = path != "-" and stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        self._size = 0
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)

    def _open(self, force: bool) -> int:
        if self.path == "-":
            return os.dup(1)
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        if os.path.exists(self.path) and (force or not os.path.isfile(self.path)):
            return os.open(self.path, flags)
        target = os.path.realpath(self.path)
        descriptor = os.open(target, flags | os.O_CREAT | (0 if force else os.O_EXCL), 0o666)
        self._created = target
        return descriptor

    def begin(self) -> None:
        """Empties an older log. Call it once the program has started."""
        if self._is_file and not self._created:
            with suppress(OSError):  # the first write will find that it is not empty
                os.ftruncate(self._descriptor, 0)
        self._writer.start()

    def discard(self) -> None:
        """Leaves things as they were, for a program that could not start."""
        os.close(self._descriptor)
        if self._created:
            with suppress(OSError):
                os.unlink(self._created)

    def write(self, records: bytes) -> None:
        if not self.error:
            self._waiting.put(records)

    def close(self) -> None:
        self._waiting.put(b"")
        self._closing.set()
        self._writer.join()
        try:
            if self._is_file and not os.fstat(self._descriptor).st_nlink:
                self.error = self.error or "another process has removed or replaced it"
            os.close(self._descriptor)
        except OSError as error:  # a network file system reports a full disk only now
            self.error = self.error or str(error.strerror)

    def _write_until_closed(self) -> None:
        for batch in batches(self._waiting, self._closing, _PACKING_SECONDS if self._codec else 0):
            if not self.error:
                self._append(batch)

    def _append(self, records: bytes) -> None:
        try:
            if self._is_file and os.fstat(self._descriptor).st_size != self._size:
                self.error = "another process writes to it"
                return
            data = _packed(records, self._codec) if self._codec else records
            write_all(self._descriptor, data)
            self._size += len(data)
        except OSError as error:
            self.error = str(error.strerror)
            if self._is_file:
                with suppress(OSError):  # half a line or archive would be read as damage
                    os.ftruncate(self._descriptor, self._size)


class _KeptOpen(io.BytesIO):
    def close(self) -> None:
        """Does nothing, so that the content outlives the compressor."""


def _packed(data: bytes, codec: str) -> bytes:
    from xopen import xopen

    archive = _KeptOpen()
    with xopen(archive, "wb", threads=0, format=codec) as compressor:
        compressor.write(data)
    return archive.getvalue()
