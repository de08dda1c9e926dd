"""What a problem should give, from the formulas of the numpy engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

from dnntool.model import Problem
from dnntool.runtime.arrays import Array
from dnntool.runtime.plugins import engine_factory

Reference = Callable[[Problem, Mapping[str, Array]], dict[str, Array]]


@cache
def _formulas() -> Reference:
    return engine_factory("numpy").reference  # type: ignore[attr-defined]


def reference(problem: Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the outputs in logical order, with all attributes applied and before any rounding.

    They are f32, or f64 if the source is an integer. Layouts play no part, and no observer is
    called. A backward pass that needs a workspace takes the inputs of its forward pass instead.
    Raises Unimplemented if there is no formula.
    """
    return _formulas()(problem, inputs)
