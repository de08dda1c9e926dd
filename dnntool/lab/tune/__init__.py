"""From "this is slow" to a measured fix: times the ways to run a log's costliest problems."""

from __future__ import annotations

import math
import statistics
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from threading import Event
from time import monotonic
from typing import Any

from dnntool.analysis.problems import Skipped
from dnntool.errors import DnntoolError
from dnntool.execute.machine import differences, logged_threads
from dnntool.execute.worker import Cancelled, Worker
from dnntool.lab.tune.options import Task
from dnntool.lab.tune.race import Failure, Race
from dnntool.lab.tune.result import Candidate, Dropped, Timing, Tuned, Tuning, speedup, verdict
from dnntool.lab.tune.targets import Target, targets
from dnntool.runtime import Engine, get_engine
from dnntool.trace import Trace

Progress = Callable[[int, int, str], object]  # problems done, problems in all, the current step

_CROWDED = "The machine was busy: times on one thread allow for that, those on several cannot."
_UNLIKE = 3
_QUIET = {"ONEDNN_VERBOSE": "0"}  # printing a line would be timed too


def tune(
    trace: Trace,
    engine: str | Engine = "onednn",
    *,
    top: int = 10,
    budget: float = 30.0,
    ids: Collection[int] | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Tuning:
    """`budget` is in seconds. `ids` limits the choice of problems to these signatures.

    Kernels run in a worker process. Setting `cancel` ends it at once, and gives what is finished.
    """
    if sys.platform != "linux":
        raise DnntoolError("tune needs Linux, for its worker process")
    for name, value in ("top", top), ("budget", budget), ("threads", threads):
        if value is not None and not 0 < value < math.inf:
            raise DnntoolError(f"{name} must be a positive number, not {value}")
    engine, cancel, start = get_engine(engine), cancel or Event(), monotonic()
    threads = threads or logged_threads(trace, engine) or engine.threads
    counts = {1, threads // 2, min(threads * 2, engine.threads), engine.threads} - {0, threads}
    others = tuple(sorted(counts)) if engine.kind == "cpu" else ()
    tuned: list[Tuned] = []
    crowded = False
    with Worker(_QUIET) as worker:
        worker.start()
        chosen, skipped = targets(trace, top, ids)
        for done, target in enumerate(chosen):
            logged = target.logged

            def say(
                step: str, done: int = done, what: str = f"{logged.kind} {logged.shape}"
            ) -> None:
                if progress:
                    progress(done, len(chosen), f"{what}: {step}")

            task = Task(
                engine.spec,
                logged.problem,
                logged.impl,
                target.held,
                target.trains,
                threads,
                others,
                seed,
            )
            race = Race(worker, task, start + budget, cancel, say)
            try:
                race.run((start + budget - monotonic()) * _share(chosen[done:]))
                tuned.append(_judge(target, race))
                crowded |= race.was_crowded
            except Failure as failure:
                skipped.append(Skipped(logged, str(failure)))
            except Cancelled:
                skipped += (Skipped(each.logged, "cancelled") for each in chosen[done:])
                break
    if progress and not cancel.is_set():
        progress(len(chosen), len(chosen), "")
    return Tuning(
        engine=engine.name,
        device=f"{engine.banner} on {engine.device}",
        threads=threads,
        notes=differences(trace, engine, threads) + (_CROWDED,) * crowded,
        problems=tuple(tuned),
        skipped=tuple(sorted(skipped, key=lambda each: -each.logged.total_ms)),
        total_ms=float(trace.execs["ms"].sum()),
        budget_s=budget,
        spent_s=monotonic() - start,
        cancelled=cancel.is_set(),
    )


def _share(remaining: list[Target]) -> float:
    """Of the time left, for the first of these: an even part, or more if it is costly."""
    cost = sum(target.steady_ms for target in remaining)
    even = 1 / len(remaining)
    return max(even, remaining[0].steady_ms / cost / 2 if cost else 0)


def _judge(target: Target, race: Race) -> Tuned:
    samples = race.samples()
    times = {index: {n: s.ms for n, s in rounds.items()} for index, rounds in samples.items()}

    def measured(index: int) -> dict[str, Any]:
        entry = race.entries[index]
        return {
            **{name: getattr(entry, name) for name in ("impl", "problem", "threads", "reorders")},
            "times_ms": tuple(times[index].values()),
            "kernel_ms": statistics.median(s.kernel_ms for s in samples[index].values()),
        }

    picked, logged = Timing(**measured(0)), target.logged
    candidates = []
    for index in samples.keys() - {0}:
        entry, found = race.entries[index], verdict(times[index], times[0])
        candidate = Candidate(
            **measured(index),
            change=entry.change,
            tradeoff=entry.tradeoff,
            verdict=found,
            speedup=speedup(times[index], times[0]),
            saving_ms=0.0,
        )
        if found == "faster":
            candidate = replace(candidate, saving_ms=_saving(target, picked, candidate.speedup))
        candidates.append(candidate)
    notes = [*logged.notes, race.note]
    if picked.impl != logged.impl:
        notes.append(f"the log ran {logged.impl or 'another implementation'}")
    elif _is_unlike(target, picked):
        notes.append(
            f"a call took over {_UNLIKE} times as long in the log, so savings use the time here"
        )
    if race.wrong_pick:
        notes.append(f"the pick disagrees with the reference: {race.wrong_pick}")
    dropped = (
        Dropped(race.entries[index].impl, race.entries[index].change, reason)
        for index, reason in race.dropped.items()
    )
    candidates.sort(key=lambda candidate: candidate.ms)
    return Tuned(
        logged,
        target.steady_ms,
        picked,
        tuple(candidates),
        tuple(dropped),
        tuple(filter(None, notes)),
    )


def _is_unlike(target: Target, picked: Timing) -> bool:
    return target.steady_ms > _UNLIKE * target.logged.calls * picked.ms


def _saving(target: Target, picked: Timing, factor: float) -> float:
    """The share saved here, of the time in the log."""
    spent_ms = target.steady_ms
    # Where the log shows another kernel, a cold call or a stall, claim the less.
    if picked.impl != target.logged.impl or _is_unlike(target, picked):
        spent_ms = min(spent_ms, target.logged.calls * picked.ms)
    return spent_ms * (1 - 1 / factor)
