"""Chooses the steps whose layers and operators are recorded, so that a long run stays cheap."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

from dnntool.capture.clock import now
from dnntool.trace.formats.own_writer import COLD_SAMPLE

_FIRST_WARM_STEP = 3
_SPACING = 4  # each later sample of a kind of step comes this many times as far into the run
_BUDGET = 0.005  # of the time in steps
_FREE_SAMPLES = 12  # the first and the first warm step of a few kinds are sampled at any cost
_MAX_SAMPLES = 64
_MAX_KINDS = 1000


@dataclass
class _Kind:
    """What is known of the steps of one kind."""

    count: int = 0
    due: int = 1  # the number of the next step to sample
    start: float | None = None  # of the step that has not ended
    shortest: float = math.inf  # seconds from the start of a step to its end, or to the next step
    sample_seconds: float = 0.0  # how long its last sample was
    may_repeat: bool = True


class Schedule:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}
        self.steps = self._samples = 0
        self._first_step: float | None = None
        self._spent = self._step_seconds = 0.0

    @property
    def seconds(self) -> float:
        """Since the first step began."""
        return now() - (self._first_step or now())

    def count(self, key: Hashable) -> int:
        """Notes that a step of this kind begins, and returns how many have."""
        self.note_end(key)  # of a kind whose steps follow each other with no end of their own
        kind, start = self._kind(key), now()
        self._first_step = self._first_step or start
        self.steps += 1
        kind.count, kind.start = kind.count + 1, start
        return kind.count

    def note_end(self, key: Hashable) -> None:
        """Notes that a step has ended, so that a pause after it is not taken for its time."""
        kind = self._kind(key)
        if (start := kind.start) is not None:
            seconds, kind.start = now() - start, None
            kind.shortest = min(kind.shortest, seconds)
            self._step_seconds += seconds

    def take(self, key: Hashable, *, is_needed: bool = False) -> bool:
        """Returns whether to sample the step of this kind that was counted last.

        A step that `is_needed` is sampled at any cost, up to the most samples of a run.
        """
        kind = self._kind(key)
        if is_needed and self._samples < _MAX_SAMPLES:
            kind.due = max(kind.due, kind.count * _SPACING)
            self._samples += 1
            return True
        is_early = kind.due <= _FIRST_WARM_STEP
        # If later steps are much faster than the sampled one, that was still warming up.
        was_slow = kind.sample_seconds > COLD_SAMPLE * kind.shortest
        was_cold = kind.may_repeat and not is_early and was_slow
        if not (was_cold or kind.count >= kind.due) or self._samples >= _MAX_SAMPLES:
            return False
        if not ((is_early or was_cold) and self._samples < _FREE_SAMPLES) and not self._can_pay():
            return False
        kind.due = _FIRST_WARM_STEP if kind.count < _FIRST_WARM_STEP else kind.count * _SPACING
        kind.may_repeat &= not was_cold
        self._samples += 1
        return True

    def wants_layers(self, number: int) -> bool:
        """Returns whether a step that is not sampled gets its layers, as all of a short run do."""
        return number < _FIRST_WARM_STEP and len(self._kinds) <= _FREE_SAMPLES

    def charge(self, key: Hashable, sample_seconds: float, cost_seconds: float) -> None:
        """Notes how long a sample was, and what it cost the program."""
        self._kind(key).sample_seconds = sample_seconds
        self._spent += cost_seconds

    def _can_pay(self) -> bool:
        with_next = self._spent * (1 + 1 / max(self._samples, 1))
        return with_next <= _BUDGET * min(self._step_seconds, self.seconds)  # steps can nest

    def _kind(self, key: Hashable) -> _Kind:
        if key not in self._kinds and len(self._kinds) >= _MAX_KINDS:
            key = None  # scopes that are numbered, one for each step
        return self._kinds.get(key) or self._kinds.setdefault(key, _Kind())
