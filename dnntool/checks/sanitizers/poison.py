"""Shadow state for host memory, in the style of MemorySanitizer."""

from __future__ import annotations

import traceback
import weakref

import numpy as np

from dnntool.checks.findings import Points, PoisonedInput
from dnntool.checks.sanitizers.fills import FillProbe
from dnntool.checks.sanitizers.instrument import Instrument, inputs_of, outputs_of, regions_of
from dnntool.execute import journal
from dnntool.execute.faults import users_frames
from dnntool.model import MemoryDesc, dtypes
from dnntool.runtime import Allocation, Call, Engine, Memory, arrays
from dnntool.runtime.arrays import Array

_PATTERN = np.array([0xF1, 0x7F], np.uint8)  # NaN in f32, bf16 and f16, as in oneDNN
_INTEGERS = {4: "s4", 8: "s8", 16: "s16", 32: "s32", 64: "s64"}


def _as_integers(desc: MemoryDesc) -> MemoryDesc:
    return desc.but(dtype=_INTEGERS[dtypes.bits(desc.dtype)])


class _Shadow:
    """The poison state of one buffer: 0xFF for each poisoned byte."""

    def __init__(self, data: Array, desc: MemoryDesc) -> None:
        stack = [(frame.filename, frame.lineno, frame.name) for frame in traceback.extract_stack()]
        self.allocated = next(iter(users_frames(reversed(stack))), "an unknown place")
        self.poison(data, desc)

    def poison(self, data: Array, desc: MemoryDesc) -> None:
        self.state = np.zeros_like(data)
        self.mark(desc, np.True_)
        np.copyto(data, np.resize(_PATTERN, data.size), where=self.state != 0)
        self._seen = data.copy()

    def mark(self, desc: MemoryDesc, poisoned: Array | np.bool_) -> None:
        if desc.has_layout:
            arrays.encode(-poisoned.astype(np.int8), self.state, _as_integers(desc))
        else:
            self.state[:] = 0xFF if poisoned.any() else 0

    def settle(self, data: Array) -> None:
        """Remember the buffer's contents, so that later writes to it can be detected."""
        self._seen[:] = data

    def points(self, data: Array, desc: MemoryDesc) -> Array:
        """Return a mask of the poisoned points, allowing for writes through views or pointers."""
        changed = data != self._seen
        if changed.any():
            # A single byte can equal the pattern by chance, so bytes are judged four at a time.
            width = bits // 8 if (bits := dtypes.bits(desc.dtype)) > 8 else 4
            words = np.pad(changed, (0, -data.size % width)).reshape(-1, width).any(1)
            self.state[np.repeat(words, width)[: data.size]] = 0
            self.settle(data)
        if not desc.has_layout:
            return np.full(desc.dims, self.state.all())
        return np.asarray(arrays.decode(self.state, _as_integers(desc)) != 0)


class Poison(Instrument):
    """New host memory and scratchpads start poisoned; executing on a poisoned input is a finding.

    An execute unpoisons its whole outputs, as in oneDNN. With `exact`, each kernel also runs over
    several fills, and only what it really wrote is unpoisoned.
    """

    def __init__(self, *, exact: bool = False, halt: bool = True) -> None:
        super().__init__(halt=halt)
        self.exact = exact
        self._shadows: dict[int, _Shadow] = {}  # by address
        self._still_poisoned: dict[Call, dict[str, Array]] = {}

    def shadow(self, memory: Memory) -> Array:
        """Return a mask of the poisoned points. Memory allocated elsewhere has none."""
        shadow = self._shadow_of(memory)
        if shadow is None:
            return np.zeros(memory.desc.dims, bool)
        return shadow.points(memory.raw, memory.desc)

    def allocate(self, request: Allocation) -> Array:
        if self.outer_allocator:
            data = self.outer_allocator(request)
        else:
            data = Engine().allocate(request.nbytes, request.alignment)
        if data.size:
            self._shadows[data.ctypes.data] = _Shadow(data, request.desc)
            owner = data if data.base is None else data.base
            weakref.finalize(owner, self._shadows.pop, data.ctypes.data, None)
        return data

    def written(self, memory: Memory) -> None:
        self._mark(memory, np.False_)

    def before_execute(self, call: Call) -> None:
        for name, memory in inputs_of(call).items():
            if (shadow := self._shadow_of(memory)) and (mask := self.shadow(memory)).any():
                self.report(PoisonedInput(name, Points.of(mask), shadow.allocated))
        if self.exact:
            self._examine(call)
        for memory in regions_of(call).values():
            if shadow := self._shadow_of(memory):
                shadow.poison(memory.raw, memory.desc)

    def after_execute(self, call: Call, error: BaseException | None) -> None:
        left = self._still_poisoned.pop(call, {})
        if error is None:
            for name, memory in outputs_of(call).items():
                self._mark(memory, left.get(name, np.False_))

    def _examine(self, call: Call) -> None:
        def execute() -> None:
            journal.tell(journal.Phase("execute"))
            call.impl.execute(call)
            call.stream.wait()

        outputs = outputs_of(call)
        before = {name: self.shadow(memory) for name, memory in outputs.items()}
        probe = FillProbe(call, execute)
        found = probe.examine()
        probe.restore()
        for name, memory in outputs.items():
            self._mark(memory, before[name])
        self._still_poisoned[call] = {n: before[n] & mask for n, mask in found.unwritten.items()}
        self.report(*found.findings)

    def _mark(self, memory: Memory, poisoned: Array | np.bool_) -> None:
        if shadow := self._shadow_of(memory):
            shadow.mark(memory.desc, poisoned)
            shadow.settle(memory.raw)

    def _shadow_of(self, memory: Memory) -> _Shadow | None:
        shadow = self._shadows.get(memory.address) if memory.engine.is_host else None
        return shadow if shadow and shadow.state.size == memory.raw.size else None
