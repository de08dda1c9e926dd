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
    families: tuple[str, ...] | None = None  # None: as many as each problem can afford
    threads: tuple[int, ...] = ()  # each is a case of its own
    repeat: int | None = None
    seconds_each: float = 4.0  # for one problem's harder inputs and calls

    def without(self, reason: str, *checks: str) -> dict[str, str]:
        """Map those of `checks` that were asked for to the reason why they did not run."""
        return {check: reason for check in checks if check in self.checks}

    @property
    def options(self) -> list[str]:
        """The command-line options for the families, threads and repeats that were asked for."""
        given = {
            "--families": ",".join(self.families or ()),
            "--threads": ",".join(map(str, self.threads)),
            "--repeat": str(self.repeat or ""),
        }
        return [word for option, value in given.items() if value for word in (option, value)]


def make_kernels(spec: EngineSpec, forced: type[Implementation] | None) -> Kernels:
    engine = spec.create()
    engine.share_scratchpad = False  # it is filled on one thread and used on another
    return engine, forced
