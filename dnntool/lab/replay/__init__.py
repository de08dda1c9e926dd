"""Running each distinct logged problem on an engine, and timing it beside the log."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

from dnntool.analysis.problems import LoggedProblem, Skipped, logged_problems
from dnntool.errors import DnntoolError
from dnntool.execute.machine import differences, logged_threads
from dnntool.execute.worker import Cancelled
from dnntool.lab.replay.timing import NotTimed, Plan, Timed, time_problem
from dnntool.lab.replay.worker import isolated
from dnntool.model import Problem
from dnntool.runtime import Engine, get_engine
from dnntool.runtime.observers import hooks
from dnntool.runtime.trial import memory_limit as default_memory_limit
from dnntool.trace import Trace

Progress = Callable[[int, int, str], object]  # problems done, problems in all, the current one


@dataclass(frozen=True)
class Replayed:
    logged: LoggedProblem
    impl: str
    times_ms: tuple[float, ...]
    warmups: int
    notes: tuple[str, ...]  # how the run differs from what the log says
    is_disturbed: bool = False  # other processes took much of the core meanwhile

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
            "disturbed": self.is_disturbed,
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
    failed: tuple[Skipped, ...]  # should have run, and raised an error, crashed or hung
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
    timeout: float = 300.0,
    in_process: bool = False,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Replay:
    """Costliest problems first. `timeout` is in seconds, for one call of a kernel.

    Kernels run in a worker process, unless `in_process` is set or something here watches them.
    """
    for name, value, least in (
        ("warmup", warmup, 0),
        ("repeats", repeats, 1),
        ("threads", threads, 1),
    ):
        if value is not None and value < least:
            raise DnntoolError(f"{name} must be at least {least}, not {value}")
    if not timeout > 0:
        raise DnntoolError(f"timeout must be a positive number, not {timeout}")
    engine, cancel = get_engine(engine), cancel or Event()
    limit = default_memory_limit() if memory_limit is None else memory_limit
    plan = Plan(impl, warmup, repeats, limit, seed)
    with ExitStack() as stack, suppress(Cancelled):
        if threads := threads or logged_threads(trace, engine):
            stack.enter_context(engine.using_threads(threads))
        used_threads = engine.threads
        time: Callable[[Problem, str], Timed | NotTimed]
        if in_process or hooks.are_local or engine.allocator or sys.platform != "linux":
            time = partial(time_problem, engine, plan, cancel=cancel)
        else:
            time = stack.enter_context(isolated(engine, plan, timeout, cancel))
        problems = logged_problems(trace, top)
        replayed, skipped, failed = [], list(problems.skipped), list[Skipped]()
        pending = len(problems.runnable)
        for done, logged in enumerate(problems.runnable):
            if progress:
                progress(done, len(problems.runnable), f"{logged.kind} {logged.shape}")
            if cancel.is_set():
                break
            found = time(logged.problem, logged.impl)
            if isinstance(found, NotTimed):
                (failed if found.is_failure else skipped).append(Skipped(logged, found.reason))
            elif found.times_ms:
                notes = (*logged.notes, *filter(None, [found.note]))
                measured = found.impl, found.times_ms, found.warmups
                replayed.append(Replayed(logged, *measured, notes, found.is_disturbed))
            else:
                break
            pending -= 1
    if progress and not pending:
        progress(len(problems.runnable), len(problems.runnable), "")
    return Replay(
        engine=engine.name,
        device=f"{engine.banner} on {engine.device}",
        threads=used_threads,
        memory_limit=limit,
        notes=differences(trace, engine, used_threads),
        replayed=tuple(replayed),
        skipped=tuple(sorted(skipped, key=lambda each: -each.logged.total_ms)),
        failed=tuple(failed),
        left_out=problems.left_out + pending,
        cancelled=bool(pending),
    )
