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
PACKED, TRANSPOSED = "weights packed once", "weights transposed once"
PACKED_LINEAR = "dnntool optimize --recipe packed-linear"
TRADEOFFS = {
    "precision": "lower precision",
    "threads": "another thread count",
    "cpu": "another CPU",
    "problem": "a change to the model",
    "code": "calling oneDNN yourself",
}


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
    tradeoff: str | None  # a key of TRADEOFFS
    verdict: Verdict
    speedup: float  # over the pick, or over the logged calls if the problem has a `gap` to close
    saving_ms: float  # over the whole log; 0 unless it is faster
    loss_ms: float = 0.0  # likewise, if its median is worse
    how: str | None = None  # a command that makes the change

    @property
    def is_model_wide(self) -> bool:
        """Whether a program makes this change to all its layers, also where it loses."""
        return self.tradeoff == "precision" or self.how is not None

    @property
    def label(self) -> str:
        return self.change or ANOTHER_IMPLEMENTATION

    def to_json(self) -> dict[str, Any]:
        names = ("change", "tradeoff", "verdict", "speedup", "saving_ms", "loss_ms", "how")
        return {**super().to_json(), **{name: getattr(self, name) for name in names}}


@dataclass(frozen=True)
class Dropped:
    """A candidate that was wrong, crashed, or had no time left."""

    impl: str
    change: str | None
    reason: str


@dataclass(frozen=True)
class Gap:
    """The logged call is not the pick's: MKL ran it, or it took far longer than the pick here."""

    factor: float  # the logged time over the pick's
    differs: tuple[str, ...]  # each thing that may be the cause, as words
    change: str | None  # what brings the pick to the program; None if the cause is not known
    tradeoff: str | None


