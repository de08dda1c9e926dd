"""The options of one run, as the worker gets them."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from functools import lru_cache

from dnntool.checks.results import CHECKS
from dnntool.checks.sanitizers.stack import StackLimits
from dnntool.runtime import Engine, Implementation

EVERY_IMPLEMENTATION = "all"


@dataclass(frozen=True)
class Settings:
    packed: bytes  # the engine's spec and the forced class, pickled once: they can be large
    limits: StackLimits
    checks: tuple[str, ...] = CHECKS
    seed: int = 0
    memory_limit: int | None = None

    @property
    def engine(self) -> Engine:
        return _unpack(self.packed)[0]

    @property
    def forced(self) -> type[Implementation] | None:
        return _unpack(self.packed)[1]

    def without(self, reason: str, *checks: str) -> dict[str, str]:
        """For `Case.not_run`."""
        return {check: reason for check in checks if check in self.checks}


@lru_cache(maxsize=1)
def _unpack(packed: bytes) -> tuple[Engine, type[Implementation] | None]:
    spec, forced = pickle.loads(packed)
    engine = spec.create()
    engine.share_scratchpad = False  # it is filled on one thread and used on another
    return engine, forced
