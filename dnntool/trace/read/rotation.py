"""Recognises a log by its content, so that it counts once however it is rotated or rewritten."""

import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from dnntool.trace.read.saved.archives import Stream, texts_in

_READ_BYTES = 1 << 20
_KEPT_BYTES = 1 << 14  # of each end of what was read, to know it again
_PACKED = r"(?:\.(?:gz|xz|bz2|zst))?$"
_ROTATED = rf"(?:[.-][0-9][0-9_-]*|\.bak|\.old|~)?{_PACKED}"


class Copies:
    """Finds the files in a folder whose whole content is also in a rotated file beside them."""

    def __init__(self) -> None:
        self._families: dict[str, dict[str, list[str]]] = {}

    def original_of(self, path: str) -> str | None:
        folder, name = os.path.split(path)
        with suppress(OSError):  # reading the file will report it
            for other in self._relatives(folder, name):
                other_path = os.path.join(folder, other)
                if os.path.isfile(other_path) and not os.path.samefile(path, other_path):
                    surplus = _surplus(other_path, path)
                    if surplus is not None and (surplus or other < name):
                        return other_path
        return None

    def _relatives(self, folder: str, name: str) -> Iterator[str]:
        """Yields no `run.log.1` for `run.log.0`, as these may be ranks that printed the same."""
        if folder not in self._families:
            self._families[folder] = defaultdict(list)
            for other in sorted(os.listdir(folder or ".")):
                self._families[folder][_family(other)].append(other)
        base, unpacked = _family(name), re.sub(_PACKED, "", name)
        for other in self._families[folder][base]:
            if other != name and (base in (name, other) or re.sub(_PACKED, "", other) == unpacked):
                yield other


def _family(path: str) -> str:
    return re.sub(_ROTATED, "", path)


def _surplus(path: str, part_path: str) -> bool | None:
    """Tells whether `path` has more than `part_path`, or returns None if it starts otherwise."""
    with open(path, "rb") as file, open(part_path, "rb") as part_file:
        texts = texts_in(file, "", {}), texts_in(part_file, "", {})
        (name, whole), (part_name, part) = (next(each, ("none", file)) for each in texts)
        if name or part_name or not part.peek(1):  # an archive, or an empty file
            return None
        while data := part.read(_KEPT_BYTES):
            if whole.read(len(data)) != data:
                return None
        return bool(whole.read(1))


@dataclass(eq=False)
class _Log:
    """What has been read of one log, whichever files it has been in."""

    name: str
    size: int = 0
    head: bytes = b""
    tail: bytes = b""
    partial: bytes = b""  # a last line that has not ended yet

    def is_in(self, file: IO[bytes]) -> bool:
        """Tells whether `file` goes on from this log, or is a copy of it that is not yet whole."""
        file.seek(0)
        if not self.head.startswith(file.read(len(self.head))):
            return False
        file.seek(self.size - len(self.tail))
        return self.tail.startswith(file.read(len(self.tail)))

    def new_lines(self, file: IO[bytes]) -> Iterator[tuple[str, bytes]]:
        file.seek(self.size)
        while data := file.read(_READ_BYTES):
            self.size += len(data)
            self.head += data[: _KEPT_BYTES - len(self.head)]
            self.tail = (self.tail + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]
            whole, end, self.partial = (self.partial + data).rpartition(b"\n")
            yield self.name, whole + end
            if len(self.partial) > _READ_BYTES:
                yield from self.last_line()

    def last_line(self) -> Iterator[tuple[str, bytes]]:
        partial, self.partial = self.partial, b""
        if partial:
            yield self.name, partial + b"\n"


class Follower:
    """Yields the lines that are new in some files, each time that it is asked."""

    def __init__(self) -> None:
        self._logs: list[_Log] = []
        self._held: dict[str, _Log] = {}  # by the name of a file, or of a member of an archive
        self._open: dict[str, Stream] = {}
        self._states: dict[str, tuple[int, int, int]] = {}

    def new_lines(self, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yields whole lines, with the path under which their log was first seen."""
        left = [moved for path in list(self._open) if (moved := self._moved_away(path))]
        for log, file in left:  # a program may have written to the file before it was moved
            with file:
                if log.is_in(file):
                    yield from log.new_lines(file)
        for path in paths:
            with suppress(FileNotFoundError):  # it may be gone while it is rotated
                yield from self._read(path)
        for log in self._logs:
            if log.partial and self._held.get(log.name) is not log:
                yield from log.last_line()

    def close(self) -> None:
        for file in self._open.values():
            file.close()

    def _moved_away(self, path: str) -> tuple[_Log, Stream] | None:
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(path), os.fstat(self._open[path].fileno())):
                return None
        del self._states[path]
        return self._held.pop(path), self._open.pop(path)

    def _read(self, path: str) -> Iterator[tuple[str, bytes]]:
        status = os.stat(path)
        state = status.st_ino, status.st_size, status.st_mtime_ns
        if self._states.get(path) == state:
            return
        file = open(path, "rb")  # noqa: SIM115
        if old := self._open.pop(path, None):
            old.close()
        self._states[path] = state
        for name, stream in texts_in(file, path, {}):  # an archive may be still being written
            if stream is file:
                self._open[path] = file
                yield from self._go_on(name, file)
                return
            with tempfile.SpooledTemporaryFile(16 * _READ_BYTES) as unpacked:
                shutil.copyfileobj(stream, unpacked)
                yield from self._go_on(name, unpacked)
        file.close()

    def _go_on(self, name: str, file: IO[bytes]) -> Iterator[tuple[str, bytes]]:
        log = own = self._held.get(name)
        if not own or not own.size or not own.is_in(file):
            known = (old for old in reversed(self._logs) if self._may_be_in(old, name))
            log = next((old for old in known if old.is_in(file)), None)
        if not log:
            log = own if own and not own.size else _Log(name)
            if log is not own:
                self._logs.append(log)
        self._held[name] = log
        yield from log.new_lines(file)

    def _may_be_in(self, log: _Log, name: str) -> bool:
        """Two ranks may print the same, so only a rotated name or a vacated one is believed."""
        base = _family(log.name)
        is_rotated = name == log.name or re.match(rf"{re.escape(log.name)}\W", name)
        is_vacated = self._held.get(log.name) is not log and base == _family(name)
        return bool(log.size and (is_rotated or is_vacated or log not in self._held.values()))
