"""The words of benchdnn command lines and batch files, with `--batch=` followed."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dnntool.errors import DnntoolError

COMMAND_LINE = "<command line>"
MAX_WORDS = 3_000_000  # includes can multiply a few small files without bound

_MAX_DEPTH = 64
_MAX_FILE_BYTES = 64 << 20
_HEAD_BYTES = 1 << 16
_WORD = re.compile(
    r"(\S*/)?benchdnn|--[a-z]\S*|-v[0-9]+"
    r"|[0-9]+(x[0-9]+)*([:_n]\S*)?|(g|mb|[io][cdhw]|[lt]|s[il]c|d[hi]c)[0-9]\S*"
)


class Word(NamedTuple):
    text: str
    path: str
    line: int


def is_program(word: str) -> bool:
    return not word.startswith("-") and word.rpartition("/")[2] in ("benchdnn", "benchdnn.exe")


def is_batch_file(path: str | os.PathLike[str]) -> bool:
    """Return whether a file begins with nothing but benchdnn's options and descriptors."""
    if not os.path.isfile(path):  # reading from a pipe would use it up
        return False
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    if len(head) == _HEAD_BYTES:
        head = head.rpartition(b"\n")[0]
    words = [word.text for word in _split(head.decode(errors="replace"), "")]
    return bool(words) and all(_WORD.fullmatch(word) and "_verbose," not in word for word in words)


def _split(text: str, path: str) -> Iterator[Word]:
    """Split as benchdnn does: # starts a comment, and a final backslash joins the next word on."""
    last: Word | None = None
    goes_on = False
    for number, line in enumerate(text.split("\n"), start=1):
        for part in line.split():
            if part.startswith("#"):
                break
            if last and (goes_on or part == "\\"):
                last = last._replace(text=last.text + part.removesuffix("\\"))
            else:
                if last:
                    yield last
                last = Word(part.removesuffix("\\"), path, number)
            goes_on = part.endswith("\\")
    if last:
        yield last


@dataclass
class Words:
    """Yields words, and in the place of each `--batch=FILE` those of the file."""

    count: int = 0
    folders: dict[Path, None] = field(default_factory=dict)  # of the files so far, in order
    files: dict[Path, list[Word]] = field(default_factory=dict)

    def of_command(self, text: str) -> Iterator[Word]:
        try:
            parts = shlex.split(text.replace("\\\n", ""))
        except ValueError as error:
            raise DnntoolError(f"{text[:200]!r} is not a command line: {error}") from None
        return self._expanded([Word(part, COMMAND_LINE, 1) for part in parts], ())

    def of_file(self, path: Path, including: tuple[Path, ...] = ()) -> Iterator[Word]:
        real = path.resolve()
        if real in including:
            raise DnntoolError(f"the batch file {path} includes itself")
        if len(including) >= _MAX_DEPTH:
            raise DnntoolError(f"{path}: batch files are nested more than {_MAX_DEPTH} deep")
        if real not in self.files:
            try:
                if path.stat().st_size > _MAX_FILE_BYTES:
                    raise DnntoolError(f"{path} is over {_MAX_FILE_BYTES >> 20} MiB; split it")
                self.files[real] = list(_split(path.read_text(errors="replace"), str(path)))
            except OSError as error:
                raise DnntoolError(f"cannot read {path}: {error.strerror}") from None
        self.folders[path.parent] = None
        return self._expanded(self.files[real], (*including, real))

    def _expanded(self, words: list[Word], including: tuple[Path, ...]) -> Iterator[Word]:
        for word in words:
            is_include = word.text.startswith("--batch=")
            self.count += 100 if is_include else 1  # finding a file takes that much longer
            if self.count > MAX_WORDS:
                raise DnntoolError(f"the batch has over {MAX_WORDS:,} words; run a part of it")
            if is_include:
                yield from self.of_file(self._locate(word), including)
            else:
                yield word

    def _locate(self, word: Word) -> Path:
        """Look beside the including file, in the current folder, and beside the earlier files."""
        name = word.text.removeprefix("--batch=")
        for folder in Path(word.path).parent, Path(), *self.folders:
            if os.path.isfile(folder / name):
                return Path(os.path.normpath(folder / name))
        place = word.path if word.path == COMMAND_LINE else f"{word.path}:{word.line}"
        raise DnntoolError(f"{place}: there is no batch file {name[:200]!r}")
