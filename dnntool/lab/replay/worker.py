"""Replaying in a worker process, so that a crash or a hang ends one problem and not the run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event

from dnntool.errors import DnntoolError
from dnntool.execute.kernels import transfer as shipping
from dnntool.execute.worker import Death, Outcome, Worker
from dnntool.lab.replay.timing import NotTimed, Plan, Timed, leave_worker, time_in_worker
from dnntool.model import Problem
from dnntool.runtime import Engine
from dnntool.runtime.instrument.verbosity import print_lines

_EXIT_S = 10.0


@contextmanager
def isolated(
    engine: Engine, plan: Plan, timeout: float, cancel: Event
) -> Iterator[Callable[[Problem, str], Timed | NotTimed]]:
    """Gives the function that times a problem. It raises Cancelled as soon as `cancel` is set."""
    job = partial(time_in_worker, engine.spec, engine.threads, plan)
    try:
        shipping.pack(job)
    except DnntoolError as error:
        raise DnntoolError(f"{error}, or replay with in_process=True") from None
    is_used = False

    def time(problem: Problem, logged_impl: str) -> Timed | NotTimed:
        nonlocal is_used
        outcome = worker.run(partial(job, problem, logged_impl), timeout=timeout, cancel=cancel)
        was_used, is_used = is_used, not isinstance(outcome.value, Death)
        if is_used:
            result, printed = outcome.value
            print_lines(printed)
            return result
        if was_used and not outcome.value.hung:  # an earlier kernel may have spoilt its memory
            return time(problem, logged_impl)
        return NotTimed(_obituary(outcome), is_failure=True)

    with Worker({}) as worker:  # the user's environment: how threads wait is part of the time
        worker.start()
        yield time
        if is_used and not cancel.is_set():
            worker.run(leave_worker, timeout=_EXIT_S)


def _obituary(outcome: Outcome) -> str:
    death, phase = outcome.value, outcome.journal.step.phase
    culprit = "preparing it" if phase == "create" else phase
    if death.hung:
        return f"{culprit} {death.cause}; --timeout allows more"
    return f"crashed: {culprit} {death.cause}; `dnntool check` can tell why"
