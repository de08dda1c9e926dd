"""Decides what to try next, from the recorded step and from the trials so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from dnntool.lab.optimize.bench import name_of
from dnntool.lab.optimize.recipe import Facts, Recipe, Stage
from dnntool.lab.optimize.result import Trial

_WORTH_A_TRIAL = 0.03  # of the step
_WORTH_COMBINING = 1.04

Combination = tuple[Recipe, ...]


class Plan:
    """Yields combinations to run, and a finished Trial for each recipe that is left out.

    `facts`, `trials` and `best` give the state of the search, which changes between the yields.
    With `tries_all`, no recipe is left out for promising too little.
    """

    def __init__(
        self,
        facts: Callable[[], Facts],
        trials: Callable[[], Sequence[Trial]],
        best: Callable[[], Trial | None],
        *,
        tries_all: bool,
    ) -> None:
        self._facts, self._trials, self._best, self._tries_all = facts, trials, best, tries_all

    def steps(
        self, recipes: list[Recipe], is_last_chance: Callable[[], bool], *, allows_loss: bool
    ) -> Iterator[Combination | Trial]:
        """Once only one trial may be left, it goes to a setting that steadies the best's gain."""
        usable = []
        for recipe in recipes:
            try:
                obstacle = recipe.obstacle(self._facts())
                recipe.promise(self._facts())
                recipe.steadies(self._facts())
            except Exception as error:  # in another package's recipe
                yield Trial(recipe.name, "failed", f"{type(error).__name__}: {error}")
                continue
            if obstacle:
                yield Trial(recipe.name, "skipped", obstacle)
            else:
                usable.append(recipe)
        usable.sort(key=lambda each: -each.promise(self._facts()))
        for step in self._in_order(usable, allows_loss):
            if is_last_chance() and (best := self._best()):
                yield from filter(self._is_new, self._steadied(best.recipes, usable))
            if isinstance(step, Trial) or self._is_new(step):
                yield step

    def _in_order(self, usable: list[Recipe], allows_loss: bool) -> Iterator[Combination | Trial]:
        slow = [each for each in usable if each.is_slow_to_build]
        settings = [each for each in usable if each.stage == Stage.PROCESS and each not in slow]
        others = [each for each in usable if each not in slow + settings]
        lossy = [each for each in others if each.is_lossy]
        yield from self._alone([each for each in others if allows_loss or not each.is_lossy])
        yield from self._combined()
        # The trials so far may have shown page faults that the original did not have.
        yield from self._on_top(sorted(settings, key=lambda each: -each.promise(self._facts())))
        if not allows_loss:
            yield from self._alone(lossy)
        yield from self._alone(slow)
        yield from self._combined()

    def _steadied(self, base: Combination, recipes: list[Recipe]) -> list[Combination]:
        steadying = (each for each in recipes if each.steadies(self._facts()))
        return [(*base, each) for each in steadying if _can_join(each, base)]

    def _alone(self, recipes: list[Recipe]) -> Iterator[Combination | Trial]:
        for recipe in recipes:
            yield self._unpromising(recipe, self._facts()) or (recipe,)

    def _combined(self) -> Iterator[Combination]:
        """Adds each recipe that gains by itself to the best, the largest gain first."""
        gains = [
            trial
            for trial in self._trials()
            if trial.status in ("faster", "noise") and (trial.speedup or 0) > _WORTH_COMBINING
        ]
        gains.sort(key=lambda each: -(each.speedup or 0))
        singles = [trial.recipes[0] for trial in gains if len(trial.recipes) == 1]
        for recipe in singles:
            best = self._best()
            base = best.recipes if best else (singles[0],)
            if _can_join(recipe, base):
                yield (*base, recipe)
        # A lossy recipe and an exact one may beat a best that joins neither.
        for lossy in (each for each in singles if each.is_lossy):
            for exact in (each for each in singles if not each.is_lossy):
                if _can_join(exact, (lossy,)):
                    yield lossy, exact

    def _on_top(self, settings: list[Recipe]) -> Iterator[Combination | Trial]:
        """Adds each process-wide setting to the best, whose step is what it has to shorten."""
        for recipe in settings:
            best = self._best()
            if best and recipe in best.recipes:
                continue
            if best and _can_join(recipe, best.recipes):
                yield self._unpromising(recipe, self._facts_of(best)) or (*best.recipes, recipe)
            else:
                yield self._unpromising(recipe, self._facts()) or (recipe,)
            if best and (held_back := self._held_back(recipe, best)):
                yield (*held_back.recipes, recipe)

    def _held_back(self, setting: Recipe, best: Trial) -> Trial | None:
        """Returns a win that the setting may help more than the best, as one with page faults."""

        def saving(trial: Trial) -> float:
            return setting.promise(self._facts_of(trial))

        def hoped_for(trial: Trial) -> float:
            return (trial.speedup or 0) / max(1 - saving(trial), 0.01)

        wins = [each for each in self._trials() if each.status == "faster"]
        helped = [t for t in wins if saving(t) > saving(best) and _can_join(setting, t.recipes)]
        found = max(helped, key=hoped_for, default=None)
        return found if found and hoped_for(found) > hoped_for(best) else None

    def _facts_of(self, trial: Trial) -> Facts:
        return replace(self._facts(), step_ms=trial.ms or 0.0, page_faults=trial.page_faults)

    def _unpromising(self, recipe: Recipe, facts: Facts) -> Trial | None:
        is_promising = recipe.promise(facts) >= _WORTH_A_TRIAL or recipe.steadies(self._facts())
        if self._tries_all or is_promising:
            return None
        return Trial(recipe.name, "skipped", "the recorded step shows little for it to gain")

    def _is_new(self, recipes: Combination) -> bool:
        tried = (set(each.name.split(" + ")) for each in self._trials())
        return set(name_of(recipes).split(" + ")) not in tried


def _can_join(recipe: Recipe, others: Combination) -> bool:
    return not any(each is recipe or each.takes_over & recipe.takes_over for each in others)
