"""Running each distinct logged problem on an engine, and timing it beside the log."""

from __future__ import annotations

import statistics
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Any

from dnntool.errors import DnntoolError
from dnntool.execute.builds import Lib
from dnntool.execute.choice import choose_engine
from dnntool.execute.engine_runner import EngineRunner
from dnntool.execute.journal import Progress
from dnntool.execute.machine import differences, logged_threads
from dnntool.execute.outcome import Outcome
from dnntool.execute.timing import spread
from dnntool.lab.replay.timing import Timed, Timer
from dnntool.model import Result
from dnntool.runtime import Engine, trial

if TYPE_CHECKING:  # these load Polars, and the worker imports this package
    from dnntool.analysis.problems import LoggedProblem, Skipped
    from dnntool.trace import Trace


@dataclass(frozen=True)
class Replayed(Timed):
    """A logged problem with its times here."""

    logged: LoggedProblem

    @property
    def ms(self) -> float:
        return statistics.median(self.times_ms)

    @property
    def spread(self) -> float | None:
        """The interquartile range, as a share of the median."""
        return spread(self.times_ms)

    @property
    def ratio(self) -> float | None:
        """The time here divided by the time in the log."""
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
class Replay(Result):
    """The result of `replay`."""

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
        """The time of all replayed calls at their median, in the log and here."""
        timed = [each for each in self.replayed if each.logged.median_ms is not None]
        logged = sum(each.logged.calls * (each.logged.median_ms or 0) for each in timed)
        return logged, sum(each.logged.calls * each.ms for each in timed)

    def to_json(self) -> dict[str, Any]:
        names = ("engine", "device", "threads", "memory_limit", "left_out", "cancelled")
        return {
            **{name: getattr(self, name) for name in names},
            "notes": list(self.notes),
            "logged_ms": self.totals_ms[0],
            "replayed_ms": self.totals_ms[1],
            "replayed": [each.to_json() for each in self.replayed],
            "skipped": [each.to_json() for each in self.skipped],
            "failed": [each.to_json() for each in self.failed],
        }


def replay(
    trace: Trace,
    engine: str | Engine | None = None,
    *,
    lib: Lib | None = None,
    isa: str | None = None,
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
    """Time each distinct problem of a log on an engine, the costliest first.

    By default the engine is the one that wrote the log: see `choose_engine`.
    `timeout` is in seconds, for one call of a kernel. Kernels run in a worker process, unless
    `in_process` is set or an observer in this process watches them.
    """
    from dnntool.analysis.problems import Skipped, logged_problems

    for name, count in ("repeats", repeats), ("threads", threads):
        if count is not None and count < 1:
            raise DnntoolError(f"{name} must be at least 1, not {count}")
    if warmup is not None and warmup < 0:
        raise DnntoolError(f"warmup must be at least 0, not {warmup}")
    if not timeout > 0:
        raise DnntoolError(f"timeout must be a positive number, not {timeout}")
    engine = choose_engine([trace], engine, lib=lib, isa=isa)
    limit = trial.memory_limit() if memory_limit is None else memory_limit
    threads = threads or logged_threads([trace], engine)
    with (
        engine.using_threads(threads) if threads else nullcontext(),
        # The environment stays the user's, because how threads wait is part of the time.
        EngineRunner(engine, {}, in_process, progress, cancel, preload=Timer) as runner,
    ):
        threads = engine.threads
        timer = Timer(impl, warmup, repeats, limit, seed, None if runner.worker else cancel)
        problems = logged_problems(trace, top)

        def time(logged: LoggedProblem) -> Outcome:
            return runner.run_on_engine(partial(timer.time, logged.problem, logged.impl), timeout)

        outcomes = runner.map(time, problems.runnable, lambda each: f"{each.kind} {each.shape}")
    replayed, skipped, failed = [], list(problems.skipped), list[Skipped]()
    for logged, outcome in zip(problems.runnable, outcomes, strict=False):
        if outcome.status == "passed":
            timed = replace(outcome.value, notes=(*logged.notes, *outcome.value.notes))
            replayed.append(Replayed(**vars(timed), logged=logged))
        else:
            listed = failed if outcome.status == "failed" else skipped
            listed.append(Skipped(logged, outcome.explanation))
    pending = len(problems.runnable) - len(outcomes)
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
