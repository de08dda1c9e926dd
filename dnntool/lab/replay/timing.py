"""Times one logged problem. Replay's worker runs this module, so it must not load Polars."""

from __future__ import annotations

from dataclasses import dataclass
from threading import Event
from time import monotonic

from dnntool.execute import journal
from dnntool.execute.clock import CROWDED, queued_ms
from dnntool.execute.outcome import Cancelled
from dnntool.execute.timing import repeat
from dnntool.model import Problem
from dnntool.runtime import Engine
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.requests import dispatch_logged
from dnntool.runtime.trial import Trial, require_memory

# Without explicit counts, each phase runs until it has had its time or its most runs.
_WARMUP_MS, _WARMUPS = 10.0, (1, 5)
_MEASURE_MS, _REPEATS = 50.0, (5, 100)
_SLOW_MS, _SLOW_REPEATS = 200.0, (3, 3)
_HEARTBEAT_S = 0.25  # waking the parent after every call would disturb the next


@dataclass(frozen=True)
class Timed:
    """The measurements of one problem."""

    impl: str
    times_ms: tuple[float, ...]
    warmups: int
    notes: tuple[str, ...]  # how the run differs from what the log says
    is_disturbed: bool  # other processes took much of the core meanwhile


@dataclass(frozen=True)
class Timer:
    """Times problems with the settings that all problems of one replay share."""

    impl: str | None
    warmup: int | None
    repeats: int | None
    memory_limit: int
    seed: int
    cancel: Event | None  # only needed in this process: a cancel kills a worker

    def time(self, problem: Problem, logged_impl: str, engine: Engine) -> Timed:
        journal.tell(journal.Phase("preparing it"))
        require_memory(problem, self.memory_limit)
        found, note = dispatch_logged(engine, problem, logged_impl, impl=self.impl)
        require_memory(found, self.memory_limit)  # now with padding and scratchpad
        trial = Trial(engine, found, make_inputs(problem, self.seed))
        start, queued = monotonic(), queued_ms()
        warmups, times = self._measure(trial)
        is_disturbed = queued_ms() - queued > CROWDED * (monotonic() - start) * 1e3
        return Timed(trial.primitive.name, times, warmups, (note,) if note else (), is_disturbed)

    def _measure(self, trial: Trial) -> tuple[int, tuple[float, ...]]:
        told = -_HEARTBEAT_S

        def call_ms() -> float:
            nonlocal told
            if self.cancel and self.cancel.is_set():
                raise Cancelled
            if monotonic() - told >= _HEARTBEAT_S:
                journal.tell(journal.Phase(trial.primitive.name))
                told = monotonic()
            return trial.time_ms()

        counts = _WARMUPS if self.warmup is None else (self.warmup, self.warmup)
        warm = repeat(call_ms, *counts, _WARMUP_MS)
        counts = _SLOW_REPEATS if warm and warm[-1] > _SLOW_MS else _REPEATS
        if self.repeats:
            counts = self.repeats, self.repeats
        return len(warm), tuple(repeat(call_ms, *counts, _MEASURE_MS))
