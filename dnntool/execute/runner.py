"""The runner behind replay, tune, check, conformance and the UI's jobs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Event
from time import monotonic
from typing import TypeVar

from dnntool.errors import DnntoolError
from dnntool.execute.journal import Progress
from dnntool.execute.outcome import Cancelled, Outcome, Work, attempt
from dnntool.execute.worker import Worker

T = TypeVar("T")
R = TypeVar("R")

OUT_OF_TIME = "not run: the time budget was spent"


def require_positive(**options: float | None) -> None:
    """Raise an error that names the first option that is set and is not a positive number."""
    for name, value in options.items():
        if value is not None and not 0 < value < math.inf:
            raise DnntoolError(f"{name} must be a positive number, not {value}")


class Runner:
    """Runs jobs one after another, with progress, cancelling and a retry after a crash.

    A job is any function without arguments that can be pickled. It runs in `worker`, or in this
    process if that is None. `deadline`, a value of `time.monotonic`, shortens every timeout.
    """

    def __init__(
        self,
        worker: Worker | None,
        progress: Progress | None = None,
        cancel: Event | None = None,
        deadline: float = math.inf,
    ) -> None:
        self.worker, self.cancel, self.deadline = worker, cancel or Event(), deadline
        self._progress = progress or (lambda done, total, text: None)
        self._position = 0, 0, ""
        self._set_up: Work | None = None

    def map(self, work: Callable[[T], R], items: Sequence[T], title: Callable[[T], str]) -> list[R]:
        """Call `work` on each item, reporting progress. A cancel leaves the list short."""
        results: list[R] = []
        with suppress(Cancelled):
            for item in items:
                self._position = len(results), len(items), title(item)
                self._progress(*self._position)
                if self.cancel.is_set():
                    raise Cancelled
                results.append(work(item))
            self._progress(len(items), len(items), "")
        return results

    def report(self, activity: str) -> None:
        """Report progress within the current item of `map`."""
        done, total, title = self._position
        self._progress(done, total, f"{title}: {activity}")

    def set_up(self, job: Work) -> Outcome:
        """Run a job that later jobs depend on. It is repeated whenever the worker restarts."""
        self._set_up = None
        outcome = self.run(job)
        self._set_up = job
        return outcome

    def run(
        self,
        job: Work,
        timeout: float = math.inf,
        *,
        retry_if: Callable[[Outcome], bool] | None = None,
        retry_with: Work | None = None,
    ) -> Outcome:
        """Run one job, allowing `timeout` seconds for each of its phases. May raise Cancelled.

        A crash in a worker that ran other jobs first may be their fault, so the job runs again
        in a fresh one. `retry_if` replaces that rule, and `retry_with` the job of the second run.
        """
        was_used = self.worker is not None and self.worker.is_used
        outcome = self._run_once(job, timeout)
        if outcome.crashed and (retry_if(outcome) if retry_if else was_used):
            return replace(self._run_once(retry_with or job, timeout), first_try=outcome)
        return outcome

    def restart(self) -> None:
        """Make the next job run in a fresh worker."""
        if self.worker:
            self.worker.close()

    def _run_once(self, job: Work, timeout: float) -> Outcome:
        if self._set_up and job is not self._set_up and self.worker and not self.worker.is_used:
            prepared = self._run_once(self._set_up, math.inf)
            if prepared.status != "passed":
                self.restart()  # so that the next job tries the set-up again
                return prepared
        timeout = min(timeout, self.deadline - monotonic())
        if timeout <= 0:
            return Outcome("skipped", reason=OUT_OF_TIME)
        if self.worker is None:
            return attempt(job)
        return self.worker.run(job, timeout=timeout, cancel=self.cancel, progress=self._progress)
