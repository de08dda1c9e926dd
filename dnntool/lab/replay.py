"""Running each distinct logged problem on an engine, and timing it beside the log."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from threading import Event
from typing import Any

from dnntool.analysis.problems import LoggedProblem, Skipped, logged_problems
from dnntool.errors import DnntoolError, NotationError
from dnntool.lab.replay_setup import differences, logged_threads
from dnntool.runtime import Engine, Unimplemented, get_engine
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.requests import dispatch_logged, refusal_reason
from dnntool.runtime.trial import Trial, require_memory
from dnntool.runtime.trial import memory_limit as default_memory_limit
from dnntool.trace import Trace

Progress = Callable[[int, int, str], object]  # problems done, problems in all, the current one

# Without explicit counts, each phase runs until it has had its time or its most runs.
_WARMUP_MS, _WARMUPS = 10.0, (1, 5)
_MEASURE_MS, _REPEATS = 50.0, (5, 100)
_SLOW_MS, _SLOW_REPEATS = 200.0, (3, 3)


@dataclass(frozen=True)
class Replayed:
    logged: LoggedProblem
    impl: str
    times_ms: tuple[float, ...]
    warmups: int
    notes: tuple[str, ...]  # how the run differs from what the log says

    @property
    def ms(self) -> float:
        return statistics.median(self.times_ms)

    @property
    def spread(self) -> float | None:
        """The interquartile range, as a share of the median."""
        if len(self.times_ms) < 2 or not self.ms:
            return None
        low, _, high = statistics.quantiles(self.times_ms, method="inclusive")
        return (high - low) / self.ms

    @property
    def ratio(self) -> float | None:
        """Over 1: slower than in the log."""
        return self.ms / self.logged.median_ms if self.logged.median_ms else None

    def to_json(self) -> dict[str, Any]:
        return {
            **self.logged.to_json(),
            "impl": self.impl,
            "ms": self.ms,
            "min_ms": min(self.times_ms),
            "max_ms": max(self.times_ms),
            "spread": self.spread,
            "ratio": self.ratio,
            "warmups": self.warmups,
            "repeats": len(self.times_ms),
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class Replay:
    engine: str
    device: str
    threads: int
    memory_limit: int
    notes: tuple[str, ...]  # how the engine differs from the log's
    replayed: tuple[Replayed, ...]
    skipped: tuple[Skipped, ...]  # could not run here
    failed: tuple[Skipped, ...]  # should have run, and raised an error
    left_out: int  # beyond `top`, or not reached before a cancel
    cancelled: bool

    @property
    def totals_ms(self) -> tuple[float, float]:
        """All timed calls of the replayed problems at their median: in the log, and here."""
        timed = [each for each in self.replayed if each.logged.median_ms is not None]
        logged = sum(each.logged.calls * (each.logged.median_ms or 0) for each in timed)
        return logged, sum(each.logged.calls * each.ms for each in timed)

    def to_json(self) -> dict[str, Any]:
        return {
            "engine": self.engine,
            "device": self.device,
            "threads": self.threads,
            "memory_limit": self.memory_limit,
            "notes": list(self.notes),
            "logged_ms": self.totals_ms[0],
            "replayed_ms": self.totals_ms[1],
            "replayed": [each.to_json() for each in self.replayed],
            "skipped": [each.to_json() for each in self.skipped],
            "failed": [each.to_json() for each in self.failed],
            "left_out": self.left_out,
            "cancelled": self.cancelled,
        }


def replay(
    trace: Trace,
    engine: str | Engine = "numpy",
    *,
    top: int | None = None,
    impl: str | None = None,
    warmup: int | None = None,
    repeats: int | None = None,
    threads: int | None = None,
    memory_limit: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Replay:
    """Costliest problems first. `cancel` is looked at between executions."""
    for name, value, least in (
        ("warmup", warmup, 0),
        ("repeats", repeats, 1),
        ("threads", threads, 1),
    ):
        if value is not None and value < least:
            raise DnntoolError(f"{name} must be at least {least}, not {value}")
    engine, cancel = get_engine(engine), cancel or Event()
    problems = logged_problems(trace, top)
    limit = default_memory_limit() if memory_limit is None else memory_limit
    threads = threads or logged_threads(trace, engine)
    replayed, skipped, failed = [], list(problems.skipped), []
    pending = len(problems.runnable)
    with engine.using_threads(threads) if threads else nullcontext():
        threads = engine.threads
        for done, logged in enumerate(problems.runnable):
            if progress:
                progress(done, len(problems.runnable), f"{logged.kind} {logged.shape}")
            if cancel.is_set():
                break
            try:
                trial, note = _prepare(engine, logged, impl, limit, seed)
                warmups, times = _measure(trial, warmup, repeats, cancel)
                if not times:
                    break
                notes = (*logged.notes, *filter(None, [note]))
                replayed.append(Replayed(logged, trial.primitive.name, times, warmups, notes))
                del trial  # its buffers go before those of the next are allocated
            except (Unimplemented, NotationError, MemoryError) as error:
                skipped.append(Skipped(logged, refusal_reason(error)))
            except Exception as error:  # a kernel's bug ends this problem, not the run
                named = "" if isinstance(error, DnntoolError) else f"{type(error).__name__}: "
                failed.append(Skipped(logged, f"{named}{error}"))
            pending -= 1
    if progress and not pending:
        progress(len(problems.runnable), len(problems.runnable), "")
    return Replay(
        engine=engine.name,
        device=f"{engine.banner} on {engine.device}",
        threads=threads,
        memory_limit=limit,
        notes=differences(trace, engine, threads),
        replayed=tuple(replayed),
        skipped=tuple(sorted(skipped, key=lambda each: -each.logged.total_ms)),
        failed=tuple(failed),
        left_out=problems.left_out + pending,
        cancelled=bool(pending),
    )


def _prepare(
    engine: Engine, logged: LoggedProblem, impl: str | None, limit: int, seed: int
) -> tuple[Trial, str]:
    require_memory(logged.problem, limit)
    found, note = dispatch_logged(engine, logged.problem, logged.impl, impl=impl)
    require_memory(found, limit)  # now with padding and scratchpad
    return Trial(engine, found, make_inputs(logged.problem, seed)), note


def _measure(
    trial: Trial, warmup: int | None, repeats: int | None, cancel: Event
) -> tuple[int, tuple[float, ...]]:
    def runs(least: int, most: int, budget_ms: float) -> list[float]:
        times: list[float] = []
        while not cancel.is_set() and (
            len(times) < least or (len(times) < most and sum(times) < budget_ms)
        ):
            times.append(trial.time_ms())
        return times

    warm = runs(*(_WARMUPS if warmup is None else (warmup, warmup)), _WARMUP_MS)
    counts = _SLOW_REPEATS if warm and warm[-1] > _SLOW_MS else _REPEATS
    return len(warm), tuple(runs(*((repeats, repeats) if repeats else counts), _MEASURE_MS))
