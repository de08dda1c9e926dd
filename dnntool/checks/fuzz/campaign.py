"""`fuzz`: keeps every core busy with generating, checking and shrinking until the time is up."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from time import monotonic
from typing import Any

from dnntool.checks.fuzz.bench import Bench, varies_threads
from dnntool.checks.fuzz.plan import Plan, kinds_to_fuzz
from dnntool.checks.fuzz.results import FuzzResult, Reached
from dnntool.checks.fuzz.scout import Case
from dnntool.checks.fuzz.shares import TOO_SLOW, Shares
from dnntool.checks.fuzz.triage import Triage
from dnntool.checks.results import CHECKS, Checked
from dnntool.checks.runner import chosen_checks
from dnntool.errors import DnntoolError
from dnntool.execute import libc
from dnntool.execute.builds import Lib
from dnntool.execute.choice import choose_engines
from dnntool.execute.journal import Progress
from dnntool.execute.kernels.class_settings import is_kernel
from dnntool.execute.outcome import Cancelled
from dnntool.execute.runner import require_positive
from dnntool.runtime import Engine, Implementation

DEFAULT_BUDGET_S = 60.0
_LARGEST_SCALE = 1000
_POLL_S = 0.05
_LAST_SHARE = 0.25  # of the budget; in it, shrinking comes before new problems


def fuzz(
    engine: str | Engine | Sequence[Engine] | None = None,
    *,
    lib: Lib | Sequence[Lib] | None = None,
    isa: str | None = None,
    kernels: Iterable[type[Implementation]] = (),
    kind: str | Iterable[str] | None = None,
    budget: float | None = None,
    count: int | None = None,
    seed: int = 0,
    scale: float = 1.0,
    threads: int | Sequence[int] | None = None,
    checks: str | Iterable[str] = CHECKS,
    timeout: float | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> FuzzResult:
    """Generate problems, check each as `check` does, and shrink and group those that fail.

    With `kernels`, or with kernels registered on the engine, only those are tested. The engine is
    by default numpy for `kernels`, and onednn without. The run ends after `budget` seconds or
    `count` problems, or after a minute if neither is given. `isa` and `threads` fix what would
    otherwise vary, and `scale` multiplies the sizes. `jobs` problems run at once, by default one
    on each core. Setting `cancel`, or Ctrl-C, ends the run and returns what it has found.
    """
    began = monotonic()
    libc.require_linux()
    require_positive(budget=budget, count=count, scale=scale, timeout=timeout, jobs=jobs)
    if scale > _LARGEST_SCALE:
        raise DnntoolError(f"scale must be at most {_LARGEST_SCALE}, not {scale:g}")
    counts = (threads,) if isinstance(threads, int) else tuple(threads or ())
    for each in counts:
        require_positive(threads=each)
    engines = _engines(engine, lib, isa, list(kernels))
    if counts and not all(map(varies_threads, engines)):
        raise DnntoolError(f"the thread count of this {engines[0].name} engine cannot be set")
    bench = Bench(engines, chosen_checks(checks), seed, timeout)
    plan = Plan(bench, kinds_to_fuzz(engines[0], kind), scale, isa is None, counts)
    seconds = budget or (math.inf if count else DEFAULT_BUDGET_S)
    jobs = jobs or len(os.sched_getaffinity(0))
    shares = Shares(seconds, timeout)
    campaign = _Campaign(plan, Triage(bench), shares, began, seconds, count or math.inf, jobs)
    is_cancelled = campaign.run(progress or (lambda done, total, text: None), cancel or Event())
    return campaign.result(is_cancelled)


def _engines(
    engine: str | Engine | Sequence[Engine] | None,
    lib: Lib | Sequence[Lib] | None,
    isa: str | None,
    kernels: list[type[Implementation]],
) -> list[Engine]:
    if engine is None or isinstance(engine, str | Engine):
        default = "numpy" if kernels and not lib else "onednn"
        engines = choose_engines((), engine or default, lib=lib, isa=isa)
    else:
        engines = list(engine)
    if not engines or not all(isinstance(each, Engine) for each in engines):
        raise DnntoolError(f"engine must be a name, an Engine or a list of Engines, not {engine!r}")
    if kernels:
        engines = [each.spec.create() for each in engines]  # the caller's stay as they are
    for kernel in reversed(kernels):
        if not is_kernel(kernel):
            raise DnntoolError(f"a kernel must be a subclass of Implementation, not {kernel!r}")
        for each in engines:
            each.register(kernel)
    return engines


@dataclass
class _Campaign:
    plan: Plan
    triage: Triage
    shares: Shares
    began: float
    budget: float
    count: float
    jobs: int
    started: int = 0
    checked: list[tuple[str, str, bool]] = field(default_factory=list)  # kind, impl, whether failed
    isas: Counter[str] = field(default_factory=Counter)
    threads: Counter[int] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    skipped_checks: Counter[tuple[str, str]] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    running: dict[Future[Any], Callable[[Any], None]] = field(default_factory=dict)

    def run(self, progress: Progress, cancel: Event) -> bool:
        """Run to the end, and return whether that was a cancel."""
        bench = self.plan.bench
        # A worker ends with the thread that started it, so these threads last the whole run.
        pool = ThreadPoolExecutor(self.jobs)
        try:
            while not cancel.is_set() and self._elapsed < self.budget and self._start_work(pool):
                for future in wait(self.running, _POLL_S, FIRST_COMPLETED).done:
                    self.running.pop(future)(future.result())
                progress(*self._position())
        except (KeyboardInterrupt, Cancelled):
            return True
        finally:
            bench.stop.set()
            pool.shutdown(cancel_futures=True)
            bench.close()
        return cancel.is_set()

    @property
    def _elapsed(self) -> float:
        return monotonic() - self.began

    def _position(self) -> tuple[int, int, str]:
        share = max(self._elapsed / self.budget, len(self.checked) / self.count)
        failing = {each.site for each in (*self.triage.active, *self.triage.waiting)}
        faults = len(self.triage.causes) + len(failing - {c.site for c in self.triage.causes})
        return (
            min(round(share * 1000), 1000),
            1000,
            f"{len(self.checked):,} problems, {faults} faults",
        )

    def _start_work(self, pool: ThreadPoolExecutor) -> bool:
        """Give each idle thread something to do. Return whether anything is left."""
        plan, triage, bench = self.plan, self.triage, self.plan.bench
        while len(self.running) <= self.jobs:  # one more, so that no thread waits for this one
            wants_more = self.started < self.count and not plan.is_exhausted
            is_late = self._elapsed > self.budget * (1 - _LAST_SHARE)
            most = self.jobs if is_late or not wants_more else (self.jobs + 1) // 2
            if len(triage.active) < most and (failure := triage.take()):
                finish = partial(lambda done, _: triage.finish(done), failure)
                self.running[pool.submit(triage.work_on, failure, self.shares.longest)] = finish
            elif not wants_more:
                break
            elif plan.ready:
                case = plan.ready.popleft()
                if self.shares.is_used_up(case):
                    self.skipped[TOO_SLOW] += 1
                    continue
                self.started += 1
                self.running[pool.submit(self._timed_check, case)] = partial(self._record, case)
            elif plan.is_scouting:
                break
            else:
                for scout in plan.next_round():
                    self.running[pool.submit(bench.scout, scout)] = partial(plan.add, scout)
        return bool(self.running)

    def _timed_check(self, case: Case) -> tuple[Checked, float]:
        bench, began = self.plan.bench, monotonic()
        checked = Checked(str(case.problem), reason=TOO_SLOW)
        with bench.stop.after(self.shares.longest):
            checked = bench.check_twice_if_hung(case)
        return checked, monotonic() - began

    def _record(self, case: Case, timed: tuple[Checked, float]) -> None:
        checked, seconds = timed
        self.shares.charge(case, seconds)
        if case.impl is None and not checked.findings:
            self.notes.append(f"Listing the implementations failed for {case.problem}")
        if checked.status == "skipped":
            self.skipped[checked.why_skipped] += 1
            return
        self.checked.append((case.problem.kind, checked.impl, bool(checked.findings)))
        self.isas[case.isa] += 1
        self.threads[case.threads or self.plan.bench.engines[case.build].threads] += 1
        if checked.findings:
            self.triage.add(case, checked)
        else:
            self.skipped_checks.update(checked.not_run.items())

    def result(self, is_cancelled: bool) -> FuzzResult:
        bench, notes = self.plan.bench, list(self.notes)
        problems = Counter((kind, impl) for kind, impl, _ in self.checked)
        failed = Counter((kind, impl) for kind, impl, has_failed in self.checked if has_failed)
        if missed := sorted({*self.plan.kinds} - {kind for kind, _ in problems}):
            notes.append(f"No problem was checked for {', '.join(missed)}.")
        notes += self.plan.refusals()
        return FuzzResult(
            engine=bench.engines[0].name,
            devices=bench.devices,
            seed=bench.seed,
            seconds=self._elapsed,
            findings=self.triage.faults(),
            reached=tuple(Reached(*key, problems[key], failed[key]) for key in sorted(problems)),
            isas=dict(self.isas.most_common()),
            threads=dict(sorted(self.threads.items())),
            skipped=dict(self.skipped.most_common()),
            skipped_checks=dict(self.skipped_checks.most_common()),
            notes=tuple(notes),
            cancelled=is_cancelled,
            errors=tuple(bench.errors),
        )
