"""Runs one action of the UI in a worker, which keeps even the engine out of the UI's process."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from threading import Event
from typing import Any

from dnntool import checks
from dnntool.errors import DnntoolError
from dnntool.execute.choice import choose_engine
from dnntool.execute.journal import Progress, tell_progress
from dnntool.execute.runner import Runner
from dnntool.execute.worker import Worker
from dnntool.lab.replay import replay
from dnntool.lab.tune import tune
from dnntool.model import Result
from dnntool.trace import Trace
from dnntool_tui.jobs import OPTIMIZE
from dnntool_tui.jobs.script import optimize_script

_ACTIONS: dict[str, Callable[..., Result]] = {"replay": replay, "tune": tune, "check": checks.check}
_QUOTED_CHARACTERS = 600


def run_action(
    action: str,
    arguments: dict[str, Any],
    choice: dict[str, Any],
    progress: Progress,
    cancel: Event,
) -> Result:
    """Return the result of a job. Raises DnntoolError or Cancelled."""
    if action == OPTIMIZE:  # it starts its own workers
        return optimize_script(**arguments, progress=progress, cancel=cancel)
    job = partial(_perform, action, choice, **arguments)
    if sys.platform != "linux":  # there is no worker, so only replay can run
        return job(progress=progress, cancel=cancel)
    with Worker({}) as worker:
        outcome = Runner(worker, progress, cancel).run(partial(job, progress=tell_progress))
    if outcome.death:
        printed = outcome.output[-_QUOTED_CHARACTERS:]
        raise DnntoolError(f"The {action} process {outcome.death.cause}.\n{printed}".strip())
    if outcome.status != "passed":
        raise DnntoolError(outcome.reason)
    return outcome.value


def _perform(
    action: str, choice: dict[str, Any], trace: Trace, progress: Progress, **options: Any
) -> Result:
    name, lib, isa = choice["name"], choice["lib"], choice["isa"]
    engine = choose_engine([trace], name, lib=lib, isa=isa, ids=options.get("ids"))

    def report(done: int, total: int, text: str) -> None:
        progress(done, total, f"on {engine.name}, {min(done + 1, total)} of {total}: {text}")

    return _ACTIONS[action](trace, engine, progress=report, **options)
