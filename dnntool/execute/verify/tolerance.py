"""How far a correct kernel may be from the reference, by kind and data type."""

from __future__ import annotations

from dataclasses import dataclass

from dnntool.model import Problem, dtypes, post_ops

_EPSILON = {"bf16": 2.0**-8, "f16": 2.0**-11, "tf32": 2.0**-11, "any": 2.0**-8}
_MOVES_DATA = ("reorder", "concat", "shuffle")
# The relative error of f32 arithmetic: sums in any order, polynomials for exp and erf.
_BY_KIND = {
    **dict.fromkeys(["binary", "prelu", "sum", "pooling"], 2e-6),
    **dict.fromkeys(["convolution", "deconvolution", "inner_product", "matmul"], 1e-5),
    **dict.fromkeys(["softmax", "logsoftmax", "lrn", "reduction", "resampling"], 1e-5),
    "eltwise": 4e-5,
}
_OTHER_KINDS = 5e-5  # normalizations subtract nearly equal sums
_WINOGRAD = 1e-3
# Each output point is one product or quotient, so a small one is as exact as a large one.
_NO_CANCELLATION = ("binary", "softmax", "lrn", "prelu", "eltwise")


@dataclass(frozen=True)
class Tolerance:
    """A point may be off by the sum of the four allowances."""

    dtype: str = "f32"  # that the result is stored in
    relative: float = 0.0  # of the expected value
    of_typical: float = 0.0  # of the tensor's root mean square: sums cancel, their errors do not
    absolute: float = 0.0
    steps: float = 1.0  # between neighbouring values of `dtype`


def is_winograd(name: str) -> bool:
    return "wino" in name.lower()


def tolerance_for(problem: Problem, argument: str = "dst", impl: str = "") -> Tolerance:
    """For one output of a problem."""
    dtype, attrs = problem[argument].dtype, problem.attrs
    steps = 0.5 if dtypes.is_integer(dtype) else 1.0
    if problem.kind in _MOVES_DATA and not (attrs.scales or attrs.zero_points or attrs.post_ops):
        return Tolerance(dtype, steps=0.5)
    if problem.kind == "softmax" and not dtypes.is_integer(dtype):
        steps = 2.0  # the exponentials may wait in the destination for their sum
    relative = max(_BY_KIND.get(problem.kind, _OTHER_KINDS), _EPSILON.get(attrs.fpmath, 0.0) * 2)
    if is_winograd(impl) or is_winograd(problem.alg):
        relative = max(relative, _WINOGRAD)
    if attrs.option("acc-mode") not in (None, "strict", "f32", "s32"):
        relative = max(relative, _EPSILON.get(dtype, _EPSILON["f16"]) * 4)
    if problem.kind in ("pooling", "lrn") and not problem.is_forward:
        # Partial sums, and lrn's workspace, are kept in the destination's type.
        relative = max(relative, _EPSILON.get(dtype, 0.0) * 4)
    has_eltwise = any(isinstance(op, post_ops.Eltwise) for op in attrs.post_ops)
    absolute = 0.0
    if has_eltwise or problem.kind == "eltwise":
        relative, absolute = max(relative, _BY_KIND["eltwise"]), 2e-5
    cancels = problem.kind not in _NO_CANCELLATION or attrs.post_ops or not problem.is_forward
    if "log" in problem.alg and problem.kind != "eltwise":
        absolute = max(absolute, relative)
    return Tolerance(dtype, relative, relative if cancels else 0.0, max(absolute, 1e-30), steps)


def tolerance_for_chain(dtype: str, *through: str) -> Tolerance:
    """For the end of several operations whose intermediate results have the types `through`."""
    relative = max([_OTHER_KINDS, *(4 * _EPSILON.get(each, 0.0) for each in (dtype, *through))])
    return Tolerance(dtype, relative, relative, 2e-5)
