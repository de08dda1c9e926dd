"""Times work without the time that its thread stood in the scheduler's queue.

On a busy machine a call longer than a time slice is always interrupted and a shorter one seldom,
so plain wall time would turn a small difference into a large and repeatable one.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from glob import glob
from time import perf_counter_ns

CROWDED = 0.25  # of the time, spent waiting for a core, from which a machine counts as busy
_STATISTICS = "/proc/thread-self/schedstat"


def queued_ms(path: str = _STATISTICS) -> float:
    """Return how long this thread has waited for a core, or 0 if the system does not say."""
    with suppress(OSError), open(path, "rb") as statistics:
        return int(statistics.read().split()[1]) / 1e6
    return 0.0


def all_queued_ms() -> float:
    """Return how long all the threads of this process have waited for a core, added up."""
    return sum(map(queued_ms, glob("/proc/self/task/*/schedstat")))


class Clock:
    """A stopwatch, to be used only by the thread that creates it."""

    def __init__(self) -> None:
        self.queued_ns = 0
        self._statistics: int | None = None
        with suppress(OSError):  # a kernel option
            self._statistics = os.open(_STATISTICS, os.O_RDONLY)

    def time_ms(self, steps: Iterable[Callable[[], object]], *, is_alone: bool) -> float:
        """Time the steps. The wait for a core is left out only if they use no other thread."""
        outer_start, queued_before = perf_counter_ns(), self._queued()
        start = perf_counter_ns()
        for step in steps:
            step()
        elapsed = perf_counter_ns() - start
        queued = self._queued() - queued_before
        outer = perf_counter_ns() - outer_start
        self.queued_ns += queued
        if not is_alone:
            return elapsed / 1e6
        # The wait may have fallen between the outer and the inner readings.
        return max(min(elapsed, outer - queued), 1) / 1e6

    def _queued(self) -> int:
        if self._statistics is None:
            return 0
        return int(os.pread(self._statistics, 64, 0).split()[1])
