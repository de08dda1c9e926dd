"""Writes files so that they appear whole or not at all, and replace nothing without `force`."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dnntool.errors import DnntoolError

PathLike = str | os.PathLike[str]


def check_destination(path: PathLike, *, force: bool = False) -> None:
    """Raises if `path` would be refused. Call it before long work, so that none is wasted."""
    target = Path(path)
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise DnntoolError(f"{path} is a folder; name a file")
    if not Path(os.path.realpath(target)).parent.is_dir():
        raise DnntoolError(f"cannot write {path}: its folder does not exist")
    if target.is_file() and not force:
        raise _exists(path)


@contextmanager
def atomic_file(path: PathLike, *, force: bool = False) -> Iterator[BinaryIO]:
    """Yields a binary file that gets the name `path` when the block ends without an exception."""
    check_destination(path, force=force)
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:  # a pipe or a device: renaming would destroy it
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if not force:
            try:
                return os.link(draft, target)  # unlike a rename, this fails if the name is taken
            except OSError:
                if target.exists():  # otherwise the file system has no hard links
                    raise _exists(path) from None
        os.replace(draft, target)
    except OSError as error:
        raise DnntoolError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: PathLike, text: str, *, force: bool = False) -> None:
    with atomic_file(path, force=force) as stream:
        stream.write(text.encode(errors="replace"))


def _exists(path: PathLike) -> DnntoolError:
    return DnntoolError(f"{path} exists; replace it with --force (force=True in Python)")
