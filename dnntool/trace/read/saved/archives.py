"""Finds the texts in a file that may be compressed, an archive or a document, to any depth.

Each kind is told by its content, as a browser may unpack a download and keep its name.
"""

import gzip
import io
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any, Literal, TypeAlias

Stream: TypeAlias = "io.BufferedReader[Any]"
Notes = dict[str, str]  # why a file or member, by name, was not read to its end
Read = Callable[[], bytes]  # returns the next piece, or nothing at the end
Parts = Iterator[tuple[str, Read]]

MAX_DEPTH = 8
_READ_BYTES = 1 << 16  # at most this much is lost where an archive is cut short
_CODECS: dict[bytes, Literal["xz", "bz2", "zst"]] = {
    b"\xfd7zXZ": "xz",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zst",
    b"\x50\x2a\x4d\x18": "zst",  # pzstd starts with a skippable frame
}
_OFFICE = "an office document; save it as CSV or plain text"
_UNREADABLE = {
    b"7z\xbc\xaf": "a 7-Zip archive; unpack it",
    b"Rar!\x1a": "a RAR archive; unpack it",
    b"\x04\x22\x4d\x18": "compressed with LZ4; unpack it",
    b"%PDF-": "a PDF document; save it as plain text",
    b"\xd0\xcf\x11\xe0": _OFFICE,
}
_NOTEBOOK = re.compile(rb'\{\s*"(?:cells|nbformat(?:_minor)?)"\s*:|\{\s*"metadata".*"cells"', re.S)
_PAGE = re.compile(
    rb"<(?:!doctype|!--|\?xml|html|head|meta|body|div|span|p|pre|code|table|testsuites?)[\s>]", re.I
)
_MAIL = re.compile(
    rb"(?:From .*\n)?(?:[\w-]+:.*\n|[ \t]+\S.*\n)*?(?:MIME-Version|Content-Transfer-Encoding):",
    re.I,
)


class _Refused(Exception):
    """A file is of a kind that cannot be read. The message says what to do."""


def natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def texts_in(
    stream: Stream, name: str, notes: Notes, depth: int = 0
) -> Iterator[tuple[str, Stream]]:
    """Yields the name and a stream of each text. A plain file yields `stream` itself.

    A text ends where it cannot be unpacked any further, and `notes` is given the reason.
    """
    unpack = _unpacker(stream.peek(512)[:8192])
    if not unpack:
        yield name, stream
        return
    with _noting_failure(name, notes):
        if depth == MAX_DEPTH:
            raise _Refused(f"packed more than {MAX_DEPTH} times over")
        for member, read in unpack(stream):
            inner = f"{name}/{member}" if member else name
            content = io.BufferedReader(_Unpacked(read, inner, notes), _READ_BYTES)
            yield from texts_in(content, inner, notes, depth + 1)


@contextmanager
def _noting_failure(name: str, notes: Notes) -> Iterator[None]:
    try:
        yield
    except _Refused as error:
        notes.setdefault(name, str(error))
    except Exception as error:  # each codec and archive raises its own types
        notes.setdefault(name, f"the rest could not be decompressed ({error})")


class _Unpacked(io.RawIOBase):
    """A stream of what `read` returns, which ends at the first failure."""

    def __init__(self, read: Read, name: str, notes: Notes) -> None:
        self._read, self._name, self._notes = read, name, notes
        self._piece = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, room: Any) -> int:
        if not self._piece:
            with _noting_failure(self._name, self._notes):
                self._piece = memoryview(self._read())
        if not self._piece:
            self._read = bytes
        size = min(len(room), len(self._piece))
        room[:size], self._piece = self._piece[:size], self._piece[size:]
        return size


def _unpacker(start: bytes) -> Callable[[Stream], Parts] | None:
    if start.startswith((b"\x1f\x8b", *_CODECS)):
        return _decompressed
    if start.startswith(b"PK\x03\x04"):
        return _zip_members
    if start[257:263] in (b"ustar\0", b"ustar "):
        return _tar_members
    for magic, advice in _UNREADABLE.items():
        if start.startswith(magic):
            return partial(_refuse, advice)
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if _NOTEBOOK.match(text) or _PAGE.match(text) or _MAIL.match(text):
        return partial(_document_parts, text)
    return None


def _refuse(advice: str, _stream: Stream) -> Parts:
    raise _Refused(advice)


def _decompressed(stream: Stream) -> Parts:
    codec = next((_CODECS[magic] for magic in _CODECS if stream.peek(8).startswith(magic)), None)
    unpacked: Any
    if codec:
        from xopen import xopen

        unpacked = xopen(stream, "rb", threads=0, format=codec)
    else:  # xopen's faster gzip drops its last buffer if the file is truncated, as after a crash
        unpacked = gzip.open(stream)  # noqa: SIM115
    yield "", partial(unpacked.read1, 16 * _READ_BYTES)


def _is_hidden(member: str) -> bool:
    return bool(re.search(r"(?:^|/)(?:\.[^./]|__MACOSX/)", member))


def _zip_members(stream: Stream) -> Parts:
    import tempfile
    import zipfile

    with ExitStack() as stack:
        file: IO[bytes] = stream
        if not stream.seekable():  # the list of members is at the end
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = archive.namelist()
        if "[Content_Types].xml" in names or {"mimetype", "content.xml"} <= set(names):
            raise _Refused(_OFFICE)
        # GitHub Actions packs each job's log whole, and again by step in a folder.
        jobs = tuple(
            f"{job[1]}/" for name in names if (job := re.fullmatch(r"\d+_(.+)\.txt", name))
        )

        def pieces(member: zipfile.ZipInfo) -> Iterator[bytes]:
            if member.flag_bits & 1:
                raise _Refused("encrypted; unpack it")
            with archive.open(member) as content:
                yield from iter(partial(content.read, _READ_BYTES), b"")

        for member in sorted(archive.infolist(), key=lambda each: natural_order(each.filename)):
            name = member.filename
            if not (member.is_dir() or _is_hidden(name) or name.startswith(jobs)):
                yield name, partial(next, pieces(member), b"")


def _tar_members(stream: Stream) -> Parts:
    import tarfile

    mode: Any = "r:" if stream.seekable() else "r|"
    with tarfile.open(fileobj=stream, mode=mode, errors="replace") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content and not _is_hidden(member.name):
                yield member.name.removeprefix("./"), partial(content.read, _READ_BYTES)


def _document_parts(start: bytes, stream: Stream) -> Parts:
    from dnntool.trace.read.saved import documents  # its parsers are slow to load

    if _PAGE.match(start):
        yield "", partial(next, documents.page_text(stream), b"")
        return
    content = stream.read(documents.MAX_BYTES + 1)
    if len(content) > documents.MAX_BYTES:
        raise _Refused(f"a notebook or mail over {documents.MAX_BYTES >> 20} MiB; save it as text")
    parts = documents.notebook_parts if _NOTEBOOK.match(start) else documents.mail_parts
    for name, text in parts(content):
        yield name, io.BytesIO(text).read
