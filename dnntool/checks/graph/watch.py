"""Puts the primitives and partitions of a graph on the painted stack and over poisoned memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dnntool.checks.findings import (
    BadPoints,
    Nondeterministic,
    Points,
    UninitialisedRead,
    UnwrittenOutput,
)
from dnntool.checks.sanitizers.fills import FillProbe, differing
from dnntool.checks.sanitizers.instrument import Instrument
from dnntool.checks.sanitizers.scheduling import disturbed
from dnntool.model import Finding
from dnntool.runtime import Allocation, Engine
from dnntool.runtime.arrays import Array, describe
from dnntool.runtime.trial import Trial

Results = dict[int, Array]  # by tensor id

_FILLS = (0xFF, 0x7E)  # NaN, and a huge value; a partition is compiled anew for each
_TRIES = 4


class _Filled(Instrument):
    """Fills each new buffer with one byte."""

    def __init__(self, engine: Engine, fill: int) -> None:
        super().__init__()
        self._engine, self._fill = engine, fill

    def allocate(self, request: Allocation) -> Array:
        if self.outer_allocator:
            data = self.outer_allocator(request)
        else:
            data = self._engine.allocate(request.nbytes, request.alignment)
        data[:] = self._fill
        return data


@dataclass(frozen=True)
class Watch:
    """How a job runs the pieces of a graph. By default they just run."""

    measured: Callable[[str, Callable[[], Any]], Any] = lambda phase, work: work()
    fail: Callable[[Sequence[Finding]], None] = lambda findings: None
    poisons: bool = False

    def primitive(self, name: str, trial: Trial) -> dict[str, Array]:
        """Run a primitive and return its outputs."""
        execute = partial(self.measured, name, partial(_execute, trial))
        if self.poisons:
            self.fail(_named(name, FillProbe(trial.call, execute).examine().findings))
        self.measured(name, trial.run)
        return trial.outputs()

    def partition(self, name: str, engine: Engine, run: Callable[[], Results]) -> Results:
        """Run a partition, which allocates its own buffers, and return its results."""
        if not (self.poisons and engine.is_host):
            return dict(self.measured(name, run))

        def over(fill: int) -> Results:
            with _Filled(engine, fill), _filled_heap(engine, fill):
                return dict(self.measured(name, run))

        first, second = map(over, _FILLS)
        for id_ in first:
            if (changed := _changed(first[id_], second[id_])).any():
                self.fail(_named(name, [_cause(id_, changed, (first, second), over)]))
        return first


def _execute(trial: Trial) -> None:
    trial.call()
    trial.call.stream.wait()


def _filled_heap(engine: Engine, fill: int) -> AbstractContextManager[object]:
    filling = getattr(engine, "filling_heap", None)
    return filling(fill) if filling else nullcontext()


def _changed(one: Array, other: Array) -> Array:
    return differing(one, other, describe(np.empty(1, one.dtype)).dtype)


def _cause(
    id_: int, changed: Array, runs: tuple[Results, Results], over: Callable[[int], Results]
) -> BadPoints:
    buffer, kept = f"tensor {id_}", changed.copy()
    for fill, results in zip(_FILLS, runs, strict=True):
        for number in range(_TRIES):
            with disturbed(number):
                again = over(fill)
            if (varies := _changed(results[id_], again[id_])).any():
                return Nondeterministic(buffer, Points.of(varies))
        cells = np.ascontiguousarray(results[id_])[..., None].view(np.uint8)
        kept &= (cells == fill).all(-1).reshape(kept.shape)
    if kept.any():
        return UnwrittenOutput(buffer, Points.of(kept))
    return UninitialisedRead("new memory", Points.of(changed), buffer, None, is_scratchpad=False)


def _named(name: str, findings: Sequence[BadPoints]) -> list[Finding]:
    return [replace(found, message=f"In {name}, {found.message}") for found in findings]
