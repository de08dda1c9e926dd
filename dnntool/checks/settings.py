"""The options of one run of `check`, as the worker gets them."""

from __future__ import annotations

from dataclasses import dataclass

from dnntool.checks.sanitizers.stack import StackLimits
from dnntool.runtime import Engine, EngineSpec, Implementation

EVERY_IMPLEMENTATION = "all"

Kernels = tuple[Engine, type[Implementation] | None]  # an engine, and a class forced on it


@dataclass(frozen=True)
class Settings:
    kernels: Kernels  # only usable in the worker: in the parent it is a placeholder
    limits: StackLimits
    checks: tuple[str, ...]
    seed: int
    memory_limit: int | None

    def without(self, reason: str, *checks: str) -> dict[str, str]:
        """Map those of `checks` that were asked for to the reason why they did not run."""
        return {check: reason for check in checks if check in self.checks}


def make_kernels(spec: EngineSpec, forced: type[Implementation] | None) -> Kernels:
    engine = spec.create()
    engine.share_scratchpad = False  # it is filled on one thread and used on another
    return engine, forced
