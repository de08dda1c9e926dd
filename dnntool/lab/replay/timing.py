"""Timing one logged problem. This is what replay's worker runs, so it does not load Polars."""

from __future__ import annotations

import io
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from functools import lru_cache
from threading import Event
from time import monotonic
from typing import NamedTuple, NoReturn

from dnntool.errors import DnntoolError, NotationError
from dnntool.execute import journal
from dnntool.execute.clock import CROWDED, queued_ms
from dnntool.model import Problem
from dnntool.runtime import Engine, EngineSpec, Unimplemented
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.requests import dispatch_logged, refusal_reason
from dnntool.runtime.trial import Trial, require_memory

# Without explicit counts, each phase runs until it has had its time or its most runs.
_WARMUP_MS, _WARMUPS = 10.0, (1, 5)
_MEASURE_MS, _REPEATS = 50.0, (5, 100)
_SLOW_MS, _SLOW_REPEATS = 200.0, (3, 3)
_HEARTBEAT_S = 0.25  # waking the parent after every call would disturb the next


@dataclass(frozen=True)
class Plan:
    """What is the same for every problem of a replay."""

    impl: str | None
    warmup: int | None
    repeats: int | None
    memory_limit: int
    seed: int


class Timed(NamedTuple):
    impl: str
    warmups: int
    times_ms: tuple[float, ...]  # empty after a cancel
    note: str  # how the request differs from the logged one
    is_disturbed: bool  # other processes took much of the core


class NotTimed(NamedTuple):
    reason: str
    is_failure: bool  # the engine accepted it, so it should have run


def time_problem(
    engine: Engine, plan: Plan, problem: Problem, logged_impl: str, cancel: Event
) -> Timed | NotTimed:
    try:
        journal.tell(journal.Step("create"))
        require_memory(problem, plan.memory_limit)
        found, note = dispatch_logged(engine, problem, logged_impl, impl=plan.impl)
        require_memory(found, plan.memory_limit)  # now with padding and scratchpad
        trial = Trial(engine, found, make_inputs(problem, plan.seed))
        start, queued = monotonic(), queued_ms()
        warmups, times = _measure(trial, plan, cancel)
        is_disturbed = queued_ms() - queued > CROWDED * (monotonic() - start) * 1e3
        return Timed(trial.primitive.name, warmups, times, note, is_disturbed)
    except (Unimplemented, NotationError, MemoryError) as error:
        return NotTimed(refusal_reason(error), is_failure=False)
    except Exception as error:  # a kernel's bug ends this problem, not the run
        named = "" if isinstance(error, DnntoolError) else f"{type(error).__name__}: "
        return NotTimed(f"{named}{error}", is_failure=True)


def _measure(trial: Trial, plan: Plan, cancel: Event) -> tuple[int, tuple[float, ...]]:
    told = -_HEARTBEAT_S

    def runs(least: int, most: int, budget_ms: float) -> list[float]:
        nonlocal told
        times: list[float] = []
        while not cancel.is_set() and (
            len(times) < least or (len(times) < most and sum(times) < budget_ms)
        ):
            if monotonic() - told >= _HEARTBEAT_S:
                journal.tell(journal.Step(trial.primitive.name))
                told = monotonic()
            times.append(trial.time_ms())
        return times

    warmup, repeats = plan.warmup, plan.repeats
    warm = runs(*(_WARMUPS if warmup is None else (warmup, warmup)), _WARMUP_MS)
    counts = _SLOW_REPEATS if warm and warm[-1] > _SLOW_MS else _REPEATS
    return len(warm), tuple(runs(*((repeats, repeats) if repeats else counts), _MEASURE_MS))


def time_in_worker(
    spec: EngineSpec, threads: int, plan: Plan, problem: Problem, logged_impl: str
) -> tuple[Timed | NotTimed, str]:
    """Also gives what was printed meanwhile, by ONEDNN_VERBOSE or by a kernel."""
    with redirect_stdout(io.StringIO()) as printed:
        outcome = time_problem(_engine(spec, threads), plan, problem, logged_impl, Event())
    return outcome, printed.getvalue()


def leave_worker() -> NoReturn:
    """Unlike a kill, this lets libraries finish their own logs and profiles."""
    journal.tell(journal.Step("exit"))
    sys.exit()


_until_exit = ExitStack()


@lru_cache(maxsize=1)
def _engine(spec: EngineSpec, threads: int) -> Engine:
    engine = spec.create()
    _until_exit.enter_context(engine.using_threads(threads))
    return engine
