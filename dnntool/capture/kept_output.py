"""Keeps what a program prints while the UI has the terminal, and prints it afterwards."""

import os
import re
import subprocess
import threading
import zlib
from collections import deque
from contextlib import suppress

from dnntool.capture.descriptors import is_readable, write_all

_SHOWN_LINES = 10_000
_SHOWN_LINE_BYTES = 2000
_READ_BYTES = 1 << 20
_POLL_SECONDS = 0.05
_ERASED = re.compile(".\b \b")  # how a terminal echoes Backspace


class KeptOutput:
    """Reads what is written to `entry`. It is packed in memory, since a disk may be full."""

    def __init__(self) -> None:
        self.version = 0  # grows whenever `last_lines` changes
        self._source, self.entry = os.pipe()
        self._lines: deque[str] = deque(maxlen=_SHOWN_LINES)
        self._unfinished = b""
        self._packer, self._packed = zlib.compressobj(1), bytearray()
        self._is_delivered = self._is_closing = self._has_ended = False
        self._lock = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)

    def start(self) -> None:
        self._reader.start()

    def last_lines(self) -> list[str]:
        """Returns the last lines for a pane, with an unfinished one such as a prompt."""
        with self._lock:
            return [*self._lines, _shown(self._unfinished)] if self._unfinished else [*self._lines]

    def deliver(self) -> None:
        """Writes all that was kept to standard output, and later output as it comes."""
        with self._lock, suppress(OSError):  # the terminal may have been closed
            if self._is_delivered:
                return
            self._is_delivered = True
            self._packed += self._packer.flush()
            unpacker = zlib.decompressobj()
            for at in range(0, len(self._packed), 1 << 16):
                write_all(1, unpacker.decompress(self._packed[at : at + (1 << 16)]))

    def close(self) -> None:
        """Delivers the output. A `cat` takes over for processes that outlive dnntool."""
        self.deliver()
        self._is_closing = True
        self._reader.join(None if os.name == "posix" else 1)
        if os.name == "posix" and not self._has_ended:
            subprocess.Popen(["cat"], stdin=self._source, start_new_session=True)

    def _read(self) -> None:
        is_last_round = False
        while not (is_last_round or self._has_ended):
            is_last_round = self._is_closing
            if is_readable(self._source, _POLL_SECONDS):
                data = os.read(self._source, _READ_BYTES)
                self._has_ended = not data
                self._take(data)

    def _take(self, data: bytes) -> None:
        with self._lock:
            if self._is_delivered:
                with suppress(OSError):
                    write_all(1, data)
                return
            self._packed += self._packer.compress(data)
            *lines, unfinished = (self._unfinished + data).rsplit(b"\n", _SHOWN_LINES + 1)
            self._lines.extend(map(_shown, lines[-_SHOWN_LINES:]))
            self._unfinished = unfinished[-_SHOWN_LINE_BYTES:]
            self.version += 1


def _shown(line: bytes) -> str:
    """Returns a line as the pane shows it. Of a progress bar, only the last state is kept."""
    text = line.rstrip(b"\r").rpartition(b"\r")[2][:_SHOWN_LINE_BYTES].decode(errors="replace")
    erased = text.count("\b")
    while erased:
        text, erased = _ERASED.subn("", text, count=1)
    return text
