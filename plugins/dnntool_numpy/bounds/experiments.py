"""Bounds for kinds that have no analysis, from how far their results move when inputs do."""

from __future__ import annotations

import numpy as np

from dnntool.model import Problem, kinds
from dnntool.runtime.arrays import numpy_type
from dnntool.runtime.reference import Arithmetic
from dnntool_numpy.bounds import sums
from dnntool_numpy.reference import FORMULAS, Arrays, rnn

_PROBES, _PROBE_MARGIN, _ROUNDING_MARGIN = 3, 8, 4


def any_kind(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    return _spread(_after_nudges(problem, arrays, values, arithmetic), values, arithmetic)


def recurrent(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    """Also round the gates. That loses the slope of a saturated one, which no nudge shows."""
    errors = _after_nudges(problem, arrays, values, arithmetic)
    if (dtype := problem["src_layer"].dtype) in ("bf16", "f16"):
        narrow = numpy_type(dtype)
        moved = rnn.rnn(problem, arrays, lambda x: x.astype(narrow).astype(x.dtype))
        for name, value in values.items():
            errors[name] += _ROUNDING_MARGIN * np.abs(moved[name] - value)
    return _spread(errors, values, arithmetic)


def _after_nudges(
    problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic
) -> Arrays:
    rng = np.random.default_rng(0)
    size = arithmetic.of_sum(kinds.of(problem.kind).terms(problem))
    errors = {name: np.zeros(value.shape) for name, value in values.items()}
    for _ in range(_PROBES):
        nudged = {
            name: array if name == "workspace" else array * rng.normal(1, size, array.shape)
            for name, array in arrays.items()
        }
        moved = FORMULAS[problem.kind].compute(problem, nudged)
        for name, value in values.items():
            errors[name] = np.maximum(errors[name], _PROBE_MARGIN * np.abs(moved[name] - value))
    return errors


def _spread(errors: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    """Add the typical error to each point's own, which may be small by chance."""
    return {
        name: error + sums.typical(error) + arithmetic.relative * sums.typical(values[name])
        for name, error in errors.items()
    }
