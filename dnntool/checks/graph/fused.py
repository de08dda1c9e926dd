"""Checks the partitions of an engine that fuses ops itself.

Such an engine has a method `partitions(graph)`. It gives a `Partition` for each group of ops,
every one after those that it reads from.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np

from dnntool.checks.graph.model import CannotRun, Graph, Op, listed
from dnntool.checks.graph.runners import (
    Disturbed,
    Diverged,
    OnEngine,
    Reference,
    Tensors,
    defined,
    tolerance_of,
)
from dnntool.execute.verify.compare import compare
from dnntool.execute.verify.tolerance import Tolerance, tolerance_for_chain
from dnntool.model import dtypes
from dnntool.runtime.arrays import Array, convert

_LEAST_SAMPLES, _MOST_TRIES = 16384, 16  # of the disturbed reference, so that its worst is typical
_MARGIN = 2


class Partition(Protocol):
    @property
    def op_ids(self) -> frozenset[int]: ...

    def run(self, inputs: Mapping[int, Array]) -> dict[int, Array]:
        """Return, by tensor id, the arrays that are read outside. May raise CannotRun."""


@dataclass
class Fused:
    partitions: Callable[[Graph], Iterable[Partition]]
    unfused: OnEngine  # takes the ops of a refused partition, and keeps the notes
    seed: int
    compared: int = 0
    refused: dict[str, list[Op]] = field(default_factory=dict)  # by reason

    @property
    def notes(self) -> list[str]:
        return [f"{listed(ops)} ran unfused: {reason}" for reason, ops in self.refused.items()]

    def run(self, graph: Graph, tensors: Tensors, *, locate: bool = True) -> None:
        self.unfused.announce("partitioning")
        for partition in self.partitions(graph):
            part = graph.only(partition.op_ids)
            self.unfused.announce(_name(part))
            try:
                run = partial(partition.run, {id_: tensors[id_] for id_ in part.inputs})
                results = self.unfused.watch.partition(_name(part), self.unfused.engine, run)
            except CannotRun as reason:
                self.refused.setdefault(str(reason), []).extend(part.ops)
                for op in part.ops:
                    self.unfused.run(op, tensors)
                continue
            try:
                self._verify(part, tensors, results)
            except Diverged as whole:
                raise (self._first_wrong(part, tensors) if locate else None) or whole from None
            self.compared += 1
            tensors.update((id_, defined(got, got)) for id_, got in results.items())
            for op in part.ops:
                tensors.release(op)

    def _first_wrong(self, part: Graph, tensors: Tensors) -> Diverged | None:
        """Find the first wrong op of a partition, by cutting it after each op and running that."""
        for op in part.ops:
            start = part.leading_to(op)
            trial = Fused(self.partitions, replace(self.unfused, notes=[], refusals=[]), self.seed)
            try:
                trial.run(start, Tensors(start, tensors), locate=False)
            except Diverged as found:
                return found
        return None

    def _verify(self, part: Graph, given: Tensors, results: dict[int, Array]) -> None:
        plan, announce = self.unfused.plan, self.unfused.announce
        reference = Reference(plan, announce).outputs(part, given, results)
        disturbed = Disturbed(plan, announce, np.random.default_rng(self.seed % 2**64))
        tries: list[Tensors] = []
        for id_ in filter(results.__contains__, part.producers):
            op = part.producers[id_]
            got, expected, buffer = results[id_], reference[id_], f"tensor {id_}"
            if len(part.ops) > 1 and (count := np.count_nonzero(undefined := np.isnan(expected))):
                # Whether Maximum or ReLU pass a NaN on is not specified.
                expected = np.where(undefined, got.astype(expected.dtype), expected)
                self.unfused.notes.append(
                    f"{count:,} of {got.size:,} points of {buffer!r} are NaN in the reference, "
                    "and were not compared"
                )
            tolerance = self._tolerance(part, op, id_)
            comparison = compare(got, expected, tolerance)
            if not comparison:  # under a causal mask or per-channel scales, rows differ in size
                by_row = tolerance.of_typical * _row_sizes(expected)
                comparison = compare(got, expected, tolerance, slack=by_row)
            if comparison:
                self.unfused.accept(op, buffer, comparison)
                continue
            while len(tries) < min(math.ceil(_LEAST_SAMPLES / got.size), _MOST_TRIES):
                tries.append(disturbed.outputs(part, given, results))
            reach, failing = _spread(reference[id_], [each[id_] for each in tries], tolerance)
            too_far = compare(got, expected, tolerance, slack=_MARGIN * reach).failing
            if too_far or comparison.failing > _MARGIN * (failing + 1):
                raise Diverged(op, buffer, comparison, _name(part))
            self.unfused.notes.append(
                f"{buffer!r} of {op} passed by the rounding check: {comparison.failing:,} of "
                f"{comparison.total:,} points differ, no more than rounding in between explains"
            )

    def _tolerance(self, part: Graph, op: Op, id_: int) -> Tolerance:
        ops, plan = part.leading_to(op).ops, self.unfused.plan
        inner = {tensor.dtype for each in ops[:-1] for tensor in each.outputs}
        own = [
            tolerance_of(step, name)
            for each in ops
            for step in plan.steps[each.id]
            for name in step.outputs
        ]
        relative = max(tolerance_for_chain("f32", *inner).relative, *(t.relative for t in own))
        dtype = next(tensor.dtype for tensor in op.outputs if tensor.id == id_)
        steps = 0.5 if dtypes.is_integer(dtype) or dtype == "boolean" else 1
        return Tolerance(dtype, relative, relative, max(t.absolute for t in own), steps)


@np.errstate(all="ignore")
def _row_sizes(values: Array) -> Array:
    squares = np.square(values).mean(-1, keepdims=True) if values.ndim else values * 0
    return np.nan_to_num(np.sqrt(squares), posinf=0)


@np.errstate(all="ignore")
def _spread(expected: Array, samples: list[Array], tolerance: Tolerance) -> tuple[float, int]:
    """Return the disturbed reference's largest error, and its count of points out of tolerance.

    Log, Round or a Quantize between two ops can turn a small error into a large one.
    """
    finite = np.isfinite(expected)
    errors = (np.abs(sample[finite] - expected[finite]).max(initial=0) for sample in samples)
    reach = max(math.inf if math.isnan(error) else float(error) for error in errors)
    stored = (convert(sample, tolerance.dtype) for sample in samples)
    return reach, max(compare(sample, expected, tolerance).failing for sample in stored)


def _name(part: Graph) -> str:
    if len(part.ops) == 1:
        return f"the partition of {part.ops[0]}"
    return f"the partition of {len(part.ops)} ops that ends with {part.ops[-1]}"
