"""The results of `tune`."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dnntool.execute.timing import Verdict, spread
from dnntool.model import Result

if TYPE_CHECKING:
    from dnntool.analysis.problems import LoggedProblem, Skipped

ANOTHER_IMPLEMENTATION = "another implementation"


@dataclass(frozen=True)
class Timing:
    impl: str
    problem: str  # with the layouts and types that the kernel ran on
    threads: int
    reorders: tuple[str, ...]  # the arguments that are converted on every call
    times_ms: tuple[float, ...]  # one for each round, with the reorders
    kernel_ms: float

    @property
    def ms(self) -> float:
        return statistics.median(self.times_ms)

    @property
    def reorder_ms(self) -> float:
        return max(self.ms - self.kernel_ms, 0.0) if self.reorders else 0.0

    @property
    def spread(self) -> float | None:
        """The interquartile range, as a share of the median."""
        return spread(self.times_ms)

    def to_json(self) -> dict[str, Any]:
        names = ("impl", "ms", "kernel_ms", "reorder_ms", "spread", "threads", "problem")
        found = {name: getattr(self, name) for name in names}
        return {**found, "reorders": list(self.reorders), "rounds": len(self.times_ms)}


@dataclass(frozen=True)
class Candidate(Timing):
    """Another way to run a problem, whose output agreed with the reference."""

    change: str | None  # None: another implementation of the same problem
    tradeoff: str | None  # `precision` or `threads`
    verdict: Verdict
    speedup: float
    saving_ms: float  # over the whole log; 0 unless it is faster

    @property
    def label(self) -> str:
        return self.change or ANOTHER_IMPLEMENTATION

    def to_json(self) -> dict[str, Any]:
        names = ("change", "tradeoff", "verdict", "speedup", "saving_ms")
        return {**super().to_json(), **{name: getattr(self, name) for name in names}}


@dataclass(frozen=True)
class Dropped:
    """A candidate that was wrong, crashed, or had no time left."""

    impl: str
    change: str | None
    reason: str


@dataclass(frozen=True)
class Tuned:
    logged: LoggedProblem
    steady_ms: float  # its calls in the log at their median, with the reorders around them
    picked: Timing
    candidates: tuple[Candidate, ...]  # fastest first
    dropped: tuple[Dropped, ...]
    notes: tuple[str, ...]

    @property
    def wins(self) -> list[Candidate]:
        return [each for each in self.candidates if each.verdict == "faster"]

    @property
    def best(self) -> Candidate | None:
        """The fastest win that keeps the precision and the thread count."""
        return next((each for each in self.wins if not each.tradeoff), None)

    @property
    def saving_ms(self) -> float:
        return self.best.saving_ms if self.best else 0.0

    def to_json(self) -> dict[str, Any]:
        return {
            **self.logged.to_json(),
            "steady_ms": self.steady_ms,
            "picked": self.picked.to_json(),
            "candidates": [each.to_json() for each in self.candidates],
            "best": self.best.to_json() if self.best else None,
            "saving_ms": self.saving_ms,
            "dropped": [vars(each) for each in self.dropped],
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class Change:
    """One change, made wherever it wins."""

    change: str
    tradeoff: str | None
    problems: int
    saving_ms: float


@dataclass(frozen=True)
class Tuning(Result):
    engine: str
    device: str
    threads: int
    notes: tuple[str, ...]  # how the engine differs from the log's
    problems: tuple[Tuned, ...]  # costliest first
    skipped: tuple[Skipped, ...]
    total_ms: float  # of every exec line in the log
    budget_s: float
    spent_s: float
    cancelled: bool

    @property
    def saving_ms(self) -> float:
        """The time saved by the best candidate of every problem."""
        return sum(each.saving_ms for each in self.problems)

    @property
    def changes(self) -> list[Change]:
        """The changes that win, largest saving first. Their savings overlap."""
        savings: dict[tuple[str, str | None], dict[int, float]] = {}
        for nth, problem in enumerate(self.problems):
            for win in problem.wins:
                savings.setdefault((win.label, win.tradeoff), {}).setdefault(nth, win.saving_ms)
        found = (Change(*key, len(saved), sum(saved.values())) for key, saved in savings.items())
        return sorted(found, key=lambda change: -change.saving_ms)

    def share(self, ms: float) -> float | None:
        return ms / self.total_ms if self.total_ms else None

    def to_json(self) -> dict[str, Any]:
        names = ("engine", "device", "threads", "total_ms", "saving_ms", "budget_s", "spent_s")
        return {
            **{name: getattr(self, name) for name in names},
            "saving_share": self.share(self.saving_ms),
            "notes": list(self.notes),
            "problems": [each.to_json() for each in self.problems],
            "changes": [vars(each) for each in self.changes],
            "skipped": [each.to_json() for each in self.skipped],
            "cancelled": self.cancelled,
        }
