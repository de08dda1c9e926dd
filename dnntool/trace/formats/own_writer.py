"""Writes dnntool's own lines. Times are given in seconds, on the clock of oneDNN's timestamps.

A recorded program imports this, so it needs only the standard library.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote

MARKER = "dnntool_verbose,"
EXITING = ",exiting,"  # in the line that says that a program's Python begins to shut down
# Sampling slows a step, so only one that is this many times as long as usual is still warming up.
# The reader sets such a sample aside, and so the recorder has to take another.
COLD_SAMPLE = 2.0


@lru_cache(maxsize=65536)
def escaped(name: str) -> str:
    """Returns `name` in ASCII, with no comma, line break or marker."""
    return re.sub("(?i)_(?=verbose)", "%5F", quote(name, safe=" ()[]#/:=+<>", errors="replace"))


def span_line(kind: str, thread: str, name: str, start: float, end: float) -> str:
    """Returns the line of a scope, a sample, or the wall time of a recording."""
    return _line(f"{kind},{thread},{escaped(name)}", start, end)


def step_line(
    kind: str, thread: str, name: str, start: float, end: float, cpu: float, page_faults: int
) -> str:
    used = f"cpu_ms:{cpu * 1e3:.3f},page_faults:{page_faults}"
    return _line(f"step,{thread},{kind},{escaped(name)},{used}", start, end)


def operator_line(
    thread: str, phase: str, name: str, tensors: str, options: str, start: float, end: float
) -> str:
    return _line(f"op,{thread},{phase},{escaped(name)},{tensors},{options}", start, end)


def info_line(facts: Mapping[str, object]) -> str:
    fields = ",".join(f"{name}:{escaped(str(value))}" for name, value in facts.items())
    return f"{MARKER}v1,info,{fields}\n"


def _line(fields: str, start: float, end: float) -> str:
    return f"{MARKER}v1,{start * 1e3:.6f},{fields},{(end - start) * 1e3:.6f}\n"
