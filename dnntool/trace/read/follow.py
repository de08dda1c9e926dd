"""Reading in the background, for a front end that must stay responsive."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Self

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

    def _all_taken(self, *, goes_on: bool = False) -> Trace:
        """If the input `goes_on`, it is at the end of a line, and only the rest is read later."""
        self._take(self._path or self.name, b"")
        with self._lock:
            assert self._reader
            if goes_on:
                self._reader.start(self._path)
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
        from dnntool.trace.read.saved.archives import texts_in

        if self._follows:
            self._follow()
        if not self._stdin:
            return files.read_logs(self._paths, self._advance)
        notes: dict[str, str] = {}
        names = []
        for name, stream in texts_in(self._stdin, self.name, notes):
            names.append(name)
            while data := stream.read1(_READ_BYTES):
                self._advance(*self.progress)
                self._take(name, data)
        trace = files.with_notes(self._all_taken(), names, notes)
        files.require_lines(trace, ["-"])
        return trace

    def _follow(self) -> None:
        from dnntool.trace.read import files
        from dnntool.trace.read.rotation import Follower

        self._take("", b"")
        paths: list[str] = []
        with closing(Follower()) as follower:
            while not self._stopping.is_set():
                try:
                    paths = list(files.find_logs(self._paths))
                except files.NoLogError:  # a folder with nothing in it yet
                    pass
                except DnntoolError:  # a file may be gone for a moment while it is rotated
                    if not paths:
                        raise
                for path, data in follower.new_lines(paths):
                    self._advance(*self.progress)
                    self._take(files.display_name(path), data)
                self._stopping.wait(_POLL_SECONDS)
        raise _Stopped
