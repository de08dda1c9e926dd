"""Python stack frames, as reports show them."""

import os
import re
from collections.abc import Iterable

_FRAMES_SHOWN = 6


def users_frames(frames: Iterable[tuple[str, int | None, str]]) -> tuple[str, ...]:
    """Format the first few frames that are neither dnntool's nor the standard library's."""
    ours = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen")
    standard = re.compile(re.escape(os.path.dirname(os.__file__)) + "/(?!site-packages)")
    kept = [
        f"{name} {file}:{line}"
        for file, line, name in frames
        if "/checks/gallery/" in file or not (file.startswith(ours) or standard.match(file))
    ]
    return tuple(kept[:_FRAMES_SHOWN])
