"""Chooses the problems to check. It runs in the worker, where dispatch is cheap and may crash."""

from __future__ import annotations

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from random import Random

from dnntool.checks.fuzz.sketch import Sketch
from dnntool.checks.fuzz.variations import generate
from dnntool.errors import DnntoolError
from dnntool.execute import journal
from dnntool.model import Problem
from dnntool.model.impl import is_reference
from dnntool.runtime import Engine, EngineSpec, Unimplemented

# Not tied to this machine's cores, so that a seed means the same everywhere.
THREAD_COUNTS = (1, 1, 1, 2, 2, 3, 4, 7)
_DRAWS_PER_CASE = 3  # accepted problems, of which the one for the least tested kernel is kept
_MOST_DRAWS_PER_CASE = 30
_KEPT = 4  # problems for each implementation, to vary further
_PATIENCE = 8  # cases in a row for which nothing is accepted
_FEWEST_CASES, _MOST_CASES = 4, 24


@dataclass(frozen=True)
class Case:
    """A problem, and where it runs."""

    sketch: Sketch
    impl: str | None  # None: dispatch itself failed, so the check takes the first
    isa: str
    threads: int | None  # None if the engine's count is fixed
    build: int = 0  # the position among the engines

    @property
    def problem(self) -> Problem:
        return self.sketch.problem


def dispatch(spec: EngineSpec, case: Case) -> None:
    """Raise Unimplemented unless the case's implementation takes its problem as it is."""
    engine = spec.create()
    with _using_threads(engine, case.threads):
        engine.dispatch(case.problem, impl=case.impl)


def _using_threads(engine: Engine, count: int | None) -> AbstractContextManager[object]:
    if count and "threads" in engine.option_names:
        return engine.using_threads(count)
    return nullcontext()


@dataclass
class Coverage:
    """What has been tried for one kind. It follows from dispatch alone, never from timing."""

    chosen: Counter[str] = field(default_factory=Counter)  # by implementation and direction
    accepted: dict[str, list[Sketch]] = field(default_factory=dict)
    # Until a user's kernel accepts something, each new reason to refuse is a step towards it.
    refused: dict[str, Sketch] = field(default_factory=dict)
    last_reason: dict[str, str] = field(default_factory=dict)  # by the name of a user's kernel
    kernels: set[str] = field(default_factory=set)  # those of the user's that accepted something

    def parent(self, rng: Random) -> Sketch | None:
        """Return a problem to vary, most likely one of a rare implementation, or None."""
        if self.accepted and rng.random() < 0.5:
            weights = [1 / (1 + self.chosen[key]) for key in self.accepted]
            return rng.choice(rng.choices(list(self.accepted.values()), weights)[0])
        if self.refused and rng.random() < 0.6:
            latest = list(self.refused.values())
            return rng.choice([*latest, *latest[-1:] * len(latest)])
        return None


@dataclass(frozen=True)
class Scout:
    """A job that returns the next cases of one kind, and the coverage with them."""

    spec: EngineSpec
    kind: str
    coverage: Coverage
    seed: str
    scale: float
    thread_counts: tuple[int, ...]  # empty if the engine's count is fixed
    build: int
    fatal: frozenset[str] = frozenset()  # the phases in which an earlier try ended the worker

    def __call__(self) -> tuple[list[Case], Coverage]:
        engine, coverage, rng = self.spec.create(), self.coverage, Random(self.seed)
        wanted = _MOST_CASES if engine.registered else len(coverage.accepted)
        cases = []
        for number in range(min(max(wanted, _FEWEST_CASES), _MOST_CASES)):
            if found := self._best(engine, rng, number):
                key, case = found
                cases.append(case)
                if case.impl is None:
                    break  # each further crash would cost a worker
                coverage.chosen[key] += 1
                coverage.accepted[key] = [*coverage.accepted.get(key, []), case.sketch][-_KEPT:]
            elif not cases and number >= _PATIENCE:
                break
        return cases, coverage

    def _best(self, engine: Engine, rng: Random, number: int) -> tuple[str, Case] | None:
        ranked: list[tuple[float, str, Case]] = []
        accepted = 0
        for draw in range(_MOST_DRAWS_PER_CASE):
            sketch = generate(self.kind, rng, self.scale, self.coverage.parent(rng))
            threads = rng.choice(self.thread_counts) if self.thread_counts else None
            names = self._offers(engine, sketch, threads, f"dispatch {number}.{draw}")
            if names is None:
                return "", Case(sketch, None, self.spec.isa, threads, self.build)
            for place, name in enumerate(names):
                key = f"{name} {sketch.problem.prop.removesuffix('_inference')}"
                key = key.removesuffix("_training")
                # Programs get the first pick, and reference code is seldom that.
                weight = (2 if place else 1) * (3 if is_reference(self.kind, name) else 1)
                case = Case(sketch, name, self.spec.isa, threads, self.build)
                ranked.append((weight * (self.coverage.chosen[key] + 0.1), key, case))
            accepted += bool(names)
            if accepted == (1 if len(engine.registered) == 1 else _DRAWS_PER_CASE):
                break
        return min(ranked, key=lambda each: each[0])[1:] if ranked else None

    def _offers(
        self, engine: Engine, sketch: Sketch, threads: int | None, phase: str
    ) -> list[str] | None:
        """Return the implementations that take a problem, or None if asking is itself a fault."""
        if phase in self.fatal:
            return None
        journal.tell(journal.Phase(phase))
        try:
            with _using_threads(engine, threads):
                if engine.registered:
                    return self._users_offers(engine, sketch)
                return list(dict.fromkeys(each.name for each in engine.offers(sketch.problem)))
        except DnntoolError:
            return []
        except Exception:  # the check meets it again, and tells whose it is
            return None

    def _users_offers(self, engine: Engine, sketch: Sketch) -> list[str]:
        names = []
        for kernel in engine.registered:
            try:
                if kernel.handles(self.kind):
                    names.append(engine.dispatch(sketch.problem, impl=kernel).name)
                    self.coverage.kernels.add(kernel.name)
            except Unimplemented as error:
                for rejection in error.rejections:
                    self.coverage.refused[f"{kernel.name} {rejection.location}"] = sketch
                    self.coverage.last_reason[kernel.name] = rejection.reason
        return names
