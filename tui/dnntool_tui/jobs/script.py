"""Runs `optimize` on a command that the user gave. The script gets a worker for a parent."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread

from dnntool.capture.model_script import run_script
from dnntool.errors import DnntoolError
from dnntool.execute.journal import Progress
from dnntool.execute.outcome import Cancelled
from dnntool.execute.runner import Runner
from dnntool.execute.worker import Worker
from dnntool.lab.optimize import BUDGET_S
from dnntool.lab.optimize.result import Optimization
from dnntool.lab.optimize.search import check_options
from dnntool.optimizing import optimize_taken, private_folder

_GRACE_SECONDS = 3  # between the Ctrl-C that cancels a script and its being killed
_POLL_SECONDS = 0.05
_QUOTED_LINES = 12


def optimize_script(
    command: str, recipe: str | None, tolerance: float | None, progress: Progress, cancel: Event
) -> Optimization:
    """Runs a shell command once, and tries the recipe, or else all, on its costliest model."""
    recipes = [recipe] if recipe else None
    check_options(tolerance, BUDGET_S, recipes)
    with private_folder() as folder:
        progress(0, 0, "running the script")
        _run_to_its_end(command, folder, cancel)
        return optimize_taken(
            folder,
            tolerance=tolerance,
            recipes=recipes,
            progress=lambda spent, budget, text: progress(
                spent, budget, f"{text} ({spent} of at most {budget} s)"
            ),
            cancel=cancel,
        )


def _run_to_its_end(command: str, folder: Path, cancel: Event) -> None:
    """The worker keeps the script away from the UI's terminal and signals."""
    if cancel.is_set():
        raise Cancelled
    is_over = Event()
    with Worker({}) as worker:
        Thread(target=_stop_on, args=(cancel, worker.start().pid, is_over), daemon=True).start()
        try:
            job = partial(run_script, ["/bin/sh", "-c", command], folder)
            outcome = Runner(worker, cancel=is_over).run(job)
        finally:
            is_over.set()
    if cancel.is_set():
        raise Cancelled
    if outcome.status != "passed":
        raise DnntoolError(outcome.reason)
    if status := outcome.value:
        end = f"exited with status {status}" if status > 0 else f"got {signal.strsignal(-status)}"
        printed = "\n".join(outcome.output.splitlines()[-_QUOTED_LINES:])
        raise DnntoolError(f"The script {end}, so nothing was tried.\n\n{printed}".strip())


def _stop_on(cancel: Event, group: int, is_over: Event) -> None:
    """Gives the script a Ctrl-C and time to clean up, before `is_over` has it killed."""
    while not is_over.is_set():
        if cancel.is_set():
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGINT)
            is_over.wait(_GRACE_SECONDS)
            is_over.set()
        time.sleep(_POLL_SECONDS)
