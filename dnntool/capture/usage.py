"""Measures the wall time, CPU time and page faults of a step, and writes its line."""

from __future__ import annotations

import sys
import time
from typing import NamedTuple

from dnntool.capture import own_lines
from dnntool.capture.clock import now
from dnntool.trace.formats.own_writer import step_line

if sys.platform != "win32":
    import resource


class Usage(NamedTuple):
    """What the process has used so far. Times are in seconds."""

    time: float
    cpu: float
    page_faults: int


def usage() -> Usage:
    if sys.platform == "win32":
        return Usage(now(), time.process_time(), 0)
    used = resource.getrusage(resource.RUSAGE_SELF)
    return Usage(now(), used.ru_utime + used.ru_stime, used.ru_minflt + used.ru_majflt)


def write_step(kind: str, name: str, start: Usage, end: Usage) -> None:
    """Logs a candidate for a step. Candidates may nest; the reader keeps the outermost."""
    used = end.cpu - start.cpu, end.page_faults - start.page_faults
    own_lines.add(step_line(kind, own_lines.this_thread(), name, start.time, end.time, *used))
