"""A process that holds one copy of the user's model."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from time import monotonic
from typing import Any

from dnntool.execute.outcome import Work
from dnntool.execute.runner import Runner
from dnntool.execute.worker import Worker
from dnntool.lab.optimize import relay

# Given the script's environment, returns one in which its Python can load dnntool. With a file,
# that Python also records its steps, if the file is its standard output.
Hooks = Callable[[Mapping[str, str], Path | None], dict[str, str]]


class Failed(Exception):
    """A request raised, crashed or hung."""


class OutOfTime(Failed):
    """The budget ended before a request did."""


@dataclass(frozen=True)
class Subject:
    """A model and its inputs, as `capture.models` saved them in a private folder."""

    folder: Path
    hooks: Hooks
    notes: tuple[str, ...] = ()

    @cached_property
    def about(self) -> dict[str, Any]:
        return json.loads((self.folder / "about.json").read_text())


class CopyProcess:
    """Answers the requests of `inside.session.Session`. With `log`, its steps are recorded."""

    def __init__(
        self,
        subject: Subject,
        cancel: Event,
        deadline: float,
        environment: Mapping[str, str],
        log: Path | None = None,
    ) -> None:
        self._subject, self._log = subject, log
        # A compiler's cache may hold weights, and a warm one would hide the time of the set-up.
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(subject.folder / "compiled")}
        self._environment = {**subject.about["environment"], **cache, **environment}
        self.runner = Runner(Worker({"OPENBLAS_NUM_THREADS": "1"}), None, cancel, deadline)

    def open(self) -> None:
        subject, about = self._subject, self._subject.about
        environment = subject.hooks(self._environment, self._log)
        log = str(self._log or os.devnull)
        self._run(partial(relay.start, about["python"], environment, about["directory"], log))
        self.ask("open", str(subject.folder))

    def ask(self, *request: object, timeout: float = math.inf) -> Any:
        return self._run(partial(relay.ask, *request), timeout)

    def finish(self) -> None:
        self._run(relay.finish)

    def close(self) -> None:
        self.runner.restart()

    def _run(self, job: Work, timeout: float = math.inf) -> Any:
        outcome = self.runner.run(job, timeout, retry_if=lambda _: False)
        if outcome.status == "passed":
            return outcome.value
        if monotonic() >= self.runner.deadline:
            raise OutOfTime
        if outcome.death and outcome.death.hung:
            raise Failed(f"hung: no answer in {timeout:.3g} s")
        raise Failed(outcome.reason)
