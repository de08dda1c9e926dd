"""Running each distinct logged problem on an engine, and timing it beside the log."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Any

from dnntool.errors import DnntoolError
from dnntool.execute.builds import Lib
from dnntool.execute.choice import choose_engines
from dnntool.execute.engine_runner import EngineRunner
from dnntool.execute.journal import Progress
from dnntool.execute.machine import differences, logged_threads, threads_for
from dnntool.execute.outcome import Outcome
from dnntool.execute.timing import spread
from dnntool.lab.replay.compare import Compared, Comparison, take_turns
from dnntool.lab.replay.timing import Request, Timed, Timer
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
    engine: str | Engine | Sequence[Engine] | None = None,
    *,
    lib: Lib | Sequence[Lib] | None = None,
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
) -> Replay | Comparison:
    """Time each distinct problem of a log on an engine, the costliest first.

    By default the engine is the one that wrote the log: see `choose_engine`. Several of
    `lib`, or of `engine`, take turns on each problem, and the result is a Comparison.
    `timeout` is in seconds, for one call of a kernel. Kernels run in a worker process, unless
    `in_process` is set or an observer in this process watches them.
    """
    from dnntool.analysis.problems import Skipped, logged_problems
    from dnntool.analysis.weights import WeightUse

    for name, count in ("repeats", repeats), ("threads", threads):
        if count is not None and count < 1:
            raise DnntoolError(f"{name} must be at least 1, not {count}")
    if warmup is not None and warmup < 0:
        raise DnntoolError(f"warmup must be at least 0, not {warmup}")
    if not timeout > 0:
        raise DnntoolError(f"timeout must be a positive number, not {timeout}")
    if isinstance(engine, str | Engine | None):
        engines = choose_engines([trace], engine, lib=lib, isa=isa)
    elif engine and not (lib or isa):
        engines = list(engine)
    else:
        raise DnntoolError("give at least one Engine, and no lib or isa with it")
    first, is_comparison = engines[0], len(engines) > 1
    limit = trial.memory_limit() if memory_limit is None else memory_limit
    threads = threads or logged_threads([trace], first)
    if is_comparison:
        threads = threads or first.threads
    cancel = cancel or Event()
    with ExitStack() as stack:
        runners = []
        for each in engines:
            if threads:
                stack.enter_context(each.using_threads(threads))
            # The environment stays the user's, because how threads wait is part of the time.
            runner = EngineRunner(each, {}, in_process, progress, cancel, preload=Timer)
            runners.append(stack.enter_context(runner))
        count, heeds = first.threads, None if runners[0].worker else cancel
        timer = Timer(impl, warmup, repeats, limit, seed, heeds, is_comparison)
        problems, use = logged_problems(trace, top, with_mkl=True), WeightUse(trace)

        def time(logged: LoggedProblem) -> Replayed | Compared | tuple[int, Outcome]:
            own = threads_for(logged, first, count)
            # MKL cannot be replayed, so oneDNN has to meet the conditions of the log.
            working_set = use.working_set(logged.sig) if logged.is_mkl and not is_comparison else 0
            request = Request(
                logged.problem, logged.impl, own if own != count else None, working_set
            )
            job = partial(timer.time, request)
            turns = [partial(runner.run_on_engine, job, timeout) for runner in runners]
            if is_comparison:
                return take_turns(logged, turns, own, seed)
            return _replayed(logged, request, turns[0]())

        done = runners[0].map(time, problems.runnable, lambda each: f"{each.kind} {each.shape}")
    skipped, failed = list(problems.skipped), list[Skipped]()
    for logged, found in zip(problems.runnable, done, strict=False):
        if isinstance(found, tuple):
            nth, outcome = found
            where = f"on build {nth + 1}: " if is_comparison else ""
            listed = failed if outcome.status == "failed" else skipped
            listed.append(Skipped(logged, where + outcome.explanation))
    pending = len(problems.runnable) - len(done)
    rest: dict[str, Any] = {
        "threads": count,
        "skipped": tuple(sorted(skipped, key=lambda each: -each.logged.total_ms)),
        "failed": tuple(failed),
        "left_out": problems.left_out + pending,
        "cancelled": bool(pending),
    }
    devices = tuple(f"{each.banner} on {each.device}" for each in engines)
    if is_comparison:
        compared = tuple(each for each in done if isinstance(each, Compared))
        return Comparison(devices, notes=_unlike(engines), compared=compared, **rest)
    return Replay(
        engine=first.name,
        device=devices[0],
        memory_limit=limit,
        notes=differences(trace, first, count),
        replayed=tuple(each for each in done if isinstance(each, Replayed)),
        **rest,
    )


def _replayed(
    logged: LoggedProblem, request: Request, outcome: Outcome
) -> Replayed | tuple[int, Outcome]:
    if outcome.status != "passed":
        return 0, outcome
    notes = [*logged.notes, *outcome.value.notes]
    if request.threads:
        notes.append("on one thread, as MKL ran it")
    if request.working_set:
        notes.append("MKL's call ran on oneDNN, with weights as cold as in the log")
    return Replayed(**vars(replace(outcome.value, notes=tuple(notes))), logged=logged)


def _unlike(engines: Sequence[Engine]) -> tuple[str, ...]:
    """Return a sentence for each difference between builds that is not their code."""
    facts = {
        "ISAs": [each.isa for each in engines],
        "threading runtimes": [each.runtime_kind for each in engines],
    }
    return tuple(
        f"The builds have different {name}: {' and '.join(values)}."
        for name, values in facts.items()
        if len(set(values)) > 1
    )
