"""`dnntool.optimize`, and the same for a script. It joins the copying of models to the trials."""

from __future__ import annotations

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from dnntool.capture import model_script
from dnntool.capture.models import THROUGH_PYTHON
from dnntool.errors import DnntoolError
from dnntool.execute.journal import Progress
from dnntool.lab.optimize import BUDGET_S, search
from dnntool.lab.optimize.copy_process import Subject
from dnntool.lab.optimize.recipe import Recipe
from dnntool.lab.optimize.result import Optimization


def optimize(
    model: Any,
    inputs: object = None,
    *,
    step: Callable[..., Any] | None = None,
    optimizer: Any = None,
    tolerance: float | None = None,
    budget: float = BUDGET_S,
    recipes: Iterable[str | type[Recipe]] | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Optimization:
    """Tries ways to speed up a PyTorch model on copies of it, and compares each with the original.

    `inputs` is a tensor, a tuple of arguments or a dict of keyword arguments, or a list of those
    for several calls. `step(model, *inputs)` replaces the plain call; for training, give its
    `optimizer` too. `model` may be a function that builds the model. `tolerance` is the relative
    error that allows bf16 and int8, and `budget` is in seconds.
    """
    wanted = recipes if recipes is None or isinstance(recipes, str) else list(recipes)
    search.check_options(tolerance, budget, wanted)
    try:
        from dnntool.capture.models import given
    except ImportError as error:
        raise DnntoolError(f"optimize() needs PyTorch: {error}") from error
    with private_folder() as folder:
        given.take(folder, model, inputs, step, optimizer)
        subject = Subject(folder, model_script.worker_environment)
        result = search.optimize(
            subject,
            tolerance=tolerance,
            budget=budget,
            recipes=wanted,
            progress=progress,
            cancel=cancel,
        )
        builder = given.Builder(model, optimizer, folder if result.facts.is_single_call else None)
    return replace(result, builder=builder)


def optimize_taken(
    folder: Path,
    *,
    tolerance: float | None = None,
    budget: float = BUDGET_S,
    recipes: Iterable[str | type[Recipe]] | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Optimization:
    """Optimizes the costliest model that `model_script.run_script` copied to `folder`."""
    chosen, notes = model_script.costliest(folder)
    subject = Subject(chosen, model_script.worker_environment, tuple(notes))
    try:
        return search.optimize(
            subject,
            tolerance=tolerance,
            budget=budget,
            recipes=recipes,
            progress=progress,
            cancel=cancel,
        )
    except search.CopyFails as error:
        raise DnntoolError(f"{error}. {THROUGH_PYTHON}") from error


@contextmanager
def private_folder() -> Iterator[Path]:
    """Yields a folder that only this user can read. It is removed even if a signal ends us."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                if signal.getsignal(number) == signal.SIG_DFL:
                    undo.callback(signal.signal, number, signal.signal(number, leave))
        folder = tempfile.TemporaryDirectory(prefix="dnntool-optimize-")
        try:
            yield Path(os.path.abspath(folder.name))
        finally:
            try:
                folder.cleanup()
            finally:  # a second Ctrl-C may have cut it short
                folder.cleanup()
