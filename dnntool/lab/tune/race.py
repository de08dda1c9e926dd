"""Times the options of one problem against each other, within a share of the budget."""

from __future__ import annotations

import random
from functools import partial
from time import monotonic
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.execute.clock import CROWDED
from dnntool.execute.outcome import Outcome
from dnntool.execute.runner import Runner
from dnntool.execute.timing import ENOUGH_ROUNDS
from dnntool.lab.tune import bench
from dnntool.lab.tune.bench import Bench, OptionSummary, Sample
from dnntool.lab.tune.options import Task

_ROUNDS, _ROUNDS_IF_CLEAR = 15, 3
_CHEAP_MS = 10.0  # a call this short stays in the rounds even if it is hopeless
_LONG_MS = 100.0  # a call this long is sampled only as often as a verdict needs
_HOPELESS = 5.0  # times slower than the best, after which it gets no more rounds
_COLD_START_MS = 2000.0
_PATIENCE_S, _REFERENCE_PATIENCE_S = 5.0, 1.0  # the least that a first run gets, budget permitting


class NotTimed(DnntoolError):
    """A candidate or a problem could not be timed. The message says why."""


class Race:
    """Samples a problem's options in rounds, each in a new order so that drift affects all alike.

    Options are known by their index in `entries`. The first is the engine's own pick.
    """

    def __init__(self, runner: Runner, task: Task) -> None:
        self._runner, self._task, self._deadline = runner, task, runner.deadline
        self._order = random.Random(task.seed)
        self._round = 0
        self._first: dict[int, Sample] = {}  # the cold run that was verified
        self.entries: list[OptionSummary] = []
        self.notes: list[str] = []
        self.wrong_pick = ""
        self.rounds: dict[int, dict[int, Sample]] = {}  # by entry, then by round
        self.dropped: dict[int, str] = {}

    def run(self, share_s: float) -> None:
        """Verify and time the options in `share_s` seconds. Raises NotTimed if the pick fails."""
        self._runner.report("preparing")
        self.entries, self.notes = _value(self._runner.set_up(partial(bench.set_up, self._task)))
        end = monotonic() + share_s
        self._first[0], self.wrong_pick = self._verify(0, self._deadline)
        pick_s = self._first[0].ms / 1e3
        end = min(max(end, monotonic() + 3 * pick_s), self._deadline)  # worth more than one run
        others = range(1, len(self.entries))
        slow = [i for i in others if self.entries[i].is_reference]
        quick = [i for i in others if i not in slow]
        # References come last: one can take longer than all the rest together.
        for batch, patience_s in (quick, _PATIENCE_S), (slow, _REFERENCE_PATIENCE_S):
            for index in batch:
                self._try(index, min(monotonic() + max(patience_s, _HOPELESS * pick_s), end))
            rivals = [i for i in batch if i in self._first and not self._is_hopeless(i)]
            if rivals or batch is quick:
                self._interleave([0, *rivals], end)

    def samples(self) -> dict[int, dict[int, Sample]]:
        """Return each verified option's samples by round, or its first run if it had no round."""
        kept = (index for index in self._first if index not in self.dropped)
        return {index: self.rounds.get(index) or {-1: self._first[index]} for index in kept}

    @property
    def was_crowded(self) -> bool:
        """Whether other processes took much of the core."""
        every = [sample for rounds in self.samples().values() for sample in rounds.values()]
        return sum(s.queued_ms for s in every) > CROWDED * sum(s.ms for s in every)

    def was_stalled(self, index: int) -> bool:
        """Whether an option's threads mostly waited for cores, so that it only seems slow."""
        samples = self.samples()[index].values()
        stalled = sum(each.queued_ms > CROWDED * each.ms for each in samples)
        return self.entries[index].threads > 1 and stalled > len(samples) / 2

    def _is_hopeless(self, index: int) -> bool:
        best = min(self._least_ms(i) for i in self.samples() if not self.entries[i].tradeoff)
        affordable = _CHEAP_MS
        if index not in self.rounds:  # a first run may compile code and touch new pages
            affordable = _LONG_MS if self.entries[index].is_reference else _COLD_START_MS
        if self._task.is_mkl:  # each is compared with the log
            return False
        return bool(index) and self._least_ms(index) > max(_HOPELESS * best, affordable)

    def _try(self, index: int, until: float) -> None:
        entry = self.entries[index]
        self._runner.report(f"verifying {entry.change or entry.impl}")
        try:
            first, wrong = self._verify(index, until)
            if wrong:  # an earlier candidate may have spoilt the inputs
                self._runner.restart()
                first, wrong = self._verify(index, self._deadline)
            if wrong:  # this one may have spoilt them too
                self._runner.restart()
        except NotTimed as failure:
            wrong = str(failure)
        if wrong:
            self.dropped[index] = wrong
        else:
            self._first[index] = first

    def _interleave(self, field: list[int], end: float) -> None:
        for done in range(_ROUNDS):
            field = [i for i in field if not (i in self.dropped or self._is_hopeless(i))]
            least = {index: self._least_ms(index) for index in field}
            is_clear = all(ms * _HOPELESS < least[0] for i, ms in least.items() if i)
            if done >= (_ROUNDS_IF_CLEAR if is_clear else ENOUGH_ROUNDS):
                least = {index: ms for index, ms in least.items() if ms < _LONG_MS}
            if not least or monotonic() + sum(least.values()) / 1e3 > end:
                return
            self._runner.report(f"round {done + 1}")
            self._round += 1
            for index in self._order.sample(list(least), len(least)):
                try:
                    sample = _value(self._runner.run(partial(bench.call, Bench.sample, index)))
                except NotTimed as failure:
                    if monotonic() >= self._deadline:
                        return
                    if not index:
                        raise
                    self.dropped[index] = str(failure)
                else:
                    self.rounds.setdefault(index, {})[self._round] = sample

    def _least_ms(self, index: int) -> float:
        samples = self.rounds.get(index, {}).values()
        return min(sample.ms for sample in (self._first[index], *samples))

    def _verify(self, index: int, until: float) -> tuple[Sample, str]:
        job = partial(bench.call, Bench.verify, index)
        return _value(self._runner.run(job, until - monotonic()))


def _value(outcome: Outcome) -> Any:
    if outcome.death and outcome.death.hung:
        raise NotTimed(f"{outcome.reason}, and was stopped to stay in the time budget")
    if outcome.status != "passed":
        raise NotTimed(outcome.explanation)
    return outcome.value
