"""The worker's side of tuning: build, verify and time the options of one problem."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from statistics import fmean, median
from time import monotonic, sleep
from typing import NamedTuple

from dnntool.errors import DnntoolError
from dnntool.execute import journal
from dnntool.execute.clock import Clock, all_queued_ms
from dnntool.execute.timing import SPINNING_S
from dnntool.execute.verify.outputs import Expected
from dnntool.lab.cold_weights import ColdWeights
from dnntool.lab.tune.options import Option, Task, Variant, options, pick
from dnntool.model import MemoryDesc, build, dtypes
from dnntool.runtime import Call, Engine, Memory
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

    def reading(self, weights: Memory) -> _Calls:
        """Return the same calls with other memory for the weights of this layout and type."""

        def rebound(call: Call) -> Call:
            swapped = {
                name: weights
                for name, memory in call.args.items()
                if (memory.name, memory.desc) == (weights.name, weights.desc)
            }
            return call.primitive.bind(**{**call.args, **swapped}) if swapped else call

        return self._replace(before=list(map(rebound, self.before)), kernel=rebound(self.kernel))


class Bench:
    """Holds the options, inputs and buffers of one problem."""

    def __init__(self, task: Task, engine: Engine, found: list[Option]) -> None:
        self._task, self._problem = task, task.problem
        self._engine, self._options = engine, found
        self._inputs = make_inputs(self._problem, task.seed)
        self._expected = Expected(self._problem, self._inputs)
        # Options share buffers, so that none is lucky in its addresses.
        self._buffers: dict[tuple[str, MemoryDesc], Memory] = {}
        self._built: dict[int, _Calls] = {}
        self._cold: dict[MemoryDesc, ColdWeights | None] = {}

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
        option = self._options[index]
        with self._engine.using_threads(option.threads):
            steps, cold = self._steps(index), self._cold_weights(option)
            if cold:
                cold.settle()

            def time() -> Sample:
                calls = steps.reading(cold.next()) if cold else steps
                if option.tradeoff == "precision" and "weights" in option.reordered(self._problem):
                    # A framework casts into new memory, and its page faults are most of the cost.
                    dtype = option.impl.problem["weights"].dtype
                    cast = option.held["weights"].but(dtype=dtype)
                    calls = calls.reading(self._engine.memory(cast, name="weights"))
                return _time(calls)

            start, queued_before = monotonic(), all_queued_ms()
            samples = [time()]
            if samples[0].ms < _WARM_BELOW_MS:  # that call took the caches back from another option
                end = monotonic() + _SAMPLE_S
                samples = [time()]
                while len(samples) < _MOST_REPEATS and monotonic() < end:
                    samples.append(time())
        ms, kernel_ms, queued_ms = zip(*samples, strict=True)
        queued = fmean(queued_ms)
        if not steps.is_alone:  # the whole team waits for any thread that has no core
            queued = median(ms) * (all_queued_ms() - queued_before) / (monotonic() - start) / 1e3
        return Sample(median(ms), median(kernel_ms), queued)

    def _cold_weights(self, option: Option) -> ColdWeights | None:
        """Return copies of the weights as the program keeps them. A reorder's output is warm."""
        if "weights" not in option.impl.problem.arguments:
            return None
        desc = self._kept(option, "weights")
        if desc not in self._cold:
            self._cold[desc] = ColdWeights.of(self._buffer("weights", desc), self._task.working_set)
        return self._cold[desc]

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
            # A framework casts in one pass, and leaves the change of layout to another.
            cast = held.desc.but(dtype=memory[name].desc.dtype)
            path = [held, memory[name]]
            if option.tradeoff == "precision" and not cast.same_layout(memory[name].desc):
                path.insert(1, self._buffer(name, cast))
            if argument.is_read:
                steps.before.extend(reorder(*pair) for pair in pairwise(path))
            if argument.is_written:
                steps.after.extend(reorder(*pair) for pair in pairwise(reversed(path)))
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
_placed: list[tuple[Bench, int]] = []  # the options of the worker's one problem
_latest: list[Bench] = []


def set_up(task: Task) -> tuple[list[OptionSummary], list[str]]:
    """Prepare the worker for a problem. Returns its options, the pick first, and notes."""
    journal.tell(journal.Phase("preparing it"))
    _placed.clear()
    _latest.clear()
    require_memory(task.problem, memory_limit() // 2)  # it is kept in several layouts
    engine = task.engine.create()
    found, note = options(engine, task)
    benches, notes = [Bench(task, engine, found)], [note]
    for variant in task.variants:
        try:
            benches.append(_bench_of(variant, task))
        except DnntoolError as error:
            notes.append(f"{variant.change} was not timed: {error}")
    _placed.extend((bench, index) for bench in benches for index in range(len(bench.entries)))
    return [bench.entries[index] for bench, index in _placed], notes


def _bench_of(variant: Variant, task: Task) -> Bench:
    require_memory(variant.problem, memory_limit() // 2)
    arguments = variant.problem.arguments
    # The program goes on keeping a tensor as it does, unless the change is to its sizes or type.
    kept = {name: task.problem[name] for name in task.problem.arguments} | task.held
    held = {
        name: desc
        for name, desc in kept.items()
        if name in arguments
        and (desc.dims, desc.dtype) == (arguments[name].desc.dims, arguments[name].desc.dtype)
        and (name in task.held or not (desc.was_any or desc.is_any or desc.flags))
    }
    own = replace(task, engine=variant.engine, problem=variant.problem, held=held)
    engine = variant.engine.create()
    option = replace(pick(engine, own)[0], change=variant.change, tradeoff=variant.tradeoff)
    return Bench(own, engine, [option])


def call(method: Callable[[Bench, int], object], index: int) -> object:
    """Call a method of the Bench that holds one option."""
    bench, own_index = _placed[index]
    entry = bench.entries[own_index]
    journal.tell(journal.Phase(entry.impl))
    if _latest and _latest[0] is not bench and entry.threads > 1:
        sleep(SPINNING_S)
    _latest[:] = [bench]
    return method(bench, own_index)
