"""The relay's process. It reads descriptor 0, and writes output to 1 and records to 2.

It is a process because a thread could not read while native code holds the GIL, and because it
must go on for as long as any process of the program can write, even after dnntool has ended.
"""

from __future__ import annotations

import errno
import os
import queue
import sys
import threading
import time
from contextlib import suppress

from dnntool.capture.descriptors import batches, is_readable, write_all, write_lines
from dnntool.capture.relay import LAST, MORE
from dnntool.capture.relay.splitter import Splitter
from dnntool.capture.relay.terminal import Mirror
from dnntool.trace.formats.markers import MARKER_TAIL
from dnntool.trace.formats.own_writer import EXITING

_PIPE_BYTES = 1 << 20
_FULL_READ_BYTES = _PIPE_BYTES // 4  # with as much waiting, a pause could block the program
_USUAL_PIPE_BYTES = 1 << 16
_TERMINAL_READ_BYTES = 4095  # the most that Linux gives at a time
# Pausing between reads saves the writer the cost of waking a blocked reader for every line.
_PAUSE_SECONDS, _SHORT_PAUSE_SECONDS = 0.03, 0.002
# On a machine whose cores are full, each waking stops one of the program's threads.
_QUIET_SECONDS, _QUIET_PAUSE_SECONDS = 1.0, 0.1  # with no output for the first, pauses are longer
_BATCH_SECONDS = 0.5  # for which records are gathered
_IDLE_SECONDS = 0.1  # how long text that may begin a record is held, and how late a resize is seen
_BURST_SECONDS = 0.25


class _Output:
    """Writes the program's own output, and decides what a failed write means for the program."""

    def __init__(self) -> None:
        self.error = 0  # the errno of a failure that the program has not been told of
        self.is_broken = False  # the program's next write has to fail
        self._lost_bytes = 0
        self._last_try = self._last_success = -_BURST_SECONDS

    @property
    def is_quiet(self) -> bool:
        return time.monotonic() - self._last_try > _QUIET_SECONDS

    def write(self, data: bytes) -> None:
        if not data:
            return
        try:
            write_all(1, data)
            self._last_success, self._lost_bytes = time.monotonic(), 0
        except OSError as error:
            self._lost_bytes += len(data)
            if error.errno == errno.EPIPE:
                self._reader_left()
            else:  # the disk may have room again later, but an endless writer has to stop
                self.error = error.errno or errno.EIO
                self.is_broken = self._lost_bytes > _PIPE_BYTES
        self._last_try = time.monotonic()

    def _reader_left(self) -> None:
        now = time.monotonic()
        if now - self._last_success < _BURST_SECONDS and self._lost_bytes < _USUAL_PIPE_BYTES:
            return  # without our delay, this would have reached the pipe before `head` closed it
        self.is_broken = True
        if now - self._last_try > _BURST_SECONDS:  # a steady writer will find out by itself
            self.error = errno.EPIPE


class _Records:
    """Writes records from a thread, so that the program never waits for their reader."""

    def __init__(self, recording: int | None) -> None:
        self._recording = recording  # another relay's entry, which then gets all but the answers
        self._has_reader = True
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._is_urgent = threading.Event()
        threading.Thread(target=self._write).start()

    def put(self, records: bytes) -> None:
        if self._recording is not None:
            with suppress(OSError):  # that recording has ended
                write_lines(self._recording, records)
        elif records:
            is_urgent = len(records) >= _FULL_READ_BYTES or EXITING.encode() in records
            self._queue(records, is_urgent=is_urgent)

    def answer(self, line: bytes) -> None:
        self._queue(line, is_urgent=True)

    def close(self) -> None:
        self._queue(b"", is_urgent=True)

    def _queue(self, data: bytes, *, is_urgent: bool) -> None:
        if self._has_reader:
            self._waiting.put(data)
            if is_urgent:
                self._is_urgent.set()

    def _write(self) -> None:
        with suppress(OSError):  # dnntool has ended
            for batch in batches(self._waiting, self._is_urgent, _BATCH_SECONDS):
                write_all(2, batch)
        self._has_reader = False


