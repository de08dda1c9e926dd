"""Reading logs from files, folders and standard input."""

import os
import signal
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import cast

import polars as pl

from dnntool.errors import DnntoolError
from dnntool.trace.read.blocks import LineTooLong
from dnntool.trace.read.reader import LogReader
from dnntool.trace.read.rotation import Copies
from dnntool.trace.read.saved.archives import Notes, Stream, natural_order, texts_in
from dnntool.trace.trace import Trace

LogPath = str | os.PathLike[str]
Progress = Callable[[int, int | None], None]  # bytes read, and their total if known

STDIN = "-"
HOW_TO_RECORD = (
    "To record a log, run\n"
    "  dnntool run -o run.log -- python your_program.py\n"
    "or set ONEDNN_VERBOSE=all (2 before oneDNN 3.2) and save the program's standard output."
)
_THREADS = 4  # more would wait for the steps that go in order


class NoLogError(DnntoolError):
    pass


def read_text(text: str | bytes, name: str = "<text>") -> Trace:
    """Returns the Trace of verbose lines held in memory. It may be empty."""
    reader = LogReader(name)
    reader.feed(text.encode(errors="replace") if isinstance(text, str) else text)
    return reader.trace()


def read_logs(paths: Iterable[LogPath], progress: Progress | None = None) -> Trace:
    """Reads files, folders or `-`, compressed or not, into one Trace."""
    files = find_logs(paths)
    trace = read_files(files, progress)
    require_lines(trace, files)
    return trace


def require_lines(trace: Trace, files: Iterable[str]) -> None:
    if trace.is_empty and trace.scopes.is_empty():
        names = [display_name(file) for file in files]
        where = names[0] if len(names) == 1 else f"{len(names)} files"
        causes = "".join(f"\n{note}" for note in trace.skipped[:5] if "no oneDNN" not in note)
        raise NoLogError(f"no oneDNN verbose line in {where}.{causes}\n{HOW_TO_RECORD}")


def display_name(file: str) -> str:
    return "<stdin>" if file == STDIN else os.fsencode(file).decode(errors="replace")


def find_logs(paths: Iterable[LogPath]) -> dict[str, bool]:
    """Maps each file, once, to whether the user named it rather than its folder."""
    files: dict[str, tuple[str, bool]] = {}
    for path in (os.fspath(given) for given in paths):
        if path != STDIN and os.path.isdir(path):
            found = list(_files_under(os.path.normpath(path), set()))
            if not found:
                raise NoLogError(f"the folder {path} has no files.\n{HOW_TO_RECORD}")
            for file in sorted(found, key=natural_order):
                files.setdefault(os.path.realpath(file), (file, False))
        elif path == STDIN and sys.stdin is None:
            raise DnntoolError("standard input is closed")
        elif path == STDIN or os.path.exists(path):
            files[os.path.realpath(path)] = (path, True)
        else:
            raise DnntoolError(f"cannot read {path}: no such file or folder")
    if not files:
        raise DnntoolError("name a log file, a folder of logs, or - for standard input")
    return dict(files.values())


def _files_under(folder: str, seen: set[str]) -> Iterator[str]:
    """Yields files, and also broken links and unreadable folders, so that they are reported."""
    seen.add(os.path.realpath(folder))
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        yield folder
        return
    for path in (os.path.join(folder, name) for name in names if not name.startswith(".")):
        if os.path.isdir(path):
            if os.path.realpath(path) not in seen:
                yield from _files_under(path, seen)
        elif os.path.isfile(path) or not os.path.exists(path):  # a pipe would block
            yield path


def read_files(files: dict[str, bool], progress: Progress | None = None) -> Trace:
    """Reads the files that `find_logs` returned. The Trace may be empty."""
    sizes = [_size(file) for file in files]
    total = None if None in sizes else sum(filter(None, sizes))
    if total is None and sys.platform != "win32":
        # Polars makes system calls resume after Ctrl-C, so an idle pipe would never let go.
        signal.siginterrupt(signal.SIGINT, True)
    reader, copies, done = LogReader(), Copies(), 0
    notes: Notes = {}
    names: list[str] = []

    def advance(before: int, position: int) -> None:
        if progress:
            progress(before + position, total)

    for (file, is_named), size in zip(files.items(), sizes, strict=True):
        name = display_name(file)
        try:
            if not is_named and (original := copies.original_of(file)):
                notes[name] = f"a copy of what {display_name(original)} has"
            else:
                names += _feed(reader, file, is_named, notes, partial(advance, done))
        except OSError as error:
            notes[name] = str(error.strerror)
            if is_named:
                raise DnntoolError(f"cannot read {name}: {error.strerror}") from error
        done += size or 0
    return with_notes(reader.trace(), names, notes)


def with_notes(trace: Trace, names: Iterable[str], notes: Notes) -> Trace:
    """Adds `notes` to what the Trace skipped, and each of `names` that had no record."""
    known = {source.path for source in trace.sources} | notes.keys()
    empty = {name: "no oneDNN line" for name in names if name not in known}
    skipped = (f"{name}: {note}" for name, note in (notes | empty).items())
    return trace.but(skipped=(*skipped, *trace.skipped))


def _size(file: str) -> int | None:
    try:
        status = os.fstat(sys.stdin.fileno()) if file == STDIN else os.stat(file)
    except (OSError, AttributeError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _feed(
    reader: LogReader, file: str, is_named: bool, notes: Notes, advance: Callable[[int], None]
) -> list[str]:
    """Feeds each text in `file` to the reader, and returns their names."""
    names, count = [], 0
    with nullcontext(sys.stdin.buffer) if file == STDIN else open(file, "rb") as raw:

        def read_into(stream: Stream, room: memoryview) -> int:
            nonlocal count
            size = stream.readinto1(room)
            count += size
            advance(raw.tell() if raw.seekable() else count)
            return size

        threads = min(pl.thread_pool_size(), _THREADS) if raw.seekable() else 1
        for name, stream in texts_in(cast(Stream, raw), display_name(file), notes):
            names.append(name)
            reader.start(name)
            try:
                reader.feed_from(partial(read_into, stream), threads)
            except LineTooLong as error:
                if is_named and name == display_name(file):
                    raise
                notes[name] = str(error).removeprefix(f"{name} ")
    return names
