"""Files that outlive a run, in the user's cache folder."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def stored_file(name: str, write: Callable[[Path], object]) -> Path:
    """Return a file's path, writing it only if absent. The name must identify the contents.

    Only the user can read it: a snapshot of a kernel holds whatever the kernel refers to.
    """
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dnntool")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:  # it was there before, perhaps with files that all can read
        folder.chmod(0o700)
    if not (folder / name).exists():
        with tempfile.TemporaryDirectory(dir=folder) as unfinished:
            write(path := Path(unfinished, name))
            path.chmod(0o600)
            os.replace(path, folder / name)
    return folder / name
