"""Activation functions and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from dnntool.model import Problem

Arrays = dict[str, np.ndarray]
Function = Callable[[np.ndarray, float, float], np.ndarray]  # of x, alpha and beta

USE_DST = "_use_dst_for_bwd"
_GELU_FACTOR, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_ERFC_LIMIT = 26.0  # beyond it erfc underflows even in f64


class Activation(NamedTuple):
    value: Function
    slope: Function | None
    slope_from_dst: Function | None = None


@cache
def _erfc_series() -> list[float]:
    """Fit a short series for P in erfc(z) = t exp(P(2t - 1) - z²), where t = 2 / (2 + z)."""
    t = np.linspace(2 / (2 + _ERFC_LIMIT), 1, 200)
    exact = [math.log(math.erfc(z)) + z * z for z in 2 / t - 2] - np.log(t)
    return [float(coefficient) for coefficient in np.polyfit(2 * t - 1, exact, 12)]


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    """Compute the standard normal distribution function by a series, as numpy has no erf."""
    z = np.minimum(np.abs(x) * math.sqrt(0.5), _ERFC_LIMIT)
    t = 2 / (2 + z)
    centred, series = 2 * t - 1, np.zeros_like(t)
    for coefficient in _erfc_series():
        series *= centred
        series += coefficient
    tail = 0.5 * t * np.exp(series - z * z)
    return np.where(x < 0, tail, 1 - tail)


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _relu(x: np.ndarray, alpha: float, _: float) -> np.ndarray:
    return np.maximum(x, 0) + alpha * np.minimum(x, 0) if alpha else np.maximum(x, 0)


def _relu_slope(x: np.ndarray, alpha: float, _: float) -> np.ndarray:
    return np.where(x > 0, 1, x.dtype.type(alpha))


def _gelu_tanh_gate(x: np.ndarray) -> np.ndarray:
    return _logistic(2 * _GELU_FACTOR * x * (1 + _GELU_CUBIC * x * x))  # (1 + tanh) / 2


def _gelu_tanh_slope(x: np.ndarray, *_: float) -> np.ndarray:
    gate = _gelu_tanh_gate(x)
    return gate * (1 + x * (1 - gate) * 2 * _GELU_FACTOR * (1 + 3 * _GELU_CUBIC * x * x))


def _mish_slope(x: np.ndarray, *_: float) -> np.ndarray:
    gate = np.tanh(_softplus(x))
    return gate + x * _logistic(x) * (1 - gate * gate)


def _swish_slope(x: np.ndarray, alpha: float, _: float) -> np.ndarray:
    gate = _logistic(alpha * x)
    return gate * (1 + alpha * x * (1 - gate))


def _hardswish_slope(x: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    ramp = alpha * x + beta
    return np.where(ramp <= 0, 0, np.where(ramp >= 1, 1, ramp + alpha * x))


def _between(x: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((low < x) & (x < high)).astype(x.dtype)


def _clip(x: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.minimum(np.fmax(x, low), high)  # as in oneDNN, NaN becomes the lower bound


_BY_NAME = {
    "abs": Activation(lambda x, a, b: np.abs(x), lambda x, a, b: np.sign(x)),
    "clip": Activation(_clip, lambda x, a, b: (a < x) & (x <= b)),
    "clip_v2": Activation(_clip, _between, _between),
    "elu": Activation(
        lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
        lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
        lambda y, a, b: np.where(y > 0, 1, y + a),
    ),
    "exp": Activation(lambda x, a, b: np.exp(x), lambda x, a, b: np.exp(x), lambda y, a, b: y),
    "gelu_erf": Activation(
        lambda x, a, b: x * _normal_cdf(x),
        lambda x, a, b: _normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
    ),
    "gelu_tanh": Activation(lambda x, a, b: x * _gelu_tanh_gate(x), _gelu_tanh_slope),
    "hardsigmoid": Activation(
        lambda x, a, b: np.clip(a * x + b, 0, 1), lambda x, a, b: a * _between(a * x + b, 0, 1)
    ),
    "hardswish": Activation(lambda x, a, b: x * np.clip(a * x + b, 0, 1), _hardswish_slope),
    "linear": Activation(lambda x, a, b: a * x + b, lambda x, a, b: np.full_like(x, a)),
    "log": Activation(lambda x, a, b: np.log(x), lambda x, a, b: 1 / x),
    "logistic": Activation(
        lambda x, a, b: _logistic(x),
        lambda x, a, b: _logistic(x) * _logistic(-x),
        lambda y, a, b: y * (1 - y),
    ),
    "mish": Activation(lambda x, a, b: x * np.tanh(_softplus(x)), _mish_slope),
    "pow": Activation(
        lambda x, a, b: a * x**b, lambda x, a, b: a * b * x ** (b - 1) if b else np.zeros_like(x)
    ),
    "relu": Activation(_relu, _relu_slope, _relu_slope),
    "round": Activation(lambda x, a, b: np.rint(x), None),
    "soft_relu": Activation(lambda x, a, b: _softplus(a * x) / a, lambda x, a, b: _logistic(a * x)),
    "sqrt": Activation(
        lambda x, a, b: np.sqrt(x), lambda x, a, b: 0.5 / np.sqrt(x), lambda y, a, b: 0.5 / y
    ),
    "square": Activation(lambda x, a, b: x * x, lambda x, a, b: 2 * x),
    "swish": Activation(lambda x, a, b: x * _logistic(a * x), _swish_slope),
    "tanh": Activation(
        lambda x, a, b: np.tanh(x), lambda x, a, b: np.cosh(x) ** -2, lambda y, a, b: 1 - y * y
    ),
}
ACTIVATIONS = {f"eltwise_{name}": entry for name, entry in _BY_NAME.items()} | {
    f"eltwise_{name}{USE_DST}": Activation(entry.value, entry.slope_from_dst)
    for name, entry in _BY_NAME.items()
    if entry.slope_from_dst
}


def as_f32(parameter: float) -> float:
    """Return a parameter as a kernel gets it, which decides the side of a clip's bound."""
    return float(np.float32(parameter))


def activate(alg: str, x: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    return ACTIVATIONS[alg].value(x, as_f32(alpha), as_f32(beta))


def eltwise(problem: Problem, arrays: Arrays) -> Arrays:
    alpha, beta = problem.number("alpha", 0.0), problem.number("beta", 0.0)
    if problem.is_forward:
        return {"dst": activate(problem.alg, arrays["src"], alpha, beta)}
    slope = ACTIVATIONS[problem.alg].slope
    assert slope, "dispatch refuses the gradient of a step function"
    at = arrays["dst" if problem.alg.endswith(USE_DST) else "src"]
    return {"diff_src": arrays["diff_dst"] * slope(at, as_f32(alpha), as_f32(beta))}
