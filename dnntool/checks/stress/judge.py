"""Decides whether the outputs of a run are right, and which rule a wrong one breaks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial

from dnntool.checks.findings import BiasedRounding, CheckFinding, Mismatch, NonzeroPadding, Points
from dnntool.checks.job import CheckJob
from dnntool.checks.sanitizers.fills import Snapshot
from dnntool.checks.stress.families import FAMILIES
from dnntool.checks.stress.rig import Rig
from dnntool.execute.verify.outputs import Expected, nonzero_padding
from dnntool.execute.verify.rounding import Roundings, computes_exactly, wrong_ties
from dnntool.model import Problem
from dnntool.runtime import arrays
from dnntool.runtime.arrays import Array


class Judge:
    """Knows the right outputs for one set of inputs. Its methods may raise Unimplemented."""

    def __init__(
        self, job: CheckJob, problem: Problem, inputs: Mapping[str, Array], family: str
    ) -> None:
        self.job, self.problem, self.inputs = job, problem, inputs
        self.family = FAMILIES.get(family)

    @cached_property
    def expected(self) -> Expected:
        errors_align = self.family is not None and self.family.errors_align
        # Where sizes differ widely, the norm would hide all but the largest points.
        by_norm = self.family is None
        return Expected(self.problem, self.inputs, errors_align=errors_align, by_norm=by_norm)

    def faults(self, rig: Rig, outputs: Snapshot) -> list[CheckFinding]:
        """Return what is wrong with the outputs of one run."""
        self.job.begin("computing the reference", tested=False)
        found = padding_faults(rig, outputs)
        for name, got in rig.values(outputs).items():
            comparison = self.expected.compare(name, got, rig.primitive.name, rig.problem)
            if not comparison:
                found.append(Mismatch(name, comparison))
            elif comparison.passed_by_norm:
                self.job.notes.append(f"{name} passed only by norm: {comparison}")
            elif ties := self._wrong_ties(rig, name, got):
                found.append(BiasedRounding(name, ties))
        return found

    def _wrong_ties(self, rig: Rig, name: str, got: Array) -> str:
        if not (self.family and self.family.has_few_bits and computes_exactly(rig.problem)):
            return ""
        return wrong_ties(got, self.expected.outputs[name], rig.problem[name].dtype)

    def biases(
        self, rig: Rig, outputs: Snapshot, counts: dict[str, Roundings]
    ) -> list[CheckFinding]:
        """Add a right result to `counts`, and return the biases that show in them by now."""
        found: list[CheckFinding] = []
        for name, raw in outputs.items():
            desc = rig.problem[name]
            if Roundings.apply_to(desc.dtype):
                roundings = counts.setdefault(name, Roundings(desc.dtype))
                bound = partial(self.expected.bound, name, rig.primitive.name, rig.problem)
                roundings.add(arrays.decode(raw, desc), self.expected.outputs[name], bound)
                if bias := roundings.bias():
                    found.append(BiasedRounding(name, bias))
        return found


def padding_faults(rig: Rig, outputs: Snapshot) -> list[CheckFinding]:
    found: list[CheckFinding] = []
    for name, raw in outputs.items():
        desc = rig.problem[name]
        if desc.padded_dims != desc.dims:
            padded = arrays.decode(raw, desc, padded=True)
            if (mask := nonzero_padding(padded, desc)).any():
                points = Points.of(mask)
                values = tuple(float(padded[index]) for index in points.indices)
                found.append(NonzeroPadding(name, points, values))
    return found
