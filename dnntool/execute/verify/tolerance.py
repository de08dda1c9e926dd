"""How far a correct kernel may be from the reference, by kind and data type."""

from __future__ import annotations

from dataclasses import dataclass

from dnntool.model import Problem, dtypes, kinds, post_ops

_EPSILON = {"bf16": 2.0**-8, "f16": 2.0**-11, "tf32": 2.0**-11, "any": 2.0**-8}
_WINOGRAD = 1e-3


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
    """Return the tolerance for one output of a problem."""
    kind, dtype, attrs = kinds.of(problem.kind), problem[argument].dtype, problem.attrs
    steps = 0.5 if dtypes.is_integer(dtype) else kind.float_roundings
    if kind.only_moves_data and not (attrs.scales or attrs.zero_points or attrs.post_ops):
        return Tolerance(dtype, steps=0.5)
    relative = max(kind.relative_error, _EPSILON.get(attrs.fpmath, 0.0) * 2)
    if is_winograd(impl) or is_winograd(problem.alg):
        relative = max(relative, _WINOGRAD)
    if attrs.option("acc-mode") not in (None, "strict", "f32", "s32"):
        relative = max(relative, _EPSILON.get(dtype, _EPSILON["f16"]) * 4)
    if kind.rounds_partial_gradients and not problem.is_forward:
        relative = max(relative, _EPSILON.get(dtype, 0.0) * 4)
    relative = max(relative, _EPSILON.get(kind.state_type(problem), 0.0) * 8)
    has_eltwise = any(isinstance(op, post_ops.Eltwise) for op in attrs.post_ops)
    absolute = 0.0
    if has_eltwise or problem.kind == "eltwise":
        relative, absolute = max(relative, kinds.of("eltwise").relative_error), 2e-5
    cancels = kind.sums_cancel or attrs.post_ops or not problem.is_forward
    if "log" in problem.alg and problem.kind != "eltwise":
        absolute = max(absolute, relative)
    return Tolerance(dtype, relative, relative if cancels else 0.0, max(absolute, 1e-30), steps)


def tolerance_for_chain(dtype: str, *through: str) -> Tolerance:
    """Return the tolerance after several operations with intermediate types `through`."""
    rounding = max(_EPSILON.get(each, 0.0) for each in (dtype, *through))
    relative = max(kinds.Kind.relative_error, 4 * rounding)
    return Tolerance(dtype, relative, relative, 2e-5)
