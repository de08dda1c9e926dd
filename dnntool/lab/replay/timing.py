"""Times one logged problem. Replay's worker runs this module, so it must not load Polars."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from threading import Event
from time import monotonic

from dnntool.execute import journal
from dnntool.execute.clock import CROWDED, queued_ms
from dnntool.execute.outcome import Cancelled
from dnntool.execute.timing import repeat
from dnntool.lab.cold_weights import ColdWeights
from dnntool.model import Problem
from dnntool.runtime import Engine
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.requests import dispatch_logged
from dnntool.runtime.trial import Trial, require_memory

# Without explicit counts, each phase runs until it has had its time or its most runs.
_WARMUP_MS, _WARMUPS = 10.0, (1, 5)
_MEASURE_MS, _REPEATS = 50.0, (5, 100)
_TURN_MS, _TURN_REPEATS = 5.0, (1, 100)  # when builds take turns, there are many
_SLOW_MS, _SLOW_REPEATS = 200.0, (3, 3)
_HEARTBEAT_S = 0.25  # waking the parent after every call would disturb the next


@dataclass(frozen=True)
class Request:
    """A logged problem, as the worker gets it."""

    problem: Problem
    logged_impl: str
    threads: int | None = None  # if not the replay's
    working_set: int = 0  # see `WeightUse.working_set`; with 0 the weights are warm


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
    takes_turns: bool = False

    def time(self, request: Request, engine: Engine) -> Timed:
        with engine.using_threads(request.threads) if request.threads else nullcontext():
            return self._time(request, engine)

    def _time(self, request: Request, engine: Engine) -> Timed:
        problem, logged_impl = request.problem, request.logged_impl
        journal.tell(journal.Phase("preparing it"))
        require_memory(problem, self.memory_limit)
        found, note = dispatch_logged(engine, problem, logged_impl, impl=self.impl)
        require_memory(found, self.memory_limit)  # now with padding and scratchpad
        trial = Trial(engine, found, make_inputs(problem, self.seed))
        cold = None
        if request.working_set:
            cold = ColdWeights.of(trial.memory["weights"], request.working_set)
        start, queued = monotonic(), queued_ms()
        warmups, times = self._measure(trial, cold)
        is_disturbed = queued_ms() - queued > CROWDED * (monotonic() - start) * 1e3
        return Timed(trial.primitive.name, times, warmups, (note,) if note else (), is_disturbed)

    def _measure(self, trial: Trial, cold: ColdWeights | None) -> tuple[int, tuple[float, ...]]:
        told = -_HEARTBEAT_S

        def call_ms() -> float:
            nonlocal told
            if self.cancel and self.cancel.is_set():
                raise Cancelled
            if monotonic() - told >= _HEARTBEAT_S:
                journal.tell(journal.Phase(trial.primitive.name))
                told = monotonic()
            if cold:
                trial.call = trial.primitive.bind(**{**trial.memory, "weights": cold.next()})
            return trial.time_ms()

        counts = _WARMUPS if self.warmup is None else (self.warmup, self.warmup)
        warm = repeat(call_ms, *counts, _WARMUP_MS)
        counts = _SLOW_REPEATS if warm and warm[-1] > _SLOW_MS else _REPEATS
        if self.takes_turns:
            counts = _TURN_REPEATS
        if self.repeats:
            counts = self.repeats, self.repeats
        return len(warm), tuple(
            repeat(call_ms, *counts, _TURN_MS if self.takes_turns else _MEASURE_MS)
        )
