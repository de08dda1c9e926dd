"""Chooses the steps whose layers and operators are recorded, so that a long run stays cheap."""

from __future__ import annotations

from collections.abc import Hashable

from dnntool.capture.clock import now

_FIRST_WARM_STEP = 3
_SPACING = 4  # each later sample of a kind of step comes this many times as far into the run
_BUDGET = 0.01  # of the run's time
_FREE_SAMPLES = 12  # the first and the first warm step of a few kinds are sampled at any cost
_MAX_SAMPLES = 64
_MAX_KINDS = 1000


class Schedule:
    def __init__(self) -> None:
        self._counts: dict[Hashable, int] = {}
        self._due: dict[Hashable, int] = {}
        self._samples = 0
        self._first_step: float | None = None
        self._spent = 0.0

    def count(self, kind: Hashable) -> int:
        """Notes that a step of this kind begins, and returns how many have."""
        self._first_step = self._first_step or now()
        if kind not in self._counts and len(self._counts) >= _MAX_KINDS:
            kind = None  # scopes that are numbered, one for each step
        self._counts[kind] = self._counts.get(kind, 0) + 1
        return self._counts[kind]

    def take(self, kind: Hashable, number: int) -> bool:
        """Returns whether to sample the step of this kind that `count` gave this number."""
        due = self._due.get(kind, 1)
        if number < due or self._samples >= _MAX_SAMPLES:
            return False
        is_free = due <= _FIRST_WARM_STEP and self._samples < _FREE_SAMPLES
        next_cost = self._spent / max(self._samples, 1)
        if not is_free and self._spent + next_cost > _BUDGET * (now() - (self._first_step or 0)):
            return False
        self._due[kind] = _FIRST_WARM_STEP if number < _FIRST_WARM_STEP else number * _SPACING
        self._samples += 1
        return True

    def wants_layers(self, number: int) -> bool:
        """Returns whether a step that is not sampled gets its layers, as all of a short run do."""
        return number < _FIRST_WARM_STEP and len(self._counts) <= _FREE_SAMPLES

    def charge(self, seconds: float) -> None:
        """Notes what a sample has cost the program."""
        self._spent += seconds
