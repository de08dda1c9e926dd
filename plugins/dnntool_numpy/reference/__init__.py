"""What each primitive computes: pure functions of a Problem and arrays in logical order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from dnntool.model import Problem, dtypes
from dnntool.runtime.arrays import numpy_type
from dnntool_numpy.reference import (
    attributes,
    convolution,
    eltwise,
    linear,
    movement,
    normalization,
    pointwise,
    pooling,
    reduction,
    rnn,
)
from dnntool_numpy.reference.eltwise import Arrays

__all__ = ["FORMULAS", "Arrays", "evaluate", "widened", "work_type"]

Compute = Callable[[Problem, Arrays], Arrays]


class Formula(NamedTuple):
    compute: Compute
    algorithms: Collection[str] = ()  # empty if the algorithm does not change the result
    has_workspace: bool = False  # it uses one where `build.needs_workspace` allows it


FORMULAS: dict[str, Formula] = {
    "batch_normalization": Formula(normalization.normalization, has_workspace=True),
    "binary": Formula(pointwise.binary, (*pointwise.BINARY, "binary_select")),
    "concat": Formula(movement.concat),
    "convolution": Formula(convolution.convolution),
    "deconvolution": Formula(convolution.convolution),
    "eltwise": Formula(eltwise.eltwise, eltwise.ACTIVATIONS),
    "group_normalization": Formula(normalization.normalization),
    "inner_product": Formula(linear.inner_product),
    "layer_normalization": Formula(normalization.normalization),
    "lrn": Formula(normalization.lrn, normalization.LRNS),
    "matmul": Formula(linear.matmul),
    "pooling": Formula(pooling.pooling, pooling.POOLINGS, has_workspace=True),
    "prelu": Formula(pointwise.prelu),
    "reduction": Formula(reduction.reduction, reduction.REDUCTIONS),
    "reorder": Formula(movement.reorder),
    "resampling": Formula(pooling.resampling, pooling.RESAMPLINGS),
    "rnn": Formula(rnn.rnn),
    "shuffle": Formula(movement.shuffle),
    "softmax": Formula(reduction.softmax, reduction.SOFTMAXES),
    "sum": Formula(pointwise.weighted_sum),
}


def work_type(problem: Problem) -> str:
    """Return the type to compute in. Integers need f64 for s32 values and long sums."""
    source = next(iter(problem.arguments.values())).desc.dtype
    return "f64" if dtypes.is_integer(source) or source == "f64" else "f32"


def widened(inputs: Mapping[str, np.ndarray], dtype: str) -> Arrays:
    work = numpy_type(dtype)
    return {
        name: array if name == "workspace" else np.asarray(array).astype(work, copy=False)
        for name, array in inputs.items()
    }


def evaluate(
    problem: Problem,
    inputs: Mapping[str, np.ndarray],
    formula: Compute | None = None,
    *,
    precise: bool = False,
) -> Arrays:
    """Return the outputs with all attributes applied, not yet rounded to their types."""
    arrays = widened(inputs, "f64" if precise else work_type(problem))
    with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
        formula = formula or FORMULAS[problem.kind].compute
        outputs = formula(problem, attributes.dequantize(problem, arrays))
        if "dst" in outputs:
            outputs["dst"] = attributes.finish(problem, outputs["dst"], arrays)
    return outputs
