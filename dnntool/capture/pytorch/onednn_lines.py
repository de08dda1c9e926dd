"""Keeps the log of a long run bounded: from some point on, oneDNN logs only in samples."""

from __future__ import annotations

import torch

from dnntool.capture import own_lines, switches
from dnntool.capture.clock import now
from dnntool.trace.formats.own_writer import span_line

# A ResNet logs 4 MB a second. Both limits must be passed, so that benchmarks keep every line.
MAX_STEPS, MAX_SECONDS = 500, 30.0

_is_thinned = False


def thin_out() -> None:
    global _is_thinned
    if not _is_thinned and torch.backends.mkldnn.is_available():
        _is_thinned = True
        set_in_sample(False)
        own_lines.add(span_line("thinned", own_lines.this_thread(), "", now(), now()))


def set_in_sample(is_in_sample: bool) -> None:
    if _is_thinned:
        switches.set_torch_level(2 if is_in_sample else 0)


def restore() -> None:
    """Makes oneDNN log everything again."""
    global _is_thinned
    set_in_sample(True)
    _is_thinned = False
