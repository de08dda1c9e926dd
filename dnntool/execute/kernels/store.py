"""Files that outlive a run, in the user's cache folder."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def stored_file(name: str, write: Callable[[Path], object]) -> Path:
    """Return a file's path, writing it only if absent. The name must identify the contents."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dnntool")
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as unfinished:
            write(Path(unfinished, name))
            os.replace(Path(unfinished, name), folder / name)
    return folder / name
