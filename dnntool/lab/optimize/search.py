"""Finds the fastest version of a model that passes the comparison, within a budget."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from threading import Event
from time import monotonic

from dnntool.analysis.diff import Diff, diff
from dnntool.errors import DnntoolError
from dnntool.execute import libc
from dnntool.execute.journal import Progress
from dnntool.execute.outcome import Cancelled
from dnntool.execute.runner import OUT_OF_TIME, require_positive
from dnntool.lab.optimize import BUDGET_S
from dnntool.lab.optimize import recipes as catalog
from dnntool.lab.optimize.bench import F32_ERROR, Bench, Dropout, name_of
from dnntool.lab.optimize.copy_process import Failed, OutOfTime, Subject
from dnntool.lab.optimize.plan import Combination, Plan
from dnntool.lab.optimize.recording import operator_shares, record
from dnntool.lab.optimize.result import Optimization, Trial
from dnntool.trace import Trace

_RECORDING_SHARE = 0.2  # of the budget, at most, for each of the two recordings
_CONFIRMING_SHARE = 0.1  # of the budget, at most, that is kept for timing the best again
_LEAST_SLOW_BUILD_S = 15.0
_UNLIKE, _LEAST_MS = 1.3, 5.0  # a shorter step is still warming up after a few calls


def check_options(tolerance: float | None, budget: float, recipes: catalog.Wanted | None) -> None:
    """Raises if an option is wrong. Call it before long work, so that none is wasted."""
    libc.require_linux()
    require_positive(tolerance=tolerance, budget=budget)
    catalog.find(recipes)


def optimize(
    subject: Subject,
    *,
    tolerance: float | None = None,
    budget: float = BUDGET_S,
    recipes: catalog.Wanted | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Optimization:
    """Tries recipes on copies of the subject. Ctrl-C and `cancel` keep what is finished."""
    search = _Search(subject, tolerance, budget, progress, cancel or Event())
    began, cancelled = monotonic(), False
    try:
        search.run(recipes)
    except (KeyboardInterrupt, Cancelled):
        cancelled = True
    finally:
        search.bench.close()
    bench, best = search.bench, search.best()
    return Optimization(
        title=subject.about["title"],
        facts=bench.facts,
        baseline_times_ms=bench.baseline_times_ms,
        trials=tuple(search.trials),
        best=best,
        why=search.why,
        compared=bench.compared,
        tolerance=tolerance,
        notes=(*subject.notes, *search.notes),
        budget_s=budget,
        spent_s=monotonic() - began,
        cancelled=cancelled,
    )


class _Search:
    def __init__(
        self,
        subject: Subject,
        tolerance: float | None,
        budget: float,
        progress: Progress | None,
        cancel: Event,
    ) -> None:
        self.bench = Bench(subject, tolerance, budget, cancel)
        self.trials: list[Trial] = []
        self.notes: list[str] = []
        self.why: Diff | None = None
        self._allows_loss, self._budget, self._cancel = tolerance is not None, budget, cancel
        self._progress = progress or (lambda done, total, text: None)
        self._recording_s = 0.0
        self._seconds: dict[Combination, float] = {}  # that each trial took

    def best(self) -> Trial | None:
        """Returns the leader of the bench or, if that no longer wins, the fastest win left."""
        if leader := self.bench.best:
            self.trials[:] = [leader if each.name == leader.name else each for each in self.trials]
        if leader and leader.status == "faster":
            return leader
        wins = [each for each in self.trials if each.status == "faster"]
        return max(wins, key=lambda each: each.speedup or 0, default=None)

    def run(self, wanted: catalog.Wanted | None) -> None:
        bench = self.bench
        recipes, broken = catalog.find(wanted)
        self.trials += [Trial(name, "failed", reason) for name, reason in broken.items()]
        self._prepare()
        if bench.facts.is_scripted:
            self.notes.append("The model is TorchScript, so the recipes cannot see its layers.")
        before = self._record(None)
        if before:
            bench.facts = replace(bench.facts, operators=operator_shares(before))
        tries_all = wanted is not None
        plan = Plan(lambda: bench.facts, lambda: self.trials, self.best, tries_all=tries_all)
        for step in plan.steps(recipes, self._is_last_chance, allows_loss=self._allows_loss):
            self.trials.append(step if isinstance(step, Trial) else self._try(step))
        self._doubt_the_original()
        if bench.best:
            self._report("timing the best again")
        try:
            bench.confirm(bench.deadline - self._reserve_s())
        except Dropout as dropout:
            self._drop(dropout)
        except OutOfTime:
            pass
        bench.close()
        self._doubt_the_copy()
        if (best := self.best()) and before and (after := self._record(best)):
            try:
                self.why = diff(before, after)
            except DnntoolError as error:
                self.notes.append(f"The two recorded steps cannot be compared: {error}.")

    def _prepare(self) -> None:
        self._report("loading the model")
        title = self.bench.subject.about["title"]
        try:
            self.bench.prepare()
        except OutOfTime:
            raise DnntoolError(
                f"the budget of {self._budget:g} s ended before {title} itself was measured"
            ) from None
        except Failed as failure:
            raise CopyFails(f"a copy of {title} does not run: {failure}") from None

    def _doubt_the_copy(self) -> None:
        """Notes if the copy that was timed is much faster or slower than the script's model."""
        own_ms = self.bench.subject.about.get("warm", {}).get("ms")
        copy_ms = min(self.bench.baseline_times_ms)
        if own_ms and max(own_ms / copy_ms, copy_ms / own_ms) > _UNLIKE and own_ms > _LEAST_MS:
            self.notes.append(
                f"The fastest step took {own_ms:.3g} ms in the script and {copy_ms:.3g} ms in its "
                "copy, so the script may gain more or less than the copy did."
            )

    def _doubt_the_original(self) -> None:
        """If every trial differs from the original, checks that it agrees with itself."""
        errors = [each.error for each in self.trials if each.error is not None]
        if errors and min(errors) > F32_ERROR and not self.best():
            with suppress(Failed):
                if (error := self.bench.own_error()) > F32_ERROR:
                    self.notes.append(
                        f"Two runs of the original differ by {error:.2g} with the same seeds, so "
                        "no recipe can be shown to be right."
                    )

    def _try(self, recipes: Combination) -> Trial:
        bench = self.bench
        began, deadline = monotonic(), self._end_of_trials()
        is_slow = any(each.is_slow_to_build for each in recipes)
        least_s = bench.start_s + (_LEAST_SLOW_BUILD_S if is_slow else bench.facts.step_ms / 100)
        of_parts = [s for part, s in self._seconds.items() if set(part) < set(recipes)]
        if began + max([least_s, *of_parts]) > deadline:
            return Trial(name_of(recipes), "skipped", OUT_OF_TIME)
        self._report(name_of(recipes))
        try:
            return bench.run(recipes, deadline)
        except Dropout as dropout:
            self._drop(dropout)
            return self._try(recipes)
        finally:
            self._seconds[recipes] = monotonic() - began

    def _end_of_trials(self) -> float:
        confirming_s = min(self.bench.confirming_s, _CONFIRMING_SHARE * self._budget)
        return self.bench.deadline - self._reserve_s() - confirming_s

    def _is_last_chance(self) -> bool:
        return monotonic() + 2 * max(self._seconds.values(), default=0) > self._end_of_trials()

    def _drop(self, dropout: Dropout) -> None:
        failed = dropout.trial
        if not failed.recipes:  # the original itself
            raise dropout
        self.bench.drop_leader()
        self.trials[:] = [failed if each.name == failed.name else each for each in self.trials]

    def _reserve_s(self) -> float:
        """Returns the time to keep for recording the best trial."""
        best = self.best()
        needed = 1.3 * (self._recording_s + (best.setup_s or 0)) if best else 0.0
        return min(needed, _RECORDING_SHARE * self._budget)

    def _record(self, trial: Trial | None) -> Trace | None:
        bench, began = self.bench, monotonic()
        name = "the best trial" if trial else "the original"
        deadline = min(
            bench.deadline, math.inf if trial else began + self._budget * _RECORDING_SHARE
        )
        cause = "the budget is too short"
        if began + bench.start_s + bench.facts.step_ms / 200 < deadline:
            self._report(f"recording {name}")
            try:
                with suppress(OutOfTime):
                    trace = record(bench, trial, self._cancel, deadline)
                    self._recording_s = monotonic() - began
                    return trace
            except (Failed, DnntoolError) as failure:
                cause = str(failure)
        self.notes.append(f"No step of {name} was recorded: {cause}.")
        return None

    def _report(self, activity: str) -> None:
        spent = self._budget - (self.bench.deadline - monotonic())
        self._progress(int(min(spent, self._budget)), math.ceil(self._budget), activity)
        if self._cancel.is_set():
            raise Cancelled


class CopyFails(DnntoolError):
    """The model was saved, but its copy cannot be loaded or run."""
