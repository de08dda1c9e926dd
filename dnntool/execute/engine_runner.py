"""A runner for jobs that should behave in the worker as they would on the caller's engine."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial
from threading import Event
from typing import Self

from dnntool.errors import DnntoolError
from dnntool.execute import journal
from dnntool.execute.kernels.transfer import made_in_worker
from dnntool.execute.outcome import Cancelled, Outcome
from dnntool.execute.runner import Runner
from dnntool.execute.worker import Worker
from dnntool.runtime import Engine, EngineSpec
from dnntool.runtime.instrument.verbosity import print_lines
from dnntool.runtime.observers import hooks

_EXIT_S = 10.0
_until_exit = ExitStack()


class EngineRunner(Runner):
    """Gives each job an equal engine with as many threads, and passes on what the job prints.

    Jobs run in this process if `in_process` is set, if an observer or an allocator here has to
    see them, or if the system has no worker.
    """

    def __init__(
        self,
        engine: Engine,
        environment: Mapping[str, str],
        in_process: bool = False,
        progress: journal.Progress | None = None,
        cancel: Event | None = None,
        preload: object = None,
    ) -> None:
        super().__init__(None, progress, cancel)
        self._engine = engine
        if not (in_process or hooks.are_local or engine.allocator or sys.platform != "linux"):
            try:
                self._engine = made_in_worker(partial(_create, engine.spec, engine.threads))
            except DnntoolError as error:
                raise DnntoolError(f"{error}, or pass in_process=True") from None
            self.worker = Worker(environment, preload)

    def __enter__(self) -> Self:
        if self.worker:
            self.worker.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self.worker:
            with self.worker, suppress(Cancelled):
                if self.worker.is_used and not error_type:
                    # Unlike a kill, an exit lets libraries finish their own logs and profiles.
                    self.worker.run(sys.exit, timeout=_EXIT_S, cancel=self.cancel)

    def run_on_engine(self, job: Callable[[Engine], object], timeout: float) -> Outcome:
        """Run `job(engine)`, as `run` does."""
        if not self.worker:
            return self.run(partial(job, self._engine))
        outcome = self.run(partial(_forward_printing, job, self._engine), timeout)
        print_lines(outcome.journal.printed)
        return outcome


def _create(spec: EngineSpec, threads: int) -> Engine:
    engine = spec.create()
    _until_exit.enter_context(engine.using_threads(threads))
    return engine


def _forward_printing(job: Callable[[Engine], object], engine: Engine) -> object:
    with redirect_stdout(io.StringIO()) as printed:
        try:
            return job(engine)
        finally:
            if printed.getvalue():
                journal.tell(journal.Printed(printed.getvalue()))
