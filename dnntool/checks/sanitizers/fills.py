"""Find unwritten outputs and uninitialised reads by running a kernel over different fills.

A correct kernel gives the same result whatever its outputs and scratchpad held before. This needs
no access to the kernel's code, so it works for generated code and on devices.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

import numpy as np

from dnntool.checks.findings import (
    BadPoints,
    Nondeterministic,
    Points,
    UninitialisedRead,
    UnwrittenOutput,
)
from dnntool.checks.sanitizers.instrument import inputs_of, outputs_of, overlap, regions_of
from dnntool.checks.sanitizers.scheduling import disturbed
from dnntool.execute.verify.compare import failing_points
from dnntool.execute.verify.tolerance import Tolerance
from dnntool.runtime import Call, Memory, arrays
from dnntool.runtime.arrays import Array

# As floats: NaN, which spreads, and two huge values, which survive a max or a min.
_POISONS = (0xFF, 0x7E, 0xFE)
# Regions get another fill than outputs, or a copied region would look like an unwritten output.
_IN_REGIONS = {0: 0, 0xFF: 0x7E, 0x7E: 0xFE, 0xFE: 0xFF}
_NOISE = 1e-4  # a kernel that sums with atomics differs by less from run to run
_MIN_GRANULE = 4
_LEAST_TRIES, _MOST_TRIES, _PATIENCE_S = 3, 96, 1.0

Snapshot = dict[str, Array]


@dataclass
class Examination:
    outputs: Snapshot  # the bytes after a run over zeroed memory
    findings: list[BadPoints] = field(default_factory=list)
    unwritten: dict[str, Array] = field(default_factory=dict)  # masks of logical points


def _store(memory: Memory, raw: Array) -> None:
    target = memory.raw
    target[:] = raw
    memory.engine.upload(memory, target)


def same_bytes(one: Snapshot, other: Snapshot) -> bool:
    return all(np.array_equal(one[name], other[name]) for name in one)


def differing(one: Array, other: Array, dtype: str) -> Array:
    """Return a mask of the points at which two runs differ by more than the order of a sum."""
    return failing_points(one, other, Tolerance(dtype, _NOISE, _NOISE))


def _same_bits(one: Array, other: Array) -> Array:
    return np.equal(one.view(f"u{one.itemsize}"), other.view(f"u{one.itemsize}"))


class FillProbe:
    """Runs a call over different fills. `execute` must run its kernel and wait for it."""

    def __init__(self, call: Call, execute: Callable[[], None]) -> None:
        self._execute = execute
        written, read = outputs_of(call), inputs_of(call).values()
        self._written = list(written.values())
        self.save()
        self._is_exact = call.problem.attrs.option("deterministic") not in (None, "false", "0")
        self._regions = regions_of(call)
        # A destination under a sum post-op, or in place, is an input too.
        fresh = {n: m for n, m in written.items() if not any(overlap(m, other) for other in read)}
        self._fresh = [*fresh.items(), *self._regions.items()]
        self._outputs = {n: m for n, m in written.items() if n != "workspace" and m.desc.has_layout}
        self._must_write = fresh.keys() & self._outputs.keys()
        self.is_repeatable = len(fresh) == len(written)  # a call does not change its own inputs

    def save(self) -> None:
        """Remember what the outputs hold, for those that are inputs too."""
        self._saved = [(memory, memory.raw.copy()) for memory in self._written]

    def restore(self) -> None:
        for memory, raw in self._saved:
            _store(memory, raw)

    def run(self, fill: int = 0, only: Memory | None = None, size: int | None = None) -> Snapshot:
        """Fill and run once. With `only`, just `size` bytes of that memory get the fill."""
        filled = {id(memory) for _, memory in self._fresh}
        for memory, raw in self._saved:
            if id(memory) not in filled:
                _store(memory, raw)
        for name, memory in self._fresh:
            byte = _IN_REGIONS[fill] if memory is self._regions.get(name) else fill
            self._fill(memory, byte if only in (None, memory) else 0, size)
        self._execute()
        return {name: memory.raw.copy() for name, memory in self._outputs.items()}

    def examine(self) -> Examination:
        clean = self.run()
        runs = {}
        for fill in _POISONS:
            outputs = self.run(fill)
            if not same_bytes(outputs, clean):
                runs[fill] = outputs
        result = Examination(clean)
        if not runs:
            return result
        runs = {0: clean} | {fill: runs.get(fill, clean) for fill in _POISONS}
        is_suspect = any(self.difference(clean, outputs) for outputs in runs.values())
        for fill, outputs in runs.items() if is_suspect else ():
            if race := self.instability(outputs, partial(self.run, fill), len(runs)):
                return Examination(clean, [race])
        for name in self._outputs:
            unwritten = self._unwritten(name, runs)
            changed = {f: self._differing(name, runs[f], clean) & ~unwritten for f in _POISONS}
            if fill := next((fill for fill, mask in changed.items() if mask.any()), 0):
                found = self._trace_back(name, clean, fill, np.any([*changed.values()], 0))
                if found.buffer not in [f.buffer for f in result.findings]:
                    result.findings.append(found)
                if found.buffer == name:
                    continue  # adding zero to the old value looks like not writing
            if unwritten.any():
                result.unwritten[name] = unwritten
                result.findings.append(UnwrittenOutput(name, Points.of(unwritten)))
        return result

    def difference(self, one: Snapshot, other: Snapshot) -> Nondeterministic | None:
        """Return a finding if two runs, which should agree, differ by more than rounding."""
        for name in () if same_bytes(one, other) else self._outputs:
            if (mask := self._differing(name, one, other)).any():
                return Nondeterministic(name, Points.of(mask))
        return None

    def variation(
        self, first: Snapshot, run: Callable[[], Snapshot], count: int
    ) -> Nondeterministic | None:
        """Return a finding if any of `count` more runs differs from the first."""
        return next(filter(None, (self.difference(first, run()) for _ in range(count))), None)

    def instability(
        self, first: Snapshot, run: Callable[[], Snapshot], shared_by: int = 1
    ) -> Nondeterministic | None:
        """Try hard to make a suspect run come out otherwise, before it is taken for no race."""
        deadline = monotonic() + _PATIENCE_S / shared_by
        for number in range(_MOST_TRIES // shared_by):
            if number >= _LEAST_TRIES and monotonic() > deadline:
                break
            with disturbed(number):
                outputs = run()
            if found := self.difference(first, outputs):
                return found
        return None

    def _fill(self, memory: Memory, fill: int, size: int | None) -> None:
        """Fill a memory, but keep its padding zero and its stride gaps, as a real caller would."""
        desc, raw = memory.desc, memory.raw
        is_sparse = desc.has_layout and (desc.strides or desc.padded_dims != desc.dims)
        image = np.empty_like(raw) if is_sparse else raw
        image[:size] = fill
        if size is not None:
            image[size:] = 0
        if is_sparse:
            arrays.encode(arrays.decode(image, desc), raw, desc)
        memory.engine.upload(memory, raw)

    def _values(self, name: str, raw: Array) -> Array:
        return arrays.decode(raw, self._outputs[name].desc)

    def _unwritten(self, name: str, runs: dict[int, Snapshot]) -> Array:
        mask = np.full(self._outputs[name].desc.dims, name in self._must_write)
        for fill, outputs in runs.items():
            raw = outputs[name]
            mask &= _same_bits(self._values(name, raw), self._values(name, np.full_like(raw, fill)))
        return mask

    def _differing(self, name: str, one: Snapshot, other: Snapshot) -> Array:
        values, dtype = (
            [self._values(name, run[name]) for run in (one, other)],
            self._outputs[name].desc.dtype,
        )
        if self._is_exact:
            return ~_same_bits(*values)
        return differing(values[0], values[1], dtype)

    def _trace_back(self, output: str, clean: Snapshot, fill: int, mask: Array) -> BadPoints:
        """Find the buffer and offset that an output depends on, by poisoning less and less."""

        def matters(memory: Memory, size: int | None = None) -> bool:
            return bool((self._differing(output, self.run(fill, memory, size), clean) & mask).any())

        source = next(((name, memory) for name, memory in self._fresh if matters(memory)), None)
        if source is None:  # it takes several at once
            names = " with ".join(name for name, _ in self._fresh)
            return UninitialisedRead(names, Points.of(mask), output, None, is_scratchpad=False)
        name, memory = source
        granule = max(memory.nbytes // max(memory.desc.elements, 1), _MIN_GRANULE)
        offsets = range(0, memory.nbytes, granule)
        first = bisect_left(offsets, True, key=lambda offset: matters(memory, offset + granule))
        is_region = memory is self._regions.get(name)
        return UninitialisedRead(name, Points.of(mask), output, first * granule, is_region)
