"""Tells which failures have one cause."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import combinations

from dnntool.checks.fuzz import edits
from dnntool.checks.fuzz.scout import Case
from dnntool.checks.fuzz.sketch import examples_of
from dnntool.checks.results import Checked
from dnntool.model import Problem, dtypes, post_ops

_ISA_OR_TYPE = re.compile(r"sse41|avx[0-9a-z_]*|asimd|sve[0-9_]*|uni\b|\b(?:bf16|f16|f32)\b")
# Which of these a wrong value is called can depend on the sizes and on the threads' timing.
_WRONG_VALUES = ("mismatch", "nondeterministic", "uninitialised-read", "unwritten-output")
# What one wrong address can look like.
_MISPLACED = ("wrong values", "buffer-overrun", "nonzero-padding", "crash")
_COMMON_POST_OPS = ("eltwise_relu", "eltwise_linear", "binary_add")
_COMPARISONS = tuple(f"binary_{name}" for name in ("eq", "ne", "ge", "gt", "le", "lt"))


def symptom(checked: Checked) -> str:
    rule = checked.findings[0].rule
    return "wrong values" if rule in _WRONG_VALUES else rule


@dataclass(eq=False)
class Failure:
    """A failing case, and the others that it stands for."""

    case: Case
    checked: Checked
    is_minimal: bool = False
    needs_its_rank: bool = False  # it passes with one more dimension
    impls: list[str] = field(default_factory=list)  # of each failure in the group
    builds: dict[int, Checked] = field(default_factory=dict)  # the case on each engine

    @property
    def site(self) -> tuple[str, ...]:
        """The kernel, for whichever instruction set, with its direction and what went wrong."""
        problem = self.case.problem
        direction = "forward" if problem.is_forward else "backward"
        if problem.prop == "backward_weights":
            direction = problem.prop
        kernel = _ISA_OR_TYPE.sub("", self.checked.impl)
        return problem.kind, direction, kernel, symptom(self.checked)

    @property
    def trigger(self) -> Hashable:
        """The unusual feature that shrinking could not remove, or None.

        Failures with one trigger count as one fault, whichever kernels and symptoms they have.
        """
        problem, seen = self.case.problem, symptom(self.checked)
        if not self.is_minimal:
            return None
        statuses = tuple(sorted((at, each.status) for at, each in self.builds.items()))
        if functions := frozenset(_rare_post_ops(problem)):  # all kinds share the code for these
            return functions, seen, statuses
        if seen not in _MISPLACED or not (self.needs_its_rank or _mixes_layouts(problem)):
            return None
        rest = frozenset([*_type_traits(problem), *_attribute_traits(problem)])
        return problem.kind, self.needs_its_rank, rest, statuses

    def explains(self, other: Failure) -> bool:
        """Return whether `other` fails in the same way, and has all that this one needs to."""
        if self.case.problem == other.case.problem:  # kernels that share the faulty code
            return symptom(self.checked) == symptom(other.checked)
        if self.needs_its_rank and other.case.problem.shape.axes:
            return False
        return self.site == other.site and {*_traits(self.case)} <= {*_traits(other.case)}


def _traits(case: Case) -> Iterator[object]:
    """Yield what sets a case apart from the simplest of its kind, other than its sizes."""
    problem = case.problem
    yield from _type_traits(problem)
    if _mixes_layouts(problem):
        yield "mixed layouts"
    for _, name, desc in edits.tensors(problem):
        if desc.strides:
            yield name, "strided"
        elif desc.has_layout and desc.blocking.blocks:
            yield "blocked"
        if "bia" in name:
            yield "bias"
    if problem.alg != examples_of(problem.kind)[0].alg:
        yield problem.alg
    yield from problem.flags
    for axis in case.sketch.windows:
        held = {"stride": axis.stride > 1, "dilation": axis.dilation, "padding": axis.padding}
        yield from (name for name, is_held in held.items() if is_held)
    yield from _attribute_traits(problem)


def _type_traits(problem: Problem) -> Iterator[object]:
    for _, name, desc in edits.tensors(problem):
        if desc.dtype != "f32":
            yield name, "integer" if dtypes.is_integer(desc.dtype) else "narrow"


def _mixes_layouts(problem: Problem) -> bool:
    """Return whether a tensor has gaps, or two of one shape have different layouts."""
    descs = [desc for _, _, desc in edits.tensors(problem) if desc.has_layout]
    pairs = ((one, other) for one, other in combinations(descs, 2) if one.dims == other.dims)
    return any(desc.strides for desc in descs) or any(one.tag != other.tag for one, other in pairs)


def _rare_post_ops(problem: Problem) -> Iterator[str]:
    """Yield the functions of the post-ops, other than those that shrinking tries in their place."""
    for op in problem.attrs.post_ops:
        if isinstance(op, post_ops.Eltwise | post_ops.Binary) and op.alg not in _COMMON_POST_OPS:
            yield "comparison" if op.alg in _COMPARISONS else op.alg


def _attribute_traits(problem: Problem) -> Iterator[object]:
    attrs = problem.attrs
    yield from (("scales", each.arg) for each in attrs.scales)
    yield from (("zero points", each.arg) for each in attrs.zero_points)
    for op in attrs.post_ops:
        yield "post-op"
        if isinstance(op, post_ops.Sum):
            yield "sum"
        elif isinstance(op, post_ops.Binary | post_ops.Prelu):
            yield "operand"
    yield from _rare_post_ops(problem)
