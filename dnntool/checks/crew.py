"""More workers, which take small problems from the end of a long list while the first works on."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event, Lock

from dnntool.checks.problem_job import ProblemJob
from dnntool.checks.results import Checked
from dnntool.checks.targets import ProblemTarget, Target
from dnntool.execute.outcome import Cancelled
from dnntool.execute.runner import Runner
from dnntool.execute.worker import Worker

_PROBLEMS_PER_WORKER = 20  # fewer are done before it has started
_MOST_WORKERS = 8
_MOST_BYTES = 16 << 20  # of a problem that may run beside others, within the memory limit

Check = Callable[[Runner, Target], list[Checked]]


@contextmanager
def shared(
    check: Check, runner: Runner, todo: Sequence[Target], may_share: bool
) -> Iterator[Callable[[int], list[Checked]]]:
    """Give a function that returns the cases of `todo[index]`, from whichever worker is first."""
    small = [index for index, target in enumerate(todo) if may_share and _is_small(target)]
    cores = len(os.sched_getaffinity(0))
    count = min(cores, _MOST_WORKERS, len(small) // _PROBLEMS_PER_WORKER) - 1
    claimed: dict[int, Future[list[Checked]]] = {}
    claiming, stop = Lock(), Event()

    def work_on(index: int, by: Runner) -> Future[list[Checked]]:
        mine: Future[list[Checked]] = Future()
        with claiming:
            result = claimed.setdefault(index, mine)
        if result is mine:
            try:
                mine.set_result(check(by, todo[index]))
            except BaseException as error:  # the caller's thread raises it, at its turn
                mine.set_exception(error)
        return result

    def help_out() -> None:
        with Worker(preload=ProblemJob) as worker, suppress(Cancelled):
            helper = Runner(worker, cancel=stop)
            helper.run(int)  # it takes nothing until it has started
            for index in reversed(small):
                if not stop.is_set():
                    work_on(index, helper)

    def cases_of(index: int) -> list[Checked]:
        result = work_on(index, runner)
        while True:
            with suppress(TimeoutError):
                result.exception(timeout=0.05)
                break
            if runner.cancel.is_set():
                raise Cancelled
        return result.result()

    with ThreadPoolExecutor(max(count, 1)) as helpers:
        for _ in range(count):
            helpers.submit(help_out)
        try:
            yield cases_of
        finally:
            stop.set()


def _is_small(target: Target) -> bool:
    return isinstance(target, ProblemTarget) and 0 < (target.problem.nbytes or 0) <= _MOST_BYTES
