"""Verifies the outputs of one problem against its reference."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dnntool.execute.verify.compare import Comparison, compare, typical_size
from dnntool.execute.verify.tolerance import arithmetic_for, is_winograd, stored_tolerance
from dnntool.model import MemoryDesc, Problem
from dnntool.runtime.arrays import Array
from dnntool.runtime.reference import Arithmetic, error_bounds, reference

_WINOGRAD = 1e-3  # of the typical result: its transforms mix the points of a tile


class Expected:
    """The f64 outputs of a problem for given inputs. Raises Unimplemented if it has none.

    `errors_align` is as in `Arithmetic`. Unless `by_norm`, every single point must be right.
    """

    def __init__(
        self,
        problem: Problem,
        inputs: Mapping[str, Array],
        *,
        errors_align: bool = False,
        by_norm: bool = True,
    ) -> None:
        self.problem, self.inputs = problem, inputs
        self.outputs = reference(problem, inputs, precise=True)
        self._errors_align, self._by_norm = errors_align, by_norm
        self._bounds: dict[Arithmetic, dict[str, Array]] = {}

    def compare(self, name: str, got: Array, impl: str, ran: Problem | None = None) -> Comparison:
        """Compare one output. The tolerance is that of `ran`, if the kernel ran a variant."""
        expected, tolerance = self.outputs[name], stored_tolerance(ran or self.problem, name)
        # The bounds cost as much as the reference, and most results are right without them.
        if not compare(got, expected, tolerance, stop_early=True).failing:
            return Comparison(expected.size)
        comparison = compare(got, expected, tolerance, slack=self.bound(name, impl, ran))
        return comparison if self._by_norm else replace(comparison, norm_error=None)

    def bound(self, name: str, impl: str, ran: Problem | None = None) -> Array:
        """Return the error that each point of an output may have before it is stored."""
        arithmetic = replace(arithmetic_for(ran or self.problem), errors_align=self._errors_align)
        if arithmetic not in self._bounds:
            self._bounds[arithmetic] = error_bounds(self.problem, self.inputs, arithmetic)
        bound = self._bounds[arithmetic][name]
        if is_winograd(impl) or is_winograd((ran or self.problem).alg):
            expected = self.outputs[name]
            return bound + _WINOGRAD * (np.abs(expected) + typical_size(expected))
        return bound

    def first_error(self, got: Mapping[str, Array], impl: str, ran: Problem | None = None) -> str:
        """Describe the first wrong output, or return an empty string if all are right."""
        comparisons = (
            (name, self.compare(name, values, impl, ran)) for name, values in got.items()
        )
        return next((f"wrong {name}: {each}" for name, each in comparisons if not each), "")


def nonzero_padding(padded: Array, desc: MemoryDesc) -> Array:
    """Return a mask of the points of a padded tensor that are padding and are not zero."""
    mask = np.asarray(padded != 0)
    mask[tuple(map(slice, desc.dims))] = False
    return mask