class _Relay:
    def __init__(
        self, mark: bytes, bell: int, *, echo: bool, mirror: Mirror | None, recording: int | None
    ) -> None:
        self._mark, self._bell, self._echo = mark, bell, echo
        self._splitter, self._output, self._records = Splitter(), _Output(), _Records(recording)
        self._mirror = mirror
        self._is_recording = True
        self._last_read = 0.0
        # A narrow pipe would fill up during the pause.
        self._pause = _PAUSE_SECONDS if not mirror and _widen_pipe() else 0
        if recording is not None:  # a program reads this output, and may wait for each line
            self._pause = min(self._pause, _SHORT_PAUSE_SECONDS)

    def run(self) -> None:
        try:
            while not self._output.is_broken and self._step():
                pass
            self._pass_on(*self._splitter.end())
            os.close(0)
            os.close(1)
            self._answer(LAST)
        finally:
            self._records.close()

    def _step(self) -> bool:
        """Handles what has arrived. Returns False once all writers have closed their ends."""
        must_wake = self._mirror or self._splitter.is_holding
        data = self._read() if is_readable(0, _IDLE_SECONDS if must_wake else None) else None
        if self._mirror:
            self._mirror.update()
        if data:
            self._take(self._mirror.as_written(data) if self._mirror else data)
            if self._pause and len(data) < _FULL_READ_BYTES and self._mark not in data:
                self._rest()
        if data is None or os.name != "posix":
            self._pass_on(*self._splitter.release())
        return data != b""

    def _rest(self) -> None:
        """Pauses, unless the client rings to say that it has sent a mark."""
        is_quiet = self._pause == _PAUSE_SECONDS and self._output.is_quiet
        seconds = _QUIET_PAUSE_SECONDS if is_quiet else self._pause
        if is_readable(self._bell, seconds) and not os.read(self._bell, _USUAL_PIPE_BYTES):
            self._pause = 0  # the client has ended

    def _read(self) -> bytes:
        data = bytearray()
        with suppress(OSError):  # this is how a pseudo-terminal ends
            data += os.read(0, _PIPE_BYTES)
            # Plain output passes at once, and so does the one line that ends a step.
            is_burst = time.monotonic() - self._last_read < _SHORT_PAUSE_SECONDS
            if self._mirror and is_burst and MARKER_TAIL.encode() in data:
                self._gather_from_terminal(data)
            self._last_read = time.monotonic()
            while self._may_be_cut(data) and (more := os.read(0, _PIPE_BYTES)):
                data += more
        return bytes(data)

    def _gather_from_terminal(self, data: bytearray) -> None:
        """Reads on for as long as a pipe is left alone, since a terminal holds only 16 KB."""
        end = time.monotonic() + _PAUSE_SECONDS
        while (left := end - time.monotonic()) > 0 and not self._ends_in_mark(data):
            if not is_readable(0, left):
                return
            more = os.read(0, _TERMINAL_READ_BYTES)
            data += more
            if len(more) < _TERMINAL_READ_BYTES:
                time.sleep(_SHORT_PAUSE_SECONDS)

    def _ends_in_mark(self, data: bytearray) -> bool:
        return self._mark in data[-len(self._mark) - 1 :]

    def _may_be_cut(self, data: bytearray) -> bool:
        """Returns whether the rest of a mark, or of a terminal's line end, may be waiting."""
        in_line_end = self._mirror is not None and data.endswith(b"\r")
        in_mark = self._mark[:1] in data[-len(self._mark) :]
        has_start = (in_line_end or in_mark) and len(data) < 16 * _PIPE_BYTES
        return has_start and os.name == "posix" and is_readable(0, 0)

    def _take(self, data: bytes) -> None:
        first, *marked = data.split(self._mark)
        self._split(first)
        for part in marked:
            self._pass_on(*self._splitter.end())
            self._answer(MORE)
            if not self._is_recording:  # the program is exiting, and its last words must not lag
                self._pause = 0
            if part.startswith(LAST):
                self._is_recording = False
            self._split(part[1:])

    def _split(self, data: bytes) -> None:
        if self._echo:
            self._output.write(data)
        self._pass_on(*self._splitter.split(data))

    def _pass_on(self, records: bytes, output: bytes) -> None:
        if not self._echo:
            self._output.write(output)
        if self._is_recording:
            self._records.put(records)

    def _answer(self, what_follows: bytes) -> None:
        self._records.answer(b"%s%s%d\n" % (self._mark, what_follows, self._output.error))
        self._output.error = 0


def _widen_pipe() -> bool:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # the system may allow less
            return bool(fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, _PIPE_BYTES))
    return False


def main(
    mark: str,
    bell: str,
    echo: str,
    recording: str,
    program_group: str = "",
    terminal_modes: str = "",
) -> None:
    mirror = Mirror(int(program_group), terminal_modes) if terminal_modes else None
    entry = int(recording) if recording else None
    _Relay(mark.encode(), int(bell), echo=bool(echo), mirror=mirror, recording=entry).run()
