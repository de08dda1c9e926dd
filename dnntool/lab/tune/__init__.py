"""Times other ways to run a log's costliest problems, and projects what they would save."""

from __future__ import annotations

from collections.abc import Collection
from threading import Event
from time import monotonic
from typing import TYPE_CHECKING

from dnntool.execute.builds import Lib
from dnntool.execute.choice import choose_engine
from dnntool.execute.journal import Progress
from dnntool.execute.machine import differences, logged_threads, threads_for
from dnntool.execute.runner import Runner, require_positive
from dnntool.execute.worker import Worker
from dnntool.lab.tune.gaps import Setting
from dnntool.lab.tune.judge import judge_race
from dnntool.lab.tune.options import Task
from dnntool.lab.tune.race import NotTimed, Race
from dnntool.lab.tune.result import Tuned, Tuning
from dnntool.runtime import Engine

if TYPE_CHECKING:  # these load Polars, and the worker imports this package
    from dnntool.lab.tune.targets import TuneTarget
    from dnntool.trace import Trace

_CROWDED = "The machine was busy: times on one thread allow for that, those on several cannot."
_QUIET = {"ONEDNN_VERBOSE": "0"}  # printing a line would be timed too


def tune(
    trace: Trace,
    engine: str | Engine | None = None,
    *,
    lib: Lib | None = None,
    isa: str | None = None,
    top: int = 10,
    budget: float = 30.0,
    ids: Collection[int] | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Tuning:
    """Look for faster ways to run the `top` costliest problems, within `budget` seconds.

    By default the engine is the one that wrote the log: see `choose_engine`.
    `ids` limits the choice of problems to these signatures. Kernels run in a worker process.
    Setting `cancel` ends the run at once, and returns what is finished.
    """
    from dnntool.analysis.problems import Skipped
    from dnntool.lab.tune.fixes import proven_variants
    from dnntool.lab.tune.targets import steps_of, targets, total_ms

    require_positive(top=top, budget=budget, threads=threads)
    engine, start = choose_engine([trace], engine, lib=lib, isa=isa, ids=ids), monotonic()
    threads = threads or logged_threads([trace], engine) or engine.threads
    counts = {1, threads // 2, min(threads * 2, engine.threads), engine.threads} - {0, threads}
    others = tuple(sorted(counts)) if engine.kind == "cpu" else ()
    tuned: list[Tuned] = []
    crowded = False
    with Worker(_QUIET, preload=Race) as worker:
        worker.start()
        runner = Runner(worker, progress, cancel, deadline=start + budget)
        chosen, skipped = targets(trace.whole, top, _selected(trace, ids))
        problems = [each.logged for each in chosen]
        variants = proven_variants(trace.whole, problems, engine, runner.cancel)
        setting = Setting.of(trace, engine, threads)

        def tune_one(target: TuneTarget) -> None:
            nonlocal crowded
            logged = target.logged
            task = Task(
                engine.spec,
                logged.problem,
                logged.impl,
                target.held,
                target.has_constant_weights,
                threads_for(logged, engine, threads),
                () if logged.is_mkl else others,
                seed,
                target.working_set,
                logged.is_mkl,
                variants.get(logged.sig, ()),
            )
            race = Race(runner, task)
            try:
                race.run((runner.deadline - monotonic()) * _share(chosen[chosen.index(target) :]))
            except NotTimed as error:
                skipped.append(Skipped(logged, str(error)))
            else:
                tuned.append(judge_race(target, race, setting))
                crowded |= race.was_crowded

        done = runner.map(tune_one, chosen, lambda each: f"{each.logged.kind} {each.logged.shape}")
    skipped += (Skipped(each.logged, "cancelled") for each in chosen[len(done) :])
    notes = differences(trace, engine, threads)
    return Tuning(
        engine=engine.name,
        device=f"{engine.banner} on {engine.device}",
        threads=threads,
        notes=(*notes, _CROWDED) if crowded else notes,
        problems=tuple(tuned),
        skipped=tuple(sorted(skipped, key=lambda each: -each.logged.total_ms)),
        total_ms=total_ms(trace.whole),
        budget_s=budget,
        spent_s=monotonic() - start,
        cancelled=runner.cancel.is_set(),
        steps=steps_of(trace.whole),
        left_out=len(ids or trace.events["sig"].unique()) - len(tuned) - len(skipped),
    )


def _selected(trace: Trace, ids: Collection[int] | None) -> Collection[int] | None:
    """Return the problems that may be tuned. The reorders around them count whatever the filter."""
    if trace.whole is trace:
        return ids
    kept = set(trace.events["sig"].unique())
    return kept if ids is None else kept & set(ids)


def _share(remaining: list[TuneTarget]) -> float:
    """Return the first problem's share of the time left: an even part, or more if it is costly."""
    cost = sum(target.steady_ms for target in remaining)
    even = 1 / len(remaining)
    return max(even, remaining[0].steady_ms / cost / 2 if cost else 0)
