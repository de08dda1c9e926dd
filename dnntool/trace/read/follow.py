"""Reading in the background, for a front end that must stay responsive."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, Self

from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.trace.read.reader import LogReader
    from dnntool.trace.trace import Trace

_POLL_SECONDS = 0.1
_READ_BYTES = 1 << 20


class _Stopped(Exception):
    pass


class Feed:
    """Reads in a thread. Poll `version`; when it has changed, `snapshot` has more.

    Polars is loaded in that thread too, so creating and starting a feed is instant.
    """

    def __init__(self, name: str, *, is_live: bool) -> None:
        self.name = name
        self.is_live = is_live  # snapshots come while reading, not only at its end
        self.version = 0
        self.progress: tuple[int, int | None] = (0, None)  # bytes read, and their total if known
        self.error: DnntoolError | None = None
        self.finished = threading.Event()
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._reader: LogReader | None = None
        self._path = ""
        self._result: Trace | None = None
        self._thread = threading.Thread(target=self._run, name="dnntool-feed", daemon=True)

    def start(self) -> Self:
        if self._thread.ident is None:
            self._thread.start()
        return self

    def stop(self) -> None:
        self._stopping.set()

    def snapshot(self) -> Trace | None:
        """Returns the Trace so far, or None. It takes some milliseconds, so call it in a worker."""
        with self._lock:
            if self._result or not self._reader:
                return self._result
            return self._reader.trace(finished=False)

    def wait(self) -> Trace:
        """Waits for the end of the input and returns the whole Trace."""
        self.start().finished.wait()
        if self.error or not self._result:
            raise self.error or DnntoolError(f"reading {self.name} was stopped")
        return self._result

    def _read(self) -> Trace:
        raise NotImplementedError

    def _run(self) -> None:
        try:
            self._result = self._read()
        except DnntoolError as error:
            self.error = error
        except OSError as error:
            self.error = DnntoolError(
                f"cannot read {error.filename or self.name}: {error.strerror}"
            )
        except _Stopped:
            pass
        finally:
            self.version += 1
            self.finished.set()

    def _advance(self, done: int, total: int | None) -> None:
        if self._stopping.is_set():
            raise _Stopped
        self.progress = (done, total)

    def _take(self, path: str, data: bytes) -> None:
        from dnntool.trace.read.reader import LogReader

        with self._lock:
            self._reader = self._reader or LogReader(path)
            if path != self._path:
                self._reader.start(path)
                self._path = path
            self._reader.feed(data)
        self.version += bool(data)
        self.progress = (self.progress[0] + len(data), None)

    def _all_taken(self) -> Trace:
        self._take(self._path or self.name, b"")
        with self._lock:
            assert self._reader
            return self._reader.trace()


class LogFeed(Feed):
    """Reads files, folders or `-`. A pipe is live, and `follow` makes files and folders live."""

    def __init__(self, paths: Sequence[str], *, follow: bool = False) -> None:
        self._paths = list(paths)
        self._follows = follow and "-" not in self._paths
        # A descriptor of our own, so that a UI can point standard input at the keyboard.
        self._stdin = open(os.dup(sys.stdin.fileno()), "rb") if self._paths == ["-"] else None  # noqa: SIM115
        name = "<stdin>" if self._stdin else ", ".join(self._paths)
        super().__init__(name, is_live=self._follows or bool(self._stdin))

    def _read(self) -> Trace:
        from dnntool.trace.read import files

        if self._follows:
            self._follow()
        if not self._stdin:
            return files.read_logs(self._paths, self._advance)
        notes = []
        try:
            for data in files.decompressed(self._stdin):
                self._advance(*self.progress)
                self._take(self.name, data)
        except files.CutShort as error:
            notes.append(f"{self.name}: {error}")
        trace = self._all_taken().but(skipped=tuple(notes))
        files.require_lines(trace, ["-"])
        return trace

    def _follow(self) -> None:
        from dnntool.trace.read import files

        tails: dict[str, _Tail] = {}
        seen: set[tuple[int, int]] = set()
        self._take("", b"")
        while not self._stopping.is_set():
            try:
                paths = list(files.find_logs(self._paths))
            except files.NoLogError:  # a folder with nothing in it yet
                paths = []
            except DnntoolError:  # a file may be gone for a moment while it is rotated
                if not tails:
                    raise
                paths = []
            tails |= {path: _Tail(path, seen) for path in paths if path not in tails}
            for path, tail in tails.items():
                for data in tail.new_lines():
                    self._advance(*self.progress)
                    self._take(files.display_name(path), data)
            self._stopping.wait(_POLL_SECONDS)
        raise _Stopped


class _Tail:
    """Reads what is new under one path, also after the file was truncated or replaced."""

    def __init__(self, path: str, seen: set[tuple[int, int]]) -> None:
        self._path = path
        self._seen = seen  # files being read already, which rotation may show under a new name
        self._file: BinaryIO | None = None
        self._partial = b""

    def new_lines(self) -> Iterator[bytes]:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            status = None
        if self._file:
            if os.fstat(self._file.fileno()).st_size < self._file.tell():
                self._file.seek(0)
                yield self._end_line()
            yield from self._whole_lines(iter(self._read_more, b""))
        if status and (status.st_dev, status.st_ino) not in self._seen:
            from dnntool.trace.read.files import CutShort, decompressed

            self._seen.add((status.st_dev, status.st_ino))
            if self._file:
                old = os.fstat(self._file.fileno())
                if not old.st_nlink:  # the system may give its number to a new file
                    self._seen.discard((old.st_dev, old.st_ino))
                self._file.close()
                yield self._end_line()
            self._file = open(self._path, "rb")  # noqa: SIM115
            with suppress(CutShort):  # an archive that is still being written ends no other file
                yield from self._whole_lines(decompressed(self._file))

    def _read_more(self) -> bytes:
        assert self._file
        return self._file.read(_READ_BYTES)

    def _end_line(self) -> bytes:
        partial, self._partial = self._partial, b""
        return partial and partial + b"\n"

    def _whole_lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for data in chunks:
            whole, end, self._partial = (self._partial + data).rpartition(b"\n")
            yield whole + end + (self._end_line() if len(self._partial) > _READ_BYTES else b"")
