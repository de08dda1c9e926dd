"""Changes the order in which a kernel's threads run, to bring out a race that seldom varies."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def disturbed(number: int) -> Iterator[None]:
    """Schedule this process's threads in the way with this number. Every fourth is the usual one.

    On a single core, a woken thread either displaces the one that woke it or waits for it to
    block, depending on their policies. So each thread gets to be first, and to be last.
    """
    cores, before = sorted(os.sched_getaffinity(0)), {}
    threads = sorted(map(int, os.listdir("/proc/self/task"))) if number % 4 else []
    for position, thread in enumerate(threads):
        with suppress(OSError):  # it has ended, or the system does not allow this
            before[thread] = os.sched_getaffinity(thread), os.sched_getscheduler(thread)
            core = cores[(position if number % 4 == 1 else number // 4) % len(cores)]
            os.sched_setaffinity(thread, {core})
            if number % 4 == 3 and before[thread][1] == os.SCHED_OTHER:
                os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        if before:
            _restore(before)


def _restore(before: dict[int, tuple[set[int], int]]) -> None:
    usual = next(iter(before.values()))  # for threads that started meanwhile, and inherited ours
    for thread in map(int, os.listdir("/proc/self/task")):
        affinity, policy = before.get(thread, usual)
        with suppress(OSError):
            os.sched_setaffinity(thread, affinity)
            if policy == os.SCHED_OTHER:
                os.sched_setscheduler(thread, policy, os.sched_param(0))
