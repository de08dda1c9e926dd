"""What each primitive computes: pure functions of a Problem and arrays in logical order."""

from __future__ import annotations

from collections.abc import Callable, Mapping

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
)
from dnntool_numpy.reference.eltwise import Arrays

__all__ = ["FORMULAS", "Arrays", "evaluate", "work_type"]

Formula = Callable[[Problem, Arrays], Arrays]

FORMULAS: dict[str, Formula] = {
    "batch_normalization": normalization.normalization,
    "binary": pointwise.binary,
    "concat": movement.concat,
    "convolution": convolution.convolution,
    "deconvolution": convolution.convolution,
    "eltwise": eltwise.eltwise,
    "group_normalization": normalization.normalization,
    "inner_product": linear.inner_product,
    "layer_normalization": normalization.normalization,
    "lrn": normalization.lrn,
    "matmul": linear.matmul,
    "pooling": pooling.pooling,
    "prelu": pointwise.prelu,
    "reduction": reduction.reduction,
    "reorder": movement.reorder,
    "resampling": pooling.resampling,
    "shuffle": movement.shuffle,
    "softmax": reduction.softmax,
    "sum": pointwise.weighted_sum,
}


def work_type(problem: Problem) -> str:
    """f32, which however holds neither every s32 value nor a long sum of 8-bit products."""
    source = next(iter(problem.arguments.values())).desc.dtype
    return "f64" if dtypes.is_integer(source) or source == "f64" else "f32"


def evaluate(
    problem: Problem, inputs: Mapping[str, np.ndarray], formula: Formula | None = None
) -> Arrays:
    """The outputs with all attributes applied, not yet rounded to their types."""
    work = numpy_type(work_type(problem))
    arrays = {
        name: array if name == "workspace" else np.asarray(array).astype(work, copy=False)
        for name, array in inputs.items()
    }
    with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
        formula = formula or FORMULAS[problem.kind]
        outputs = formula(problem, attributes.dequantize(problem, arrays))
        if "dst" in outputs:
            outputs["dst"] = attributes.finish(problem, outputs["dst"], arrays)
    return outputs
