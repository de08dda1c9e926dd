"""Builds, checks and times trials, in turns with the original and with the best so far."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from threading import Event
from time import monotonic, sleep
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.execute import timing
from dnntool.lab.optimize.code import compose, environment_of, in_order
from dnntool.lab.optimize.copy_process import CopyProcess, Failed, OutOfTime, Subject
from dnntool.lab.optimize.recipe import Facts, Recipe, Stage
from dnntool.lab.optimize.result import Trial

F32_ERROR = 1e-4  # summing in another order stays well below this, and bf16 is well above
F32_UPDATE_ERROR = 1e-2  # Adam blows up the rounding errors of gradients that are nearly zero
_TURN_S = 0.15
_LONG_STEP_S = 0.4  # a turn has fewer such steps, since a pause before one hardly matters
_STEPS_A_TURN, _STEPS_TO_CONFIRM = 2, 4
_CONFIRMING_ROUNDS = 6
_SETTLE_S = 0.03  # OpenMP's threads spin for a while after a turn
_ROUNDS_TO_GIVE_UP, _MOST_ROUNDS = 3, 11
_WORTH_MORE_ROUNDS = 1.1
_WORTH_A_CHANGE = 1.04  # over the best so far
_WORTH_A_SETTING = 1.1  # one that does nothing may still get a luckier process
_DISTURBED = 1.1  # times the original's median over the whole search
_HANG_SHARE, _HANG_STEPS = 1 / 6, 60  # no request may take longer than both


@dataclass
class _Entrant:
    process: CopyProcess
    trial: Trial
    times: dict[int, float] = field(default_factory=dict)  # by round
    page_faults: list[float] = field(default_factory=list)


class Bench:
    def __init__(self, subject: Subject, tolerance: float | None, budget: float, cancel: Event):
        self.subject, self._tolerance, self._cancel = subject, tolerance, cancel
        self.deadline = monotonic() + budget
        self.facts = Facts()
        self.compared: Mapping[str, int] = {}
        self.start_s = 0.0  # how long a process takes to start and load the model
        self._patience = budget * _HANG_SHARE
        self._warm_up_s = self._step_s = 0.0
        self._round = 0
        self._original = _Entrant(self.process({}), Trial("original", "noise"))
        self._leader: _Entrant | None = None

    def close(self) -> None:
        for each in filter(None, [self._original, self._leader]):
            each.process.close()

    @property
    def best(self) -> Trial | None:
        """The leader, judged again on all the rounds that it has had."""
        if not self._leader:
            return None
        trial = self._timed(self._leader)
        times = (dict(enumerate(each)) for each in (trial.times_ms, trial.baseline_times_ms))
        return replace(trial, status=timing.verdict(*times))

    @property
    def baseline_times_ms(self) -> tuple[float, ...]:
        return tuple(self._original.times.values())

    def process(self, environment: Mapping[str, str]) -> CopyProcess:
        return CopyProcess(self.subject, self._cancel, self.deadline, environment)

    def prepare(self) -> None:
        """Loads and surveys the original. Raises Failed if it cannot run."""
        began, process = monotonic(), self._original.process
        process.open()
        self.start_s = monotonic() - began
        found = process.ask("prepare")
        self.compared, self._warm_up_s = found["compared"], found["warm_up_s"]
        self._step_s = found["step_s"]
        self._patience = max(self._patience, _HANG_STEPS * self._step_s, 3 * self.start_s)
        self.facts = Facts(**found["facts"], shape_share=self.subject.about.get("shape_share", 1.0))
        self._take_turns([self._original])
        step_ms, page_faults = self.baseline_times_ms[0], self._original.page_faults[0]
        self.facts = replace(self.facts, step_ms=step_ms, page_faults=page_faults)

    def write(self, trial: Trial) -> str:
        """Saves a trial's text for a process to run, and returns the path."""
        path = self.subject.folder / "trial.py"
        path.write_text(trial.code)
        return str(path)

    def run(self, recipes: Sequence[Recipe], deadline: float) -> Trial:
        """Tries the recipes together. If they beat the best so far, they become the best."""
        trial = Trial(name_of(recipes), "failed", recipes=tuple(in_order(recipes)))
        try:
            code, environment = compose(recipes, self.facts), environment_of(recipes, self.facts)
        except Exception as error:  # in another package's recipe
            return replace(trial, reason=f"cannot be built: {type(error).__name__}: {error}")
        trial = replace(trial, code=code, environment=environment)
        entrant = _Entrant(self.process(environment), trial)
        entrant.process.runner.deadline = deadline
        try:
            self._build(entrant)
            if entrant.trial.status != "wrong":
                self._race(entrant)
        except OutOfTime:
            return replace(trial, status="skipped", reason="the time budget ended first")
        except Failed as failure:
            return replace(trial, reason=str(failure))
        finally:
            if entrant is not self._leader:
                entrant.process.close()
        return self._timed(entrant)

    def own_error(self) -> float:
        """Returns how far another copy of the original is from it, with no recipe at all."""
        with closing(self.process({})) as process:
            process.open()
            process.ask("warm_up")
            return process.ask("check")["error"]

    @property
    def confirming_s(self) -> float:
        """How long `confirm` would take."""
        if not self._leader:
            return 0.0
        steps = self._least_steps(_STEPS_TO_CONFIRM)
        steps_ms = (min(each.times.values()) for each in (self._original, self._leader))
        return _CONFIRMING_ROUNDS * sum(max(steps * ms / 1e3, _TURN_S) for ms in steps_ms)

    def confirm(self, deadline: float) -> None:
        """Times the best in longer turns, since being chosen favours a lucky measurement."""
        for _ in range(_CONFIRMING_ROUNDS):
            if self._leader and monotonic() < deadline:
                self._take_turns([self._original, self._leader], steps=_STEPS_TO_CONFIRM)

    def _least_steps(self, wanted: int) -> int:
        if self._step_s < _LONG_STEP_S:
            return wanted
        # A turn of training begins by restoring the weights, which slows its first step.
        return _STEPS_A_TURN if self.facts.kind == "training" else 1

    def _build(self, entrant: _Entrant) -> None:
        process, trial = entrant.process, entrant.trial
        is_slow = any(each.is_slow_to_build for each in trial.recipes)
        timeout = math.inf if is_slow else self._patience
        process.open()
        try:
            setup_s = process.ask("build", self.write(trial), timeout=timeout)
        except OutOfTime:
            raise
        except Failed as failure:
            is_error = not str(failure).startswith(("hung", "crashed"))
            raise Failed(f"cannot be built: {failure}" if is_error else failure) from None
        setup_s += max(process.ask("warm_up", timeout=timeout)["warm_up_s"] - self._warm_up_s, 0)
        entrant.trial = self._judged(
            replace(trial, setup_s=setup_s), process.ask("check", timeout=timeout)
        )

    def _judged(self, trial: Trial, found: dict[str, Any]) -> Trial:
        error, update_error = found["error"], found.get("update_error")
        trial = replace(trial, status="noise", error=error, update_error=update_error)
        if found["refusal"] or any(each.is_for_one_shape for each in trial.recipes):
            others = found["refusal"] or "other shapes run as before"
            reason = f"for shape {self.facts.shapes} only; {others}"
            trial = replace(trial, one_shape=self.facts.shapes, reason=reason)
        if changed := found["other_tokens"]:
            reason = (
                f"other tokens on {changed} of {self.compared['derived_inputs']} derived inputs"
            )
            trial = replace(trial, reason=reason)
        is_lossy, tolerance = any(each.is_lossy for each in trial.recipes), self._tolerance or 0.0
        if error > max(F32_ERROR, tolerance):
            excess = f"error in {found['where']}" if math.isfinite(error) else found["where"]
        elif (update_error or 0) > max(F32_UPDATE_ERROR, tolerance):
            excess = "error in the update of the weights"
        elif changed and self._tolerance is None:
            excess = trial.reason
        elif is_lossy and self._tolerance is None:
            excess = "lower precision needs a tolerance"
        else:
            return trial
        is_timed = is_lossy and math.isfinite(error)
        return replace(trial, status="lossy" if is_timed else "wrong", reason=excess)

    def _race(self, entrant: _Entrant) -> None:
        can_win, original = entrant.trial.status != "lossy", self._original
        rival = self._leader if can_win else None
        for done in range(1, _MOST_ROUNDS + 1):
            self._take_turns([original, entrant, *filter(None, [rival])], entrant)
            theirs = {number: original.times[number] for number in entrant.times}
            verdict = timing.verdict(entrant.times, theirs)
            speedup = timing.speedup(entrant.times, theirs)
            is_level = 1 / _WORTH_MORE_ROUNDS < speedup < (1 + _WORTH_MORE_ROUNDS) / 2
            if done >= _ROUNDS_TO_GIVE_UP and (is_level or not can_win or verdict == "slower"):
                break
            if done >= timing.ENOUGH_ROUNDS and (
                verdict != "noise" or speedup < _WORTH_MORE_ROUNDS
            ):
                break
        if can_win:
            entrant.trial = replace(entrant.trial, status=verdict)
        if not any(each.is_lossy for each in entrant.trial.recipes):  # casts bring their own
            most = max(self.facts.page_faults, statistics.median(entrant.page_faults))
            self.facts = replace(self.facts, page_faults=most)
        if entrant.trial.status == "faster" and (not rival or self._replaces(entrant, rival)):
            self._leader = entrant
            entrant.process.runner.deadline = self.deadline
            if rival:
                rival.process.close()

    def _replaces(self, entrant: _Entrant, rival: _Entrant) -> bool:
        ratios = [rival.times[number] / ms for number, ms in entrant.times.items()]
        changes = set(entrant.trial.recipes) ^ set(rival.trial.recipes)
        if all(each in entrant.trial.recipes and each.steadies(self.facts) for each in changes):
            return statistics.median(ratios) > 1 / _WORTH_A_CHANGE
        is_steady = sum(ratio <= 1 for ratio in ratios) <= len(ratios) // 5
        is_setting = all(each.stage == Stage.PROCESS for each in changes)
        least = _WORTH_A_SETTING if is_setting else _WORTH_A_CHANGE
        return is_steady and statistics.median(ratios) > least

    def _take_turns(
        self, entrants: list[_Entrant], newcomer: _Entrant | None = None, steps: int = _STEPS_A_TURN
    ) -> None:
        self._round += 1
        request = "turn", _TURN_S, self._least_steps(steps)
        first, turns = self._round % len(entrants), []
        for each in entrants[first:] + entrants[:first]:
            sleep(_SETTLE_S if self.facts.threads > 1 else 0)
            try:
                turns.append((each, each.process.ask(*request, timeout=self._patience)))
            except Failed as failure:
                if each is newcomer or isinstance(failure, OutOfTime):
                    raise
                raise Dropout(each.trial, str(failure)) from None
        for each, turn in turns:  # only whole rounds count
            each.times[self._round] = turn["ms"]
            each.page_faults.append(turn["page_faults"])

    def drop_leader(self) -> None:
        if self._leader:
            self._leader.process.close()
        self._leader = None

    def _timed(self, entrant: _Entrant) -> Trial:
        rounds = undisturbed(entrant.times, self._original.times)
        return replace(
            entrant.trial,
            times_ms=tuple(entrant.times[number] for number in rounds),
            baseline_times_ms=tuple(self._original.times[number] for number in rounds),
            page_faults=statistics.median(entrant.page_faults or [0]),
        )


class Dropout(DnntoolError):
    """The original, or a trial that had passed, failed in a later step."""

    def __init__(self, trial: Trial, reason: str) -> None:
        super().__init__(f"{trial.name} failed in a later step: {reason}")
        self.trial = replace(trial, status="failed", reason=f"in a later step: {reason}")


def undisturbed(rounds: Iterable[int], original_ms: Mapping[int, float]) -> list[int]:
    """Leaves out rounds in which the original was unusually slow, as long as enough remain.

    In a VM, its page faults can cost several times as much for a while, which flatters a trial.
    """
    usual_ms = _DISTURBED * statistics.median(original_ms.values())
    ranked = sorted(rounds, key=original_ms.__getitem__)
    calm = sum(original_ms[number] <= usual_ms for number in ranked)
    return sorted(ranked[: max(calm, timing.ENOUGH_ROUNDS)])


def name_of(recipes: Sequence[Recipe]) -> str:
    """Returns the name of a trial, with the process-wide settings last."""
    ordered = sorted(recipes, key=lambda each: each.stage or math.inf)
    return " + ".join(each.name for each in ordered)
