"""Times the problems of a log on several builds, in turns, and tells a difference from noise."""

from __future__ import annotations

import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import sleep
from typing import TYPE_CHECKING, Any

from dnntool.execute.outcome import Outcome
from dnntool.execute.timing import ENOUGH_ROUNDS, SPINNING_S, Verdict, speedup, spread, verdict
from dnntool.lab.replay.timing import Timed
from dnntool.model import Result

if TYPE_CHECKING:
    from dnntool.analysis.problems import LoggedProblem, Skipped

_MOST_ROUNDS = 11
_ALIKE = 1.05  # builds this close after the first rounds get no more
_SLOW_MS, _SLOW_ROUNDS = 200.0, 2


@dataclass(frozen=True)
class OnBuild:
    """One problem on one build."""

    impl: str
    times_ms: tuple[float, ...]  # the median of each turn
    verdict: Verdict  # against the first build
    speedup: float
    notes: tuple[str, ...]

    @property
    def ms(self) -> float:
        return statistics.median(self.times_ms)

    @property
    def spread(self) -> float | None:
        """The interquartile range, as a share of the median."""
        return spread(self.times_ms)

    def to_json(self) -> dict[str, Any]:
        facts = {n: getattr(self, n) for n in ("impl", "ms", "spread", "verdict", "speedup")}
        return {**facts, "rounds": len(self.times_ms), "notes": list(self.notes)}


@dataclass(frozen=True)
class Compared:
    logged: LoggedProblem
    builds: tuple[OnBuild, ...]
    is_disturbed: bool

    def to_json(self) -> dict[str, Any]:
        builds = [each.to_json() for each in self.builds]
        return {**self.logged.to_json(), "builds": builds, "disturbed": self.is_disturbed}


@dataclass(frozen=True)
class Comparison(Result):
    """The result of `replay` on several builds. The first is the baseline."""

    devices: tuple[str, ...]
    threads: int
    notes: tuple[str, ...]
    compared: tuple[Compared, ...]
    skipped: tuple[Skipped, ...]  # one build could not run it
    failed: tuple[Skipped, ...]
    left_out: int
    cancelled: bool

    def total_ms(self, build: int) -> float:
        """Return the time of the logged calls on one build. One never called counts once."""
        return sum(max(each.logged.calls, 1) * each.builds[build].ms for each in self.compared)

    def count(self, build: int, found: Verdict) -> int:
        return sum(each.builds[build].verdict == found for each in self.compared)

    def to_json(self) -> dict[str, Any]:
        return {
            "builds": [
                {
                    "device": device,
                    "total_ms": self.total_ms(nth),
                    "faster": self.count(nth, "faster"),
                    "slower": self.count(nth, "slower"),
                }
                for nth, device in enumerate(self.devices)
            ],
            **{name: getattr(self, name) for name in ("threads", "left_out", "cancelled")},
            "notes": list(self.notes),
            "compared": [each.to_json() for each in self.compared],
            "skipped": [each.to_json() for each in self.skipped],
            "failed": [each.to_json() for each in self.failed],
        }


def take_turns(
    logged: LoggedProblem, turns: Sequence[Callable[[], Outcome]], threads: int, seed: int
) -> Compared | tuple[int, Outcome]:
    """Give each build its turn, in a new order each round. Returns the first that fails, if any."""
    order = random.Random(seed)
    timed: list[list[Timed]] = [[] for _ in turns]
    while not _is_decided([_by_round(each) for each in timed]):
        for nth in order.sample(range(len(turns)), len(turns)):
            if threads > 1:
                sleep(SPINNING_S)
            outcome = turns[nth]()
            if outcome.status != "passed":
                return nth, outcome
            timed[nth].append(outcome.value)
    times = [_by_round(each) for each in timed]
    builds = tuple(
        OnBuild(
            each[0].impl,
            tuple(own.values()),
            verdict(own, times[0]),
            speedup(own, times[0]),
            (*logged.notes, *each[0].notes),
        )
        for each, own in zip(timed, times, strict=True)
    )
    disturbed = sum(turn.is_disturbed for each in timed for turn in each)
    return Compared(logged, builds, disturbed > len(timed[0]) / 2)


def _by_round(turns: list[Timed]) -> dict[int, float]:
    return {nth: statistics.median(turn.times_ms) for nth, turn in enumerate(turns)}


def _is_decided(times: list[dict[int, float]]) -> bool:
    """Return whether more rounds are needless. A seeming difference has to last through all."""
    first, *others = times
    if len(first) >= _MOST_ROUNDS:
        return True
    is_slow = any(min(each.values(), default=0) > _SLOW_MS for each in times)
    if is_slow and len(first) >= _SLOW_ROUNDS:
        return len(first) >= ENOUGH_ROUNDS or all(verdict(o, first) != "noise" for o in others)
    return len(first) >= ENOUGH_ROUNDS and all(
        1 / _ALIKE < speedup(other, first) < _ALIKE for other in others
    )
