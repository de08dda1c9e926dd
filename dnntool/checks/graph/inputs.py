"""Seeded values for a graph's inputs.

They suit the op that reads them: inside its domain, and sized so that a softmax further on is not
saturated and a Quantize uses its range with the scales in the file.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from dnntool.checks.graph.model import Graph, Op, Tensor
from dnntool.checks.graph.plan import GraphPlan
from dnntool.checks.graph.steps import Key
from dnntool.model import Problem, dtypes, kinds
from dnntool.runtime.arrays import Array, convert, integer_range
from dnntool.runtime.inputs import make_inputs

_QUANTIZE, _DEQUANTIZE = ("Quantize", "DynamicQuantize"), ("Dequantize", "DynamicDequantize")
_COPIES = ("Reorder", "StaticReshape", "StaticTranspose", "TypeCast")
_KEEPS_VALUES = (*_COPIES, *_QUANTIZE, *_DEQUANTIZE)
_OPS_WITH_WEIGHTS = ("MatMul", "Convolution", "ConvTranspose")
_NEEDS_POSITIVE = {"Log": 0, "Pow": 0, "Reciprocal": 0, "Sqrt": 0, "Divide": 1}  # at which input
_DYNAMIC_SCALE = 1 / 8
_DATA_STEPS, _RESULT_STEPS = 5, 24  # typical distances from the zero point
_MASKED = -32.0  # takes a point out of a softmax as minus infinity would


@dataclass(frozen=True)
class _Spread:
    """How the random values of one input are distributed."""

    size: float = 0.6  # the root mean square of the real values
    center: float = 0.0
    positive: bool = False
    is_weights: bool = False
    scale: float = 1.0  # of the Dequantize that reads the tensor
    zero_point: int = 0


@np.errstate(all="ignore")  # absurd attributes overflow, which the comparison allows for
def graph_inputs(plan: GraphPlan, seed: int) -> dict[Key, Array]:
    graph, values = plan.graph, _from_primitives(plan, seed)
    for id_, spread in _spreads(plan).items():
        if id_ not in values:
            rng = np.random.default_rng([seed % 2**64, id_])
            values[id_] = _draw(rng, graph.inputs[id_], spread)
    return {id_: convert(values[id_], tensor.dtype) for id_, tensor in graph.inputs.items()}


def _from_primitives(plan: GraphPlan, seed: int) -> dict[Key, Array]:
    """Returns inputs that a primitive must make itself, such as `dst` for a backward pass."""
    values: dict[Key, Array] = {}
    positive = _positive(plan.graph)
    for nth, op in enumerate(plan.graph.ops):
        for step in plan.steps[op.id]:
            problem = step.work
            if isinstance(problem, Problem) and (
                kinds.of(problem.kind).needs_own_inputs or not problem.is_forward
            ):
                wanted = {
                    name: value
                    for name, value in step.inputs.items()
                    if value.key in plan.graph.inputs and value.key not in values
                }
                drawn = make_inputs(problem, seed + (nth << 32)) if wanted else {}
                for name, value in wanted.items():
                    value.write(values, abs(drawn[name]) if value.key in positive else drawn[name])
    return values


def _positive(graph: Graph) -> set[int]:
    """Returns the ids of the tensors that flow into a logarithm, a root or a divisor."""
    found: set[int] = set()
    for op in reversed(graph.ops):
        if op.kind in _NEEDS_POSITIVE:
            found.add(op.inputs[_NEEDS_POSITIVE[op.kind]].id)
        if any(tensor.id in found for tensor in op.outputs):
            found.update(tensor.id for tensor in op.inputs)
    return found


def _scale(op: Op) -> float:
    return _DYNAMIC_SCALE if op.kind.startswith("Dynamic") else median(map(abs, op["scales"]))


def _spreads(plan: GraphPlan) -> dict[int, _Spread]:
    """Chooses a spread for each input, by estimating each tensor's magnitude op by op."""
    graph, spreads = plan.graph, dict[int, _Spread]()
    positive, targets = _positive(graph), _targets(graph)
    sizes: dict[int, float] = {}
    origins = {id_: id_ for id_ in graph.inputs}
    for op in graph.ops:
        for port, tensor in enumerate(op.inputs):
            if tensor.id in graph.inputs and tensor.id not in spreads:
                spread = spreads[tensor.id] = _spread_for(graph, op, port, tensor.id in positive)
                sizes[tensor.id] = math.hypot(spread.size, spread.center)
        size = sizes[op.inputs[0].id]
        if op.kind in _KEEPS_VALUES and op.inputs[0].id in origins:
            origins[op.outputs[0].id] = origins[op.inputs[0].id]
        elif op.kind in _OPS_WITH_WEIGHTS:
            problem = next(plan.problems(op))
            terms = kinds.of(problem.kind).terms(problem)
            gain = size * (terms if op.inputs[1].id in positive else terms**0.5)
            size = gain * sizes[op.inputs[1].id]
            if (origin := origins.get(op.inputs[1].id)) is not None:
                size = targets[op.outputs[0].id]
                spreads[origin] = replace(spreads[origin], size=size / gain, is_weights=True)
        elif op.kind == "SoftMax":
            size = 1.5 / op.inputs[0].shape[op.get("axis", 1)]
        elif op.kind in ("Add", "Subtract", "Select", "Concat"):
            size = max(
                sizes[t.id] for t in op.inputs if sizes[t.id] < -_MASKED or t is op.inputs[0]
            )
        sizes.update((tensor.id, min(max(size, 1e-20), 1e20)) for tensor in op.outputs)
    return spreads


