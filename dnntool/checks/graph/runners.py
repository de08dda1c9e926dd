"""Runs the steps of a plan on the reference, on a reference with noise, or on an engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from dnntool.checks.graph.model import Graph, Op
from dnntool.checks.graph.plan import GraphPlan
from dnntool.checks.graph.steps import Key, OpStep, Value
from dnntool.checks.graph.watch import Watch
from dnntool.checks.settings import EVERY_IMPLEMENTATION
from dnntool.execute.verify.compare import Comparison
from dnntool.execute.verify.outputs import Expected
from dnntool.execute.verify.tolerance import Tolerance, tolerance_for
from dnntool.model import Problem, dtypes
from dnntool.runtime import Engine, Implementation, Unimplemented
from dnntool.runtime.arrays import Array, convert, float_info
from dnntool.runtime.reference import reference
from dnntool.runtime.trial import Trial

Announce = Callable[[str], None]
Choice = str | type[Implementation] | None
_CUSTOM_STEP = Tolerance(relative=1e-5)
_NOISE_STEPS = 128  # noise is drawn as int8, which is four times as fast


class Tensors(dict[Key, Array]):
    """Holds the values of a graph's tensors, and drops each when its last reader has run."""

    def __init__(self, graph: Graph, given: Mapping[Key, Array], keep: Collection[int] = ()):
        super().__init__((id_, given[id_]) for id_ in graph.inputs)
        self._readers = Counter({id_: len(uses) for id_, uses in graph.consumers.items()})
        self._readers.update(list(keep))

    def release(self, op: Op) -> None:
        self._readers.subtract(tensor.id for tensor in op.inputs)
        for tensor in op.inputs + op.outputs:
            if not self._readers[tensor.id]:
                self.pop(tensor.id, None)


def is_quantized(dtype: str) -> bool:
    return dtypes.is_integer(dtype) or dtypes.bits(dtype) <= 8


def tolerance_of(step: OpStep, output: str) -> Tolerance:
    return tolerance_for(step.work, output) if isinstance(step.work, Problem) else _CUSTOM_STEP


@dataclass
class Reference:
    """Runs a graph op by op in f32. Only quantized tensors are rounded, when they are read."""

    plan: GraphPlan
    announce: Announce

    def run(self, op: Op, tensors: Tensors) -> None:
        steps = self.plan.steps[op.id]
        for step in steps:
            self.announce(f"reference of {op}")
            inputs = {name: _operand(value, tensors) for name, value in step.inputs.items()}
            with np.errstate(all="ignore"):
                if isinstance(step.work, Problem):
                    results = self._primitive(op, step.work, inputs)
                else:
                    results = {"dst": np.asarray(step.work(**inputs))}
                for name, value in step.outputs.items():
                    value.write(tensors, self._stored(step, name, results[name]))
        for key in {value.key for step in steps for value in step.outputs.values()}:
            if isinstance(key, str):
                del tensors[key]
        tensors.release(op)

    def outputs(self, graph: Graph, given: Mapping[Key, Array], ids: Collection[int]) -> Tensors:
        tensors = Tensors(graph, given, ids)
        for op in graph.ops:
            self.run(op, tensors)
        return tensors

    def _primitive(self, op: Op, problem: Problem, inputs: dict[str, Array]) -> dict[str, Array]:
        return reference(problem, inputs)

    def _stored(self, step: OpStep, name: str, result: Array) -> Array:
        return result


def _operand(value: Value, tensors: Tensors) -> Array:
    array = value.read(tensors)
    return convert(array, value.dtype) if is_quantized(value.dtype) else array


def defined(result: Array, expected: Array) -> Array:
    """Replaces points where NaN or infinity is expected by 1, as later ops may not define them."""
    finite = np.isfinite(expected)
    return result if finite.all() else np.where(finite, result, np.ones((), result.dtype))


@dataclass
class Disturbed(Reference):
    """Adds random error up to each step's tolerance, to show how far errors can grow."""

    rng: np.random.Generator

    def _stored(self, step: OpStep, name: str, result: Array) -> Array:
        dtype, tolerance = step.outputs[name].dtype, tolerance_of(step, name)
        if is_quantized(dtype) and all(is_quantized(v.dtype) for v in step.inputs.values()):
            return result  # whole numbers are exact
        rounding = 0 if is_quantized(dtype) else float(float_info(dtype).eps) / 2
        error = np.asarray(np.abs(result, dtype=np.float32))
        error[~np.isfinite(error)] = 0
        typical = np.linalg.norm(error.ravel("K")) / error.size**0.5 if tolerance.of_typical else 0
        error *= (tolerance.relative + rounding) / _NOISE_STEPS
        error += tolerance.of_typical * typical / _NOISE_STEPS
        error *= np.frombuffer(self.rng.bytes(error.size), np.int8).reshape(error.shape)
        return result + error


@dataclass
class Diverged(Exception):
    op: Op
    buffer: str
    comparison: Comparison
    impl: str
    problem: Problem | None = None  # unless the engine ran a whole partition


@dataclass
class OnEngine(Reference):
    """Runs each primitive on the engine and compares it with the reference on the same inputs.

    No error is thus carried from one op to the next. The first wrong op raises `Diverged`.
    """

    engine: Engine
    impl: Choice = None  # for the primitives that it accepts
    watch: Watch = field(default_factory=Watch)
    compared: int = 0
    forced: int = 0
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def accept(self, op: Op, buffer: str, comparison: Comparison) -> None:
        if comparison.failing:
            self.notes.append(f"{buffer!r} of {op} passed by the norm check: {comparison}")

    def _primitive(self, op: Op, problem: Problem, inputs: dict[str, Array]) -> dict[str, Array]:
        for name in inputs.keys() & problem.arguments.keys():
            inputs[name] = convert(inputs[name], problem[name].dtype)
        self.announce(str(op))
        try:
            chosen = self._implementations(problem)
        except Unimplemented as error:
            reasons = Counter(rejection.reason for rejection in error.rejections)
            self.refusals.append(f"{op}: {max(reasons, key=reasons.__getitem__, default=error)}")
            return reference(problem, inputs)
        expected = None
        for impl in chosen:
            self.announce(phase := f"{op} on {impl.name}")
            results = self.watch.primitive(phase, Trial(self.engine, impl, inputs))
            self.announce(f"reference of {op}")
            expected = expected or Expected(problem, inputs)
            for name in expected.outputs:
                comparison = expected.compare(name, results[name], impl.name)
                if not comparison:
                    raise Diverged(op, name, comparison, impl.name, problem)
                self.accept(op, name, comparison)
            self.compared += 1
        assert expected
        return {name: defined(results[name], values) for name, values in expected.outputs.items()}

    def _implementations(self, problem: Problem) -> list[Implementation]:
        if self.impl not in (None, EVERY_IMPLEMENTATION):
            with suppress(Unimplemented):
                forced = self.engine.dispatch(problem, impl=self.impl)
                self.forced += 1
                return [forced]
        offers = self.engine.offers(problem) if self.impl == EVERY_IMPLEMENTATION else ()
        return list(offers) or [self.engine.dispatch(problem)]

    def _stored(self, step: OpStep, name: str, result: Array) -> Array:
        return convert(result, step.outputs[name].dtype)
