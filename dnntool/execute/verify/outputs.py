"""Verifies the outputs of one problem against its reference."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from dnntool.execute.verify.compare import Comparison, compare
from dnntool.execute.verify.post_op_slack import post_op_slack
from dnntool.execute.verify.tolerance import tolerance_for
from dnntool.model import MemoryDesc, Problem
from dnntool.runtime.arrays import Array
from dnntool.runtime.reference import reference


class Expected:
    """The reference outputs of a problem for given inputs. Raises Unimplemented if it has none."""

    def __init__(self, problem: Problem, inputs: Mapping[str, Array]) -> None:
        self.problem, self.inputs = problem, inputs
        self.outputs = reference(problem, inputs)

    def compare(self, name: str, got: Array, impl: str, ran: Problem | None = None) -> Comparison:
        """Compare one output. The tolerance is that of `ran`, if the kernel ran a variant."""
        expected, tolerance = self.outputs[name], tolerance_for(ran or self.problem, name, impl)
        comparison = compare(got, expected, tolerance)
        if comparison.failing and name == "dst" and self.problem.attrs.post_ops:
            return compare(got, expected, tolerance, slack=self._slack)
        return comparison

    def first_error(self, got: Mapping[str, Array], impl: str, ran: Problem | None = None) -> str:
        """Describe the first wrong output, or return an empty string if all are right."""
        comparisons = (
            (name, self.compare(name, values, impl, ran)) for name, values in got.items()
        )
        return next((f"wrong {name}: {each}" for name, each in comparisons if not each), "")

    @cached_property
    def _slack(self) -> Array:
        return post_op_slack(self.problem, self.inputs, self.outputs["dst"])


def nonzero_padding(padded: Array, desc: MemoryDesc) -> Array:
    """Return a mask of the points of a padded tensor that are padding and are not zero."""
    mask = np.asarray(padded != 0)
    mask[tuple(map(slice, desc.dims))] = False
    return mask
