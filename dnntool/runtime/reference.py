"""What a problem should give, from the formulas of the numpy engine."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Protocol, cast

from dnntool.model import Problem
from dnntool.runtime.arrays import Array
from dnntool.runtime.plugins import engine_factory

F32_ROUNDING = 2.0**-24


@dataclass(frozen=True)
class Arithmetic:
    """How exactly a correct kernel computes."""

    relative: float  # the error of any result, from polynomials and the like
    reduced: float = 0.0  # the error of each term of a sum, if narrower types than f32 are allowed
    errors_align: bool = False  # terms are alike or far apart, so that roundings go the same way

    def of_sum(self, terms: int) -> float:
        """Return the error of a sum in any order, as a share of the sum of its terms' sizes."""
        # At random, six standard deviations. Very long sums outgrow their terms, and then drift.
        roundings = 2 * math.sqrt(terms) + min(terms * terms * F32_ROUNDING, terms)
        if self.errors_align:
            roundings = max(roundings, terms)
        return (4 + roundings) * F32_ROUNDING + self.reduced


class _Formulas(Protocol):
    def reference(
        self, problem: Problem, inputs: Mapping[str, Array], precise: bool
    ) -> dict[str, Array]: ...

    def error_bounds(
        self, problem: Problem, inputs: Mapping[str, Array], arithmetic: Arithmetic
    ) -> dict[str, Array]: ...


@cache
def _formulas() -> _Formulas:
    return cast(_Formulas, engine_factory("numpy"))


def reference(
    problem: Problem, inputs: Mapping[str, Array], *, precise: bool = False
) -> dict[str, Array]:
    """Return the outputs in logical order, with all attributes applied and before any rounding.

    They are f32, or f64 if `precise` is set or the source is an integer. Layouts play no part,
    and no observer is called. A backward pass that needs a workspace takes the inputs of its
    forward pass instead. Raises Unimplemented if there is no formula.
    """
    return _formulas().reference(problem, inputs, precise)


def error_bounds(
    problem: Problem, inputs: Mapping[str, Array], arithmetic: Arithmetic
) -> dict[str, Array]:
    """Return how far each point of each output may be from the precise reference.

    Rounding to the output's type comes on top. The bound is infinite where no result is defined.
    """
    return _formulas().error_bounds(problem, inputs, arithmetic)
