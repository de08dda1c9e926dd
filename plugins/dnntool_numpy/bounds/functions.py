"""Error bounds of activations and binary operations."""

from __future__ import annotations

import numpy as np

from dnntool.model import Problem, kinds
from dnntool.runtime.reference import F32_ROUNDING, Arithmetic
from dnntool_numpy.reference import Arrays
from dnntool_numpy.reference.eltwise import ACTIVATIONS, USE_DST, activate, as_f32

COMPARISONS = tuple(f"binary_{name}" for name in ("eq", "ne", "ge", "gt", "le", "lt"))

_FEW = 4 * F32_ROUNDING
_PIECEWISE = ("abs", "clip", "clip_v2", "relu", "round", "sqrt", "square")
_RAMPS = ("linear", "hardsigmoid", "hardswish")
_GATED = ("gelu_erf", "gelu_tanh", "mish", "swish")  # x times a gate between 0 and 1
# The absolute error of a gate, a logarithm or exp(x) - 1, whose parts are of size 1.
_ABSOLUTE, _ABSOLUTE_IN_SLOPE = 2e-6, 2e-5
_GATE_CLOSED = 16.0
_F32_MAX = float(np.finfo(np.float32).max)


def _short(alg: str) -> str:
    return alg.removeprefix("eltwise_").removesuffix(USE_DST)


def of_activation(alg: str, x: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    """Return the error of an activation whose input is exact."""
    name, size = _short(alg), np.abs(activate(alg, x, alpha, beta))
    if name in _PIECEWISE:
        return _FEW * size
    if name in _RAMPS:
        ramp = np.abs(alpha * x) + abs(beta)
        if name != "linear":
            ramp = np.minimum(ramp, 1 + 2 * abs(beta))
        return _FEW * ramp * (np.abs(x) if name == "hardswish" else 1)
    error = kinds.of("eltwise").relative_error * size
    if name in _GATED:
        width = _GATE_CLOSED / (abs(alpha) or 1) if name == "swish" else _GATE_CLOSED
        return error + _ABSOLUTE * np.minimum(np.abs(x), width)
    if name == "soft_relu":  # far below zero, oneDNN takes it as the difference of two parts
        return error + _ABSOLUTE / (abs(alpha) or 1) + _FEW * np.abs(x)
    scales = {"exp": 0, "pow": 0, "elu": abs(alpha)}
    if name == "tanh":  # near zero it is x, and must be as exact
        return error + _ABSOLUTE * np.minimum(np.abs(x) * 64, 1)
    return error + _ABSOLUTE * scales.get(name, 1)


def eltwise(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    alg, name = problem.alg, _short(problem.alg)
    alpha, beta = (as_f32(problem.number(key, 0.0)) for key in ("alpha", "beta"))
    if problem.is_forward:
        return {"dst": of_activation(alg, arrays["src"], alpha, beta)}
    gradient, slope = np.abs(arrays["diff_dst"]), ACTIVATIONS[alg].slope
    assert slope
    steepness = np.abs(slope(arrays["dst" if alg.endswith(USE_DST) else "src"], alpha, beta))
    is_relative = name in (*_PIECEWISE, "exp", "linear", "log", "pow")
    error = gradient * (2.0**-124 if is_relative else _ABSOLUTE_IN_SLOPE * max(abs(alpha), 1))
    return {"diff_src": np.where(steepness < _F32_MAX / 2, error, np.inf)}


def binary(problem: Problem, arrays: Arrays, values: Arrays, arithmetic: Arithmetic) -> Arrays:
    if not problem.attrs.scales:  # one operation on exact operands
        return {}
    left, right = arrays["src0"], arrays["src1"]
    error = _FEW * (np.abs(left) + np.abs(right))
    if problem.alg in COMPARISONS:
        return {"dst": (np.abs(left - right) < error).astype(np.float64)}
    return {"dst": error} if problem.alg in ("binary_add", "binary_sub") else {}
