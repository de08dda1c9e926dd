"""The results of `optimize`."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from dnntool.analysis.diff import Diff
from dnntool.errors import DnntoolError
from dnntool.execute.timing import spread
from dnntool.lab.optimize.recipe import Facts, Recipe, Stage
from dnntool.model import Result

# The first three are verdicts on the time. `lossy` is outside the tolerance, but is timed.
Status = Literal["faster", "noise", "slower", "lossy", "wrong", "failed", "skipped"]


@dataclass(frozen=True)
class Trial:
    """One recipe, or several together, and how it went."""

    name: str
    status: Status
    reason: str = ""
    recipes: tuple[Recipe, ...] = ()
    code: str = ""  # the very text that ran
    environment: Mapping[str, str] = field(default_factory=dict)
    error: float | None = None  # the largest relative L2 error on any input
    update_error: float | None = None  # of the change that training made to the weights
    setup_s: float | None = None  # building it, and what its first steps took longer
    times_ms: tuple[float, ...] = ()  # of a step, in each round
    baseline_times_ms: tuple[float, ...] = ()  # of the original, in the same rounds
    page_faults: float = 0.0
    one_shape: str = ""  # set if it holds only for inputs of this shape

    @property
    def ms(self) -> float | None:
        return statistics.median(self.times_ms) if self.times_ms else None

    @property
    def speedup(self) -> float | None:
        return statistics.median(self.baseline_times_ms) / self.ms if self.ms else None

    @property
    def spread(self) -> float | None:
        """The interquartile range of its times, as a share of the median."""
        return spread(self.times_ms)

    @property
    def pays_after(self) -> int | None:
        """The number of steps that save as much time as the set-up takes."""
        if not (self.ms and self.speedup and self.speedup > 1 and self.setup_s is not None):
            return None
        return max(math.ceil(1e3 * self.setup_s / (self.ms * (self.speedup - 1))), 1)

    @property
    def is_process_wide(self) -> bool:
        return bool(self.environment) or any(r.stage == Stage.PROCESS for r in self.recipes)

    @property
    def rests_on(self) -> list[str]:
        return list(dict.fromkeys(each.rests_on for each in self.recipes if each.rests_on))

    @property
    def caveats(self) -> list[str]:
        return [f"{each.name}: {each.caveat}" for each in self.recipes if each.caveat]

    def to_json(self) -> dict[str, Any]:
        figures = ("speedup", "ms", "spread", "error", "update_error", "setup_s", "pays_after")
        names = ("name", "status", "reason", *figures, "one_shape", "rests_on", "caveats", "code")
        return {
            **{name: getattr(self, name) for name in names},
            "recipes": [each.name for each in self.recipes],
            "environment": dict(self.environment),
            "page_faults": self.page_faults,
            "rounds": len(self.times_ms),
        }


# Runs a trial's text on a new copy in this process, and returns the model and its optimizer.
Builder = Callable[[str], tuple[Any, Any]]


@dataclass(frozen=True)
class Optimization(Result):
    title: str
    facts: Facts
    baseline_times_ms: tuple[float, ...]
    trials: tuple[Trial, ...]  # in the order in which they ran
    best: Trial | None
    why: Diff | None  # from a recorded step of the original to one of the best
    compared: Mapping[str, int]  # real_inputs, derived_inputs and shapes
    tolerance: float | None
    notes: tuple[str, ...]
    budget_s: float
    spent_s: float
    cancelled: bool
    builder: Builder | None = field(default=None, repr=False, compare=False)

    @property
    def baseline_ms(self) -> float | None:
        """The original's step, in the rounds that it had with the best trial."""
        times = self.best.baseline_times_ms if self.best else self.baseline_times_ms
        return statistics.median(times) if times else None

    @property
    def model_trial(self) -> Trial | None:
        """The trial behind `model`: the fastest that passed and sets nothing process-wide."""
        if self.best and not self.best.is_process_wide:
            return self.best
        wins = [t for t in self.trials if t.status == "faster" and not t.is_process_wide]
        return max(wins, key=lambda each: each.speedup or 0, default=None)

    @property
    def model(self) -> Any:
        """A copy of the model, made faster by `model_trial`. It is built at first use."""
        return self._built[0]

    @property
    def optimizer(self) -> Any:
        """The copy of the optimizer that belongs to `model`."""
        return self._built[1]

    def apply(self) -> Any:
        """Returns what `best` makes of another copy, and lets its settings change this process.

        In training that is the model and its optimizer. Environment variables cannot take effect.
        """
        model, optimizer = self._build(self.best)
        return (model, optimizer) if optimizer else model

    @cached_property
    def _built(self) -> tuple[Any, Any]:
        return self._build(self.model_trial)

    def _build(self, trial: Trial | None) -> tuple[Any, Any]:
        if not self.builder:
            raise DnntoolError("this model lived in a script; paste the lines of `best.code` there")
        return self.builder(trial.code if trial else "")

    def to_json(self) -> dict[str, Any]:
        names = ("baseline_ms", "tolerance", "budget_s", "spent_s", "cancelled")
        return {
            "model": self.title,
            **{name: getattr(self.facts, name) for name in ("kind", "shapes", "threads")},
            **{name: getattr(self, name) for name in names},
            "best": self.best.to_json() if self.best else None,
            "trials": [each.to_json() for each in self.trials],
            "compared": dict(self.compared),
            "why": self.why.to_json() if self.why else None,
            "notes": list(self.notes),
        }
