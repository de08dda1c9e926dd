"""ITT tasks, for VTune and other collectors, in oneDNN's domains."""

from __future__ import annotations

import os
import warnings
from functools import cache

from dnntool.model import Problem
from dnntool.runtime.instrument.observer import Observer
from dnntool.runtime.observers import hooks
from dnntool.runtime.primitive import BaseEngine, Call
from dnntool.runtime.settings import number_setting

_CALLING_THREAD, _ALL_THREADS = 1, 2


class Tasks(Observer):
    def __init__(self, level: int) -> None:
        from ittapi import native  # not built for every platform, and needed only here

        self._level = level
        self._begin, self._end = native.task_begin, native.task_end
        self._create = native.Domain("dnnl::primitive::create")
        self._execute = native.Domain("dnnl::primitive::execute")
        self._name = cache(native.StringHandle)  # making a handle costs more than a task

    def wants(self, hook: str) -> bool:
        return super().wants(hook) and (self._level >= _ALL_THREADS or "worker" not in hook)

    def before_create(self, engine: BaseEngine, problem: Problem) -> None:
        self._begin(self._create, self._name(problem.kind))

    def after_create(
        self, engine: BaseEngine, problem: Problem, error: BaseException | None
    ) -> None:
        self._end(self._create)

    def before_execute(self, call: Call) -> None:
        self._begin(self._execute, self._name(call.problem.kind))

    def after_execute(self, call: Call, error: BaseException | None = None) -> None:
        self._end(self._execute)

    before_worker = before_execute
    after_worker = after_execute


@cache
def start() -> None:
    """Turns tasks on if the environment names a collector to receive them."""
    level = number_setting("ITT_TASK_LEVEL", _ALL_THREADS)
    if level >= _CALLING_THREAD and os.environ.get("INTEL_LIBITTNOTIFY64"):
        try:
            hooks.add(Tasks(level))
        except ModuleNotFoundError:
            warnings.warn("no ITT tasks are sent, because ittapi is not installed", stacklevel=2)
