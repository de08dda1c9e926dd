"""Times the options of one problem against each other, within a share of the budget."""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event
from time import monotonic
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.execute.clock import CROWDED
from dnntool.execute.worker import Death, Worker
from dnntool.lab.tune import bench as tune_bench
from dnntool.lab.tune.bench import Entry, Sample
from dnntool.lab.tune.options import Task
from dnntool.lab.tune.result import ENOUGH_ROUNDS

_ROUNDS, _ROUNDS_IF_CLEAR = 15, 3
_CHEAP_MS = 10.0  # a call this short stays in the rounds even if it is hopeless
_LONG_MS = 100.0  # a call this long is sampled only as often as a verdict needs
_HOPELESS = 5.0  # times slower than the best, after which it gets no more rounds
_COLD_START_MS = 2000.0
_PATIENCE_S, _REFERENCE_PATIENCE_S = 5.0, 1.0  # the least that a first run gets, budget permitting


class Failure(DnntoolError):
    """Why a candidate or a problem has no time."""


class Race:
    """Entry 0 is the engine's pick. Each round samples all in a new order, so drift hits all."""

    def __init__(
        self, worker: Worker, task: Task, deadline: float, cancel: Event, say: Callable[[str], Any]
    ) -> None:
        self._worker, self._task, self._deadline = worker, task, deadline
        self._cancel, self._say = cancel, say
        self._is_set_up = False
        self._order = random.Random(task.seed)
        self._round = 0
        self._first: dict[int, Sample] = {}  # the cold run that was verified
        self.entries: list[Entry] = []
        self.note = ""
        self.wrong_pick = ""
        self.rounds: dict[int, dict[int, Sample]] = {}  # by entry, then by round
        self.dropped: dict[int, str] = {}

    def run(self, share_s: float) -> None:
        """Raises Failure if the pick itself cannot be timed."""
        self._say("preparing")
        self._set_up()
        end = monotonic() + share_s
        self._first[0], self.wrong_pick = self._ask("verify", 0, until=self._deadline)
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
        """Of each entry that was verified. One that took part in no round has its first run."""
        kept = (index for index in self._first if index not in self.dropped)
        return {index: self.rounds.get(index) or {-1: self._first[index]} for index in kept}

    @property
    def was_crowded(self) -> bool:
        """Other processes took much of the core."""
        every = [sample for rounds in self.samples().values() for sample in rounds.values()]
        return sum(s.queued_ms for s in every) > CROWDED * sum(s.ms for s in every)

    def _is_hopeless(self, index: int) -> bool:
        best = min(self._least_ms(i) for i in self.samples() if not self.entries[i].tradeoff)
        affordable = _CHEAP_MS
        if index not in self.rounds:  # a first run may compile code and touch new pages
            affordable = _LONG_MS if self.entries[index].is_reference else _COLD_START_MS
        return bool(index) and self._least_ms(index) > max(_HOPELESS * best, affordable)

    def _try(self, index: int, until: float) -> None:
        entry = self.entries[index]
        self._say(f"verifying {entry.change or entry.impl}")
        try:
            first, wrong = self._ask("verify", index, until=until)
            if wrong:  # an earlier candidate may have spoilt the inputs
                self._start_afresh()
                first, wrong = self._ask("verify", index, until=self._deadline)
            if wrong:  # and so may this one
                self._start_afresh()
        except Failure as failure:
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
            self._say(f"round {done + 1}")
            self._round += 1
            for index in self._order.sample(list(least), len(least)):
                try:
                    sample = self._ask("sample", index, until=self._deadline)
                except Failure as failure:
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

    def _start_afresh(self) -> None:
        self._worker.close()
        self._is_set_up = False

    def _set_up(self) -> None:
        self.entries, self.note = self._call(partial(tune_bench.set_up, self._task), self._deadline)
        self._is_set_up = True

    def _ask(self, method: str, *arguments: int, until: float) -> Any:
        job = partial(tune_bench.serve, method, *arguments)
        if monotonic() >= until:
            raise Failure("not run: the time budget was spent")
        allowed_s = until - monotonic()

        def attempt() -> Any:
            if not self._is_set_up:
                self._set_up()
            return self._call(job, min(monotonic() + allowed_s, self._deadline))

        # A crash may come from memory that an earlier candidate overran: ask a fresh worker too.
        with suppress(_Crash):
            return attempt()
        return attempt()

    def _call(self, job: Callable[[], Any], until: float) -> Any:
        timeout = until - monotonic()
        if timeout <= 0:
            raise Failure("not run: the time budget was spent")
        try:
            value = self._worker.run(job, timeout=timeout, cancel=self._cancel).value
        except DnntoolError as error:
            raise Failure(str(error)) from None
        if isinstance(value, Death):
            self._is_set_up = False
            if value.hung:
                raise Failure(f"stopped after {timeout:.2g} s, to stay in the time budget")
            raise _Crash(f"crashed: it {value.cause}; `dnntool check` can tell why")
        return value


class _Crash(Failure):
    pass
