"""Reading logs from files, folders and standard input."""

import gzip
import io
import os
import re
import signal
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import BinaryIO, Literal, cast

import polars as pl

from dnntool.errors import DnntoolError
from dnntool.trace.read.blocks import LineTooLong
from dnntool.trace.read.reader import LogReader
from dnntool.trace.trace import Trace

LogPath = str | os.PathLike[str]
Progress = Callable[[int, int | None], None]  # bytes read, and their total if known

STDIN = "-"
HOW_TO_RECORD = (
    "To record a log, run\n"
    "  dnntool run -o run.log -- python your_program.py\n"
    "or set ONEDNN_VERBOSE=all (2 before oneDNN 3.2) and save the program's standard output."
)
_READ_BYTES = 1 << 20
_THREADS = 4  # more would wait for the steps that go in order
_CODECS: dict[bytes, Literal["xz", "bz2", "zst"]] = {
    b"\xfd7zXZ": "xz",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zst",
    b"\x50\x2a\x4d\x18": "zst",  # pzstd starts with a skippable frame
}


class NoLogError(DnntoolError):
    pass


class CutShort(DnntoolError):
    """The rest of a file cannot be unpacked. What came before it is still good."""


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
            for file in sorted(found, key=_natural_order):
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


def _natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def read_files(files: dict[str, bool], progress: Progress | None = None) -> Trace:
    """Reads the files that `find_logs` returned. The Trace may be empty."""
    sizes = [_size(file) for file in files]
    total = None if None in sizes else sum(filter(None, sizes))
    if total is None and sys.platform != "win32":
        # Polars makes system calls resume after Ctrl-C, so an idle pipe would never let go.
        signal.siginterrupt(signal.SIGINT, True)
    reader, skipped, done = LogReader(), {}, 0

    def advance(before: int, position: int) -> None:
        if progress:
            progress(before + position, total)

    for (file, is_named), size in zip(files.items(), sizes, strict=True):
        name = display_name(file)
        reader.start(name)
        try:
            _feed(reader, file, partial(advance, done))
        except CutShort as error:
            skipped[name] = f"{name}: {error}"
        except LineTooLong as error:
            if is_named:
                raise
            skipped[name] = str(error)
        except OSError as error:
            skipped[name] = f"{name}: {error.strerror}"
            if is_named:
                raise DnntoolError(f"cannot read {skipped[name]}") from error
        done += size or 0
    trace = reader.trace()
    with_lines = {source.path for source in trace.sources}
    for name in map(display_name, files):
        if name not in with_lines:
            skipped.setdefault(name, f"{name}: no oneDNN line")
    return trace.but(skipped=tuple(skipped.values()))


def _size(file: str) -> int | None:
    try:
        status = os.fstat(sys.stdin.fileno()) if file == STDIN else os.stat(file)
    except (OSError, AttributeError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _feed(reader: LogReader, file: str, advance: Callable[[int], None]) -> None:
    with nullcontext(sys.stdin.buffer) if file == STDIN else open(file, "rb") as raw:
        stream, count = _decompressing(raw), 0

        def read_into(room: memoryview) -> int:
            nonlocal count
            with _naming_corruption(stream is not raw):
                size = stream.readinto1(room)
            count += size
            advance(raw.tell() if raw.seekable() else count)
            return size

        reader.feed_from(read_into, min(pl.thread_pool_size(), _THREADS) if raw.seekable() else 1)


def decompressed(raw: BinaryIO) -> Iterator[bytes]:
    """Yields the unpacked content in pieces, each as soon as it arrives."""
    stream = _decompressing(raw)
    with _naming_corruption(stream is not raw):
        yield from iter(lambda: stream.read1(_READ_BYTES), b"")


def _decompressing(raw: BinaryIO) -> io.BufferedReader:
    """Picks the codec by content, as a browser may unpack a download and keep its name."""
    start = cast(io.BufferedReader, raw).peek(8)
    if start.startswith(b"PK\x03\x04"):
        raise CutShort("a zip archive; unpack it, and name the folder")
    # xopen's faster gzip drops its last buffer if the file is truncated, as after a crash.
    if start.startswith(b"\x1f\x8b"):
        return cast(io.BufferedReader, gzip.open(raw))
    for magic, codec in _CODECS.items():
        if start.startswith(magic):
            from xopen import xopen

            return cast(io.BufferedReader, xopen(raw, "rb", threads=0, format=codec))
    return cast(io.BufferedReader, raw)


@contextmanager
def _naming_corruption(is_compressed: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each codec raises its own type
        if not is_compressed:
            raise
        raise CutShort(f"the rest could not be decompressed ({error})") from error