def _targets(graph: Graph) -> dict[int, float]:
    """Maps each result to the magnitude that suits the next Quantize, or to 1."""
    targets: dict[int, float] = {}
    for op in reversed(graph.ops):
        for tensor in op.outputs:
            reader, _ = graph.consumers.get(tensor.id, [(None, 0)])[0]
            if reader and reader.kind in _QUANTIZE:
                targets[tensor.id] = _RESULT_STEPS * _scale(reader)
            elif reader and reader.kind not in ("SoftMax", "Exp", *_OPS_WITH_WEIGHTS):
                targets[tensor.id] = targets[reader.outputs[0].id]
            else:
                targets[tensor.id] = 1.0
    return targets


def _spread_for(graph: Graph, op: Op, port: int, positive: bool) -> _Spread:
    tensor = op.inputs[port]
    is_scalar = math.prod(tensor.shape) == 1
    if op.kind.startswith("Dynamic") and port:
        return _Spread(_DYNAMIC_SCALE / 4, _DYNAMIC_SCALE) if port == 1 else _Spread(1, 2)
    if op.kind == "Dropout" and port:
        return _Spread(1 << 28, 1 << 30) if port < 3 else _Spread(0.05, 0.25)
    if op.kind in _DEQUANTIZE:
        zero_point = int(median(op.get("zps", ()) or [0])) if op.kind == "Dequantize" else 2
        return _Spread(_DATA_STEPS * _scale(op), 0, positive, False, _scale(op), zero_point)
    if op.kind in _QUANTIZE:
        return _Spread(2 * _RESULT_STEPS * _scale(op), positive=positive)
    if op.kind == "Select" and port and is_scalar and _feeds_softmax(graph, op):
        return _Spread(0, _MASKED)
    if is_scalar and dtypes.is_integer(tensor.dtype):  # the lengths that shift a causal mask
        return _Spread(1, 8 if op.kind == "Add" else 3)
    if is_scalar and op.kind in ("Multiply", "Divide"):
        return _Spread(0.1, 0.75 if op.kind == "Multiply" else 1.5)
    is_alone = len(op.inputs) == 1 and op.kind not in _KEEPS_VALUES
    return _Spread(2 if is_alone else 0.6, positive=positive)


def _feeds_softmax(graph: Graph, op: Op) -> bool:
    for _ in range(4):  # a scale and a mask may come in between
        op = graph.consumers.get(op.outputs[0].id, [(op, 0)])[0][0]
        if op.kind in ("SoftMax", "Exp"):
            return True
    return False


def _draw(rng: np.random.Generator, tensor: Tensor, spread: _Spread) -> Array:
    if tensor.dtype == "boolean":
        return np.asarray(rng.integers(0, 4, tensor.shape, np.uint8) > 0)
    size, is_integer = spread.size / spread.scale, dtypes.is_integer(tensor.dtype)
    if is_integer and spread == _Spread(spread.size, positive=spread.positive):
        size = _DATA_STEPS
    if is_integer and spread.is_weights:
        return _integer_weights(rng, tensor, size, spread)
    if dtypes.bits(tensor.dtype) == 8 and not is_integer:
        size = min(max(size, 2.0**-4), 16)
    values = np.asarray(rng.random(tensor.shape, np.float32))
    values += 0.25 if spread.positive else -0.5
    values *= size * (1.25 if spread.positive else math.sqrt(12))
    values += spread.center + spread.zero_point
    if dtypes.bits(tensor.dtype) == 8 and is_integer and not (spread.positive or spread.center):
        rare = values.reshape(-1)[125::251]  # reach the ends of the range too
        rare[:] = rng.integers(*integer_range(tensor.dtype), rare.size, endpoint=True)
    return convert(values, tensor.dtype)


def _integer_weights(
    rng: np.random.Generator, tensor: Tensor, size: float, spread: _Spread
) -> Array:
    """Draws even 7-bit weights: without VNNI, oneDNN halves them and adds pairs in 16 bits."""
    reach = int(min(max(size * 0.87, 1), 31 if dtypes.bits(tensor.dtype) > 4 else 3))
    steps = np.asarray(
        rng.integers(1 if spread.positive else -reach, reach + 1, tensor.shape, np.int8)
    )
    if size < 1.6:  # too small for even integers, so zero most of them, but not all
        steps *= rng.random(tensor.shape, np.float32) < max((size / 1.6) ** 2, 1 / 64)
    return convert(2 * steps.astype(np.int32) + spread.zero_point // 2 * 2, tensor.dtype)
