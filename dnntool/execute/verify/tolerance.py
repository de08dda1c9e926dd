"""How far a correct kernel may be from the reference, by kind and data type."""

from __future__ import annotations

from dataclasses import dataclass

from dnntool.model import Problem, dtypes, kinds, post_ops
from dnntool.runtime.reference import Arithmetic

_EPSILON = {"bf16": 2.0**-8, "f16": 2.0**-11, "tf32": 2.0**-11, "any": 2.0**-8}
_WINOGRAD = 1e-3
_FEW_ROUNDINGS = 2.0**-21
_FLUSHED = 2.0**-126  # hardware for bf16 flushes what is smaller
_NEGLIGIBLE = 2.0**-99  # a computed result may pass through subnormals
_VIA_BF16 = 2.0**-5  # half a step of bf16, in steps of the finest 8-bit type


@dataclass(frozen=True)
class Tolerance:
    """A point may be off by the sum of the four allowances."""

    dtype: str = "f32"  # that the result is stored in
    relative: float = 0.0  # of the expected value
    of_typical: float = 0.0  # of the tensor's root mean square: sums cancel, their errors do not
    absolute: float = 0.0
    steps: float = 1.0  # between neighbouring values of `dtype`
    may_saturate: bool = True  # a floating-point result may stop at the largest finite value


def is_winograd(name: str) -> bool:
    return "wino" in name.lower()


def arithmetic_for(problem: Problem) -> Arithmetic:
    """Return how exactly a problem must be computed, given the shortcuts that it permits."""
    kind, attrs = kinds.of(problem.kind), problem.attrs
    reduced = _EPSILON.get(attrs.fpmath, 0.0) * 2
    if attrs.option("acc-mode") not in (None, "strict", "f32", "s32"):
        written = (arg.desc.dtype for arg in problem.arguments.values() if arg.is_written)
        reduced = max(reduced, _EPSILON.get(next(written), _EPSILON["f16"]) * 4)
    is_plain = not (attrs.scales or attrs.zero_points or attrs.post_ops)
    if kind.only_moves_data:
        return Arithmetic(0.0 if is_plain else _FEW_ROUNDINGS)
    if kind.multiplies_weights and not (reduced or kind.state_type(problem)):  # only a sum errs
        return Arithmetic(_FEW_ROUNDINGS)
    of_steps = _EPSILON.get(kind.state_type(problem), 0.0) * 8
    return Arithmetic(max(kind.relative_error, reduced, of_steps), reduced)


def stored_tolerance(problem: Problem, argument: str) -> Tolerance:
    """Return the part of an output's tolerance that does not depend on the inputs."""
    dtype, relative = problem[argument].dtype, arithmetic_for(problem).relative
    if dtypes.is_integer(dtype):
        return Tolerance(dtype, relative, steps=0.5)
    if dtypes.bits(dtype) <= 8:  # oneDNN may round twice on the way, and saturates MX types
        return Tolerance(dtype, relative, steps=1.0 if relative else 0.5 + _VIA_BF16)
    if not relative:
        return Tolerance(dtype, absolute=_FLUSHED, steps=0.5, may_saturate=False)
    return Tolerance(dtype, relative, 0.0, _NEGLIGIBLE, kinds.of(problem.kind).float_roundings)


def tolerance_for(problem: Problem, argument: str = "dst", impl: str = "") -> Tolerance:
    """Return a tolerance for one output that holds for any inputs of moderate size."""
    kind, dtype, attrs = kinds.of(problem.kind), problem[argument].dtype, problem.attrs
    steps = 0.5 if dtypes.is_integer(dtype) else kind.float_roundings
    if kind.only_moves_data and not (attrs.scales or attrs.zero_points or attrs.post_ops):
        return Tolerance(dtype, steps=0.5)
    relative = max(kind.relative_error, arithmetic_for(problem).relative)
    if is_winograd(impl) or is_winograd(problem.alg):
        relative = max(relative, _WINOGRAD)
    if kind.rounds_partial_gradients and not problem.is_forward:
        relative = max(relative, _EPSILON.get(dtype, 0.0) * 4)
    has_eltwise = any(isinstance(op, post_ops.Eltwise) for op in attrs.post_ops)
    absolute = 0.0
    if has_eltwise or problem.kind == "eltwise":
        relative, absolute = max(relative, kinds.of("eltwise").relative_error), 2e-5
    cancels = kind.sums_cancel or attrs.post_ops or not problem.is_forward
    if "log" in problem.alg and problem.kind != "eltwise":
        absolute = max(absolute, relative)
    return Tolerance(
        dtype, relative, relative if cancels else 0.0, max(absolute, _NEGLIGIBLE), steps
    )


def tolerance_for_chain(dtype: str, *through: str) -> Tolerance:
    """Return the tolerance after several operations with intermediate types `through`."""
    rounding = max(_EPSILON.get(each, 0.0) for each in (dtype, *through))
    relative = max(kinds.Kind.relative_error, 4 * rounding)
    return Tolerance(dtype, relative, relative, 2e-5)
