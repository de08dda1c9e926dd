"""The worker's side of tuning: build, verify and time the options of one problem."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean, median
from time import monotonic
from typing import NamedTuple

from dnntool.execute import journal
from dnntool.execute.clock import Clock
from dnntool.execute.verify.outputs import Expected
from dnntool.lab.tune.options import Option, Task, options
from dnntool.model import MemoryDesc, build, dtypes
from dnntool.runtime import Call, Memory
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.trial import Trial, memory_limit, require_memory

_SAMPLE_S, _MOST_REPEATS = 0.002, 50
_WARM_BELOW_MS = 20.0
_STALE_INTEGER = 5  # fits every type


@dataclass(frozen=True)
class OptionSummary:
    """The facts about an option that the worker sends to its parent."""

    impl: str
    change: str | None
    tradeoff: str | None
    threads: int
    problem: str
    reorders: tuple[str, ...]
    is_reference: bool


class Sample(NamedTuple):
    ms: float  # with the reorders
    kernel_ms: float
    queued_ms: float  # waiting for a core


class _Calls(NamedTuple):
    before: list[Call]
    kernel: Call
    after: list[Call]
    is_alone: bool  # all the work is done on the calling thread


class Bench:
    """Holds the options, inputs and buffers of one problem."""

    def __init__(self, task: Task) -> None:
        require_memory(task.problem, memory_limit() // 2)  # it is kept in several layouts
        self._task, self._problem = task, task.problem
        self._engine = task.engine.create()
        self._options, self.note = options(self._engine, task)
        self._inputs = make_inputs(self._problem, task.seed)
        self._expected = Expected(self._problem, self._inputs)
        # Options share buffers, so that none is lucky in its addresses.
        self._buffers: dict[tuple[str, MemoryDesc], Memory] = {}
        self._built: dict[int, _Calls] = {}

    @cached_property
    def entries(self) -> list[OptionSummary]:
        return [
            OptionSummary(
                option.impl.name,
                option.change,
                option.tradeoff,
                option.threads,
                str(option.impl.problem),
                tuple(option.reordered(self._problem)),
                option.impl.is_reference,
            )
            for option in self._options
        ]

    def verify(self, index: int) -> tuple[Sample, str]:
        """Run an option once with its reorders. Returns the time, and what is wrong if anything."""
        option = self._options[index]
        descs = option.descs(self._problem)
        with self._engine.using_threads(option.threads):
            steps = self._steps(index)
            for name in self._expected.outputs:
                stale = _STALE_INTEGER if dtypes.is_integer(descs[name].dtype) else math.nan
                for desc in {descs[name], option.held[name]}:
                    self._buffer(name, desc).write(self._inputs.get(name, stale))
            sample = _time(steps)
        got = {n: self._buffer(n, self._kept(option, n)).read() for n in self._expected.outputs}
        ran = self._problem
        if option.tradeoff == "precision":
            ran = ran.but(attrs=ran.attrs.but(fpmath="bf16"))
        return sample, self._expected.first_error(got, option.impl.name, ran)

    def sample(self, index: int) -> Sample:
        """Call an option for a few milliseconds, and return the median time."""
        with self._engine.using_threads(self._options[index].threads):
            steps = self._steps(index)
            samples = [_time(steps)]
            if samples[0].ms < _WARM_BELOW_MS:  # that call took the caches back from another option
                end = monotonic() + _SAMPLE_S
                samples = [_time(steps)]
                while len(samples) < _MOST_REPEATS and monotonic() < end:
                    samples.append(_time(steps))
        ms, kernel_ms, queued_ms = zip(*samples, strict=True)
        return Sample(median(ms), median(kernel_ms), fmean(queued_ms))

    def _kept(self, option: Option, name: str) -> MemoryDesc:
        is_reordered = name in option.reordered(self._problem)
        return option.held[name] if is_reordered else option.descs(self._problem)[name]

    def _buffer(self, name: str, desc: MemoryDesc) -> Memory:
        if (name, desc) not in self._buffers:
            memory = self._buffers[name, desc] = self._engine.memory(desc, name=name)
            if name in self._inputs:
                memory.write(self._inputs[name])
        return self._buffers[name, desc]

    def _steps(self, index: int) -> _Calls:
        if index not in self._built:
            self._built[index] = self._build(self._options[index])
        return self._built[index]

    def _build(self, option: Option) -> _Calls:
        engine = self._engine
        require_memory(option.impl)
        primitive = engine.create(option.impl)
        memory = {n: self._buffer(n, desc) for n, desc in option.descs(self._problem).items()}
        if "workspace" in primitive.arguments and option.impl.hint:
            forward = Trial(engine, option.impl.hint, self._inputs)
            memory["workspace"] = forward.run().memory["workspace"]
        elif "workspace" in primitive.arguments:
            memory["workspace"] = primitive.allocate("workspace")

        def reorder(src: Memory, dst: Memory) -> Call:
            return engine.create(build.reorder(src.desc, dst.desc)).bind(src=src, dst=dst)

        kernel = primitive.bind(**memory)
        steps = _Calls([], kernel, [], option.threads == 1 and not kernel.stream.is_asynchronous)
        for name in option.reordered(self._problem):
            argument, held = primitive.arguments[name], self._buffer(name, option.held[name])
            if argument.is_read:
                steps.before.append(reorder(held, memory[name]))
            if argument.is_written:
                steps.after.append(reorder(memory[name], held))
        return steps


def _time(steps: _Calls) -> Sample:
    clock, wait = _clock(), steps.kernel.stream.wait
    wait()
    queued_ns = clock.queued_ns
    before, kernel, after = (
        clock.time_ms([*calls, wait], is_alone=steps.is_alone) if calls else 0.0
        for calls in (steps.before, [steps.kernel], steps.after)
    )
    return Sample(before + kernel + after, kernel, (clock.queued_ns - queued_ns) / 1e6)


_clock = cache(Clock)
_bench: list[Bench] = []  # the worker's one problem, between the parent's requests


def set_up(task: Task) -> tuple[list[OptionSummary], str]:
    """Prepare the worker for a problem. Returns its options, and a note on the pick."""
    journal.tell(journal.Phase("preparing it"))
    _bench.clear()
    _bench.append(Bench(task))
    return _bench[0].entries, _bench[0].note


def call(method: Callable[[Bench, int], object], index: int) -> object:
    """Call a method of the worker's Bench for one option."""
    journal.tell(journal.Phase(_bench[0].entries[index].impl))
    return method(_bench[0], index)
