"""Turns a graph into steps that can run, infers every shape, and estimates the cost."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache

from dnntool.checks.graph.model import CannotRun, Graph, GraphError, Op, Tensor, listed
from dnntool.checks.graph.ops import LOWERINGS
from dnntool.checks.graph.parse import located
from dnntool.checks.graph.steps import OpStep, Steps, Value, agrees
from dnntool.model import Problem, dtypes

MAX_FLOPS = 4e12
KINDS = frozenset([*LOWERINGS, "End", "Wildcard"])
_HELD_BYTES, _WORKING_BYTES = 4, 16  # per element that waits for a reader, and that a step touches


@dataclass(frozen=True)
class GraphPlan:
    graph: Graph  # without End and Wildcard
    steps: Mapping[int, list[OpStep]]  # by op id
    notes: tuple[str, ...]

    def problems(self, op: Op) -> Iterator[Problem]:
        return (step.work for step in self.steps[op.id] if isinstance(step.work, Problem))

    @property
    def peak_bytes(self) -> int:
        """An upper estimate of the memory that running the graph needs."""
        readers = Counter({id_: len(uses) for id_, uses in self.graph.consumers.items()})
        held, peak = sum(map(_footprint, self.graph.inputs.values())), 0
        for op in self.graph.ops:
            touched = max(
                sum(value.elements for value in (*step.inputs.values(), *step.outputs.values()))
                for step in self.steps[op.id]
            )
            held += sum(map(_footprint, op.outputs))
            peak = max(peak, held + _WORKING_BYTES * touched)
            readers.subtract(tensor.id for tensor in op.inputs)
            held -= sum({t.id: _footprint(t) for t in op.inputs if not readers[t.id]}.values())
        return peak

    def require_room(self, memory: int) -> None:
        if self.peak_bytes > memory:
            raise CannotRun(
                f"too big for memory: needs {self.peak_bytes / 2**30:,.1f} GiB, "
                f"the limit is {memory / 2**30:,.1f} GiB"
            )
        flops = sum(_work(problem) for op in self.graph.ops for problem in self.problems(op))
        if flops > MAX_FLOPS:
            raise CannotRun(f"too much work: {flops:.2g} operations, the limit is {MAX_FLOPS:.2g}")


def _footprint(tensor: Tensor) -> int:
    return max(tensor.desc.nbytes, _HELD_BYTES * tensor.desc.elements)


def _work(problem: Problem) -> int:
    if not problem.shape.axes or problem.kind.endswith("normalization"):
        return problem.flops or 0
    # Unlike `flops`, this counts the taps on padding, which the reference computes as well.
    work = 2 * problem.shape["mb"] * problem.shape["ic"] * problem.shape.sizes.get("oc", 1)
    for axis in problem.shape.axes:
        work *= axis.kernel * (axis.input if problem.kind == "deconvolution" else axis.output)
    return work // problem.shape.sizes.get("g", 1)


def make_plan(graph: Graph) -> GraphPlan:
    """Raises GraphError if the graph contradicts itself, and CannotRun if it says too little."""
    for op in graph.ops:
        if op.kind not in KINDS:
            close = get_close_matches(op.kind, sorted(KINDS), 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise GraphError(f"op {op.id} has the unknown kind {op.kind!r}{hint}")
    outside = [op for op in graph.ops if op.kind not in LOWERINGS]
    wildcards = listed([op for op in outside if op.inputs and op.outputs])
    notes = [f"not checked, with outputs drawn like inputs: {wildcards}"] if wildcards else []
    graph = graph.only({op.id for op in graph.ops if op.kind in LOWERINGS})
    if not graph.ops:
        raise CannotRun("it has no op but End and Wildcard")
    known: dict[int, Tensor] = {}
    ops, steps = [], {}
    for op in graph.ops:
        try:
            with located(str(op)):
                op = replace(op, inputs=tuple(_resolved(op, t, known, notes) for t in op.inputs))
                lowered = _lower(op, graph)
        except CannotRun as error:
            raise CannotRun(f"{op}: {error}") from None
        outputs = tuple(lowered.outputs[nth] for nth in range(len(op.outputs)))
        known.update((tensor.id, tensor) for tensor in outputs)
        ops.append(replace(op, outputs=outputs))
        steps[op.id] = lowered.found
    exposed = frozenset(t.id for op in outside for t in op.inputs if t.id in graph.producers)
    return GraphPlan(replace(graph, ops=tuple(ops), exposed=exposed), steps, tuple(notes))


def _resolved(op: Op, said: Tensor, known: dict[int, Tensor], notes: list[str]) -> Tensor:
    """Returns the tensor as first described, after checking that this description agrees."""
    first = known.setdefault(said.id, said)
    if said.dtype not in (first.dtype, dtypes.ABSENT):
        raise GraphError(f"tensor {said.id} is {said.dtype} here, and {first.dtype} before")
    if not agrees(said.dims, first.shape):
        dims = said.dims or ()
        text = f"tensor {said.id} has the shape {list(dims)} here, and {list(first.shape)} before"
        sizes = zip(dims, first.shape, strict=False)
        broadcasts = len(dims) == first.rank and all(n in (1, size) for n, size in sizes)
        if not (broadcasts and op.get("auto_broadcast", "") == "numpy"):
            raise GraphError(text)
        notes.append(f"{op}: {text}; like oneDNN, the check goes by the earlier one")
    return first


@cache
def _input_counts(kind: str) -> tuple[int, int]:
    parameters = list(inspect.signature(LOWERINGS[kind]).parameters.values())[2:]
    if parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
        return 1, 1024
    return sum(each.default is each.empty for each in parameters), len(parameters)


def _lower(op: Op, graph: Graph) -> Steps:
    least, most = _input_counts(op.kind)
    if not least <= len(op.inputs) <= most:
        counts = str(least) if least == most else f"{least} to {most}"
        raise GraphError(f"the number of inputs is {len(op.inputs)}, and must be {counts}")
    steps = Steps(op, graph)
    LOWERINGS[op.kind](op, steps, *map(Value.of, op.inputs))
    if len(steps.outputs) != len(op.outputs):
        raise GraphError(f"the number of outputs is {len(op.outputs)}, not {len(steps.outputs)}")
    return steps
