"""Keeps one slow kernel from using up the time of a run."""

from __future__ import annotations

import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from dnntool.checks.fuzz.scout import Case
from dnntool.execute.outcome import Cancelled

TOO_SLOW = "its implementation is slow, and had used up its share of the time"
_LEAST_SHARE = 0.1  # of the budget
_LEAST_S = 45.0  # for one piece of work; a hang must outlast the usual timeout twice


class Stop(threading.Event):
    """Set when the run ends. For one thread, it also counts as set while its time is up."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.local()

    def is_set(self) -> bool:
        return super().is_set() or monotonic() > getattr(self._thread, "deadline", math.inf)

    @contextmanager
    def after(self, seconds: float) -> Iterator[None]:
        """Abandon the work inside once it has taken this long, and go on after it."""
        self._thread.deadline = monotonic() + seconds
        try:
            yield
        except Cancelled:
            if super().is_set():
                raise
        finally:
            self._thread.deadline = math.inf


class Shares:
    """Counts the seconds that each kernel's problems took. Without a budget there is no limit."""

    def __init__(self, budget: float, timeout: float | None) -> None:
        self._budget, self._least = budget, max(_LEAST_S, 2.25 * (timeout or 0))
        self._spent: dict[tuple[str, str | None], float] = defaultdict(float)

    @property
    def _share(self) -> float:
        return self._budget * max(_LEAST_SHARE, 2 / max(len(self._spent), 1))

    @property
    def longest(self) -> float:
        """The seconds that checking one problem, or shrinking one failure, may take."""
        return max(self._share, self._least)

    def charge(self, case: Case, seconds: float) -> None:
        self._spent[case.problem.kind, case.impl] += seconds

    def is_used_up(self, case: Case) -> bool:
        return self._spent[case.problem.kind, case.impl] > self._share