@dataclass(frozen=True)
class Tuned:
    logged: LoggedProblem
    steady_ms: float  # its calls in the log at their median, with the reorders around them
    picked: Timing
    candidates: tuple[Candidate, ...]  # fastest first
    dropped: tuple[Dropped, ...]
    notes: tuple[str, ...]
    gap: Gap | None = None
    working_set: int = 0  # bytes of weights between two uses of the same ones, if that cools them
    is_disturbed: bool = False  # the pick's threads waited for cores, so no win over it counts

    def gflops(self, ms: float | None) -> float | None:
        flops = self.logged.problem.flops
        return flops / ms / 1e6 if flops and ms else None

    def saved_by(self, change: str, tradeoff: str | None) -> float:
        """Return what a change saves here. One that is made to the whole model may lose."""
        made = [c for c in self.candidates if (c.label, c.tradeoff) == (change, tradeoff)]
        if made and made[0].is_model_wide:
            return made[0].saving_ms - made[0].loss_ms
        return max((each.saving_ms for each in made), default=0.0)

    @property
    def wins(self) -> list[Candidate]:
        return [each for each in self.candidates if each.verdict == "faster"]

    @property
    def best(self) -> Candidate | None:
        """The fastest win that has no tradeoff."""
        return next((each for each in self.wins if not each.tradeoff), None)

    @property
    def saving_ms(self) -> float:
        return self.best.saving_ms if self.best else 0.0

    def assumes_constant(self, candidate: Candidate) -> bool:
        """Return whether a candidate takes a matmul's second matrix for a layer's weights."""
        converts_once = PACKED in candidate.label or TRANSPOSED in candidate.label
        return converts_once and self.logged.problem.kind == "matmul"

    @property
    def unconditional_saving_ms(self) -> float:
        """The saving if a matmul's second matrix differs from call to call."""
        sure = (each for each in self.wins if not (each.tradeoff or self.assumes_constant(each)))
        return next((each.saving_ms for each in sure), 0.0)

    def to_json(self) -> dict[str, Any]:
        return {
            **self.logged.to_json(),
            "steady_ms": self.steady_ms,
            "picked": self.picked.to_json(),
            "gap": self.gap and {**vars(self.gap), "differs": list(self.gap.differs)},
            "disturbed": self.is_disturbed,
            "working_set": self.working_set,
            "logged_gflops": self.gflops(self.logged.median_ms),
            "picked_gflops": self.gflops(self.picked.kernel_ms),
            "candidates": [
                each.to_json() | {"assumes_constant": self.assumes_constant(each)}
                for each in self.candidates
            ],
            "best": self.best.to_json() if self.best else None,
            "saving_ms": self.saving_ms,
            "dropped": [vars(each) for each in self.dropped],
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class Change:
    """One change, made wherever it wins, or to the whole model if it cannot be made in part."""

    change: str
    tradeoff: str | None
    problems: int  # on which it wins
    saving_ms: float
    step_saving_ms: dict[str, float]  # in one step of each kind
    how: str | None


@dataclass(frozen=True)
class Step:
    """A kind of step of a recorded run."""

    name: str
    median_ms: float
    kernel_ms: dict[int, float]  # by signature, in one step


@dataclass(frozen=True)
class Tuning(Result):
    engine: str
    device: str
    threads: int
    notes: tuple[str, ...]  # how the engine differs from the log's
    problems: tuple[Tuned, ...]  # costliest first
    skipped: tuple[Skipped, ...]
    total_ms: float  # of oneDNN's executions and MKL's calls
    budget_s: float
    spent_s: float
    cancelled: bool
    steps: tuple[Step, ...] = ()
    left_out: int = 0  # signatures beyond `top`

    @property
    def saving_ms(self) -> float:
        """The time saved by the best candidate of every problem."""
        return sum(each.saving_ms for each in self.problems)

    @property
    def unconditional_saving_ms(self) -> float:
        return sum(each.unconditional_saving_ms for each in self.problems)

    @property
    def conditional(self) -> list[Tuned]:
        """The problems with a win that holds only if their second matrix is constant."""
        return [each for each in self.problems if any(map(each.assumes_constant, each.wins))]

    @property
    def changes(self) -> list[Change]:
        """The changes that win, largest saving first. Their savings overlap."""
        hows = {(win.label, win.tradeoff): win.how for p in self.problems for win in p.wins}
        found = []
        for key, how in hows.items():
            saved = [problem.saved_by(*key) for problem in self.problems]
            wins = sum(ms > 0 for ms in saved)
            found.append(Change(*key, wins, sum(saved), self._in_steps(saved), how))
        paying = (change for change in found if change.saving_ms > 0)
        return sorted(paying, key=lambda change: -change.saving_ms)

    @property
    def step_saving_ms(self) -> dict[str, float]:
        """What the best candidates save in one step of each kind."""
        return self._in_steps([each.saving_ms for each in self.problems])

    def _in_steps(self, saved: list[float]) -> dict[str, float]:
        """Turn each problem's saving on the whole log into the saving in one step of each kind."""
        shares = {
            each.logged.sig: ms / (each.logged.calls * each.logged.median_ms)
            for each, ms in zip(self.problems, saved, strict=True)
            if ms and each.logged.median_ms
        }
        return {
            step.name: sum(step.kernel_ms.get(sig, 0.0) * share for sig, share in shares.items())
            for step in self.steps
        }

    def share(self, ms: float) -> float | None:
        return ms / self.total_ms if self.total_ms else None

    def to_json(self) -> dict[str, Any]:
        saved = self.step_saving_ms
        names = ("engine", "device", "threads", "total_ms", "saving_ms", "budget_s", "spent_s")
        return {
            **{name: getattr(self, name) for name in names},
            "saving_share": self.share(self.saving_ms),
            "unconditional_saving_ms": self.unconditional_saving_ms,
            "notes": list(self.notes),
            "problems": [each.to_json() for each in self.problems],
            "steps": [
                {"name": each.name, "median_ms": each.median_ms, "saving_ms": saved[each.name]}
                for each in self.steps
            ],
            "changes": [vars(each) for each in self.changes],
            "skipped": [each.to_json() for each in self.skipped],
            "left_out": self.left_out,
            "cancelled": self.cancelled,
        }
