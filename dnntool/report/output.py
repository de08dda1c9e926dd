"""Writes files so that they appear whole or not at all, and replace nothing without `force`."""

import atexit
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dnntool.errors import DnntoolError

PathLike = str | os.PathLike[str]

_ENDING_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]


def check_destination(path: PathLike, *, force: bool = False) -> None:
    """Raises if `path` would be refused. Call it before long work, so that none is wasted."""
    target = Path(path)
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise DnntoolError(f"{path} is a folder; name a file")
    folder = Path(os.path.realpath(target)).parent
    if not folder.is_dir():
        raise DnntoolError(f"cannot write {path}: its folder does not exist")
    if os.fspath(path) != "-" and not target.exists() and not os.access(folder, os.W_OK):
        raise DnntoolError(f"cannot write {path}: its folder is not writable")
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
    with _removed_afterwards(draft):
        try:
            with open(draft, "xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if not force:
                try:
                    return os.link(draft, target)  # unlike a rename, fails if the name is taken
                except OSError:
                    if target.exists():  # otherwise the file system has no hard links
                        raise _exists(path) from None
            os.replace(draft, target)
        except OSError as error:
            raise DnntoolError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _removed_afterwards(draft: Path) -> Iterator[None]:
    """Removes `draft` after the block, also if a signal or an exit cuts the block short."""

    def remove() -> None:
        with suppress(OSError):
            draft.unlink()

    def remove_and_die(number: int, frame: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as undo:
        undo.callback(atexit.unregister, atexit.register(remove))  # for a daemon thread's block
        if threading.current_thread() is threading.main_thread():
            for number in _ENDING_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    undo.callback(signal.signal, number, signal.signal(number, remove_and_die))
        undo.callback(remove)
        yield


def write_text(path: PathLike, text: str, *, force: bool = False) -> None:
    with atomic_file(path, force=force) as stream:
        stream.write(text.encode(errors="replace"))


def _exists(path: PathLike) -> DnntoolError:
    return DnntoolError(f"{path} exists; replace it with --force (force=True in Python)")
