"""Eltwise and binary algorithms as OpenCL C, in terms of `x` and `y`, alpha `a` and beta `b`."""

from typing import NamedTuple

USE_DST = "_use_dst_for_bwd"


class Formula(NamedTuple):
    value: str
    slope: str = ""
    slope_from_dst: str = ""  # in this formula, x is the destination


_CLIP = "fmin(fmax(x, a), b)"
_RAMP = "(a * x + b)"
_GATE = f"({_RAMP} <= 0 ? 0 : {_RAMP} >= 1 ? 1 : {_RAMP})"
_MISH = "tanh(softplus(x))"

_ACTIVATIONS = {
    "abs": Formula("fabs(x)", "sign(x)"),
    "clip": Formula(_CLIP, "a < x && x <= b"),
    "clip_v2": Formula(_CLIP, "a < x && x < b", "a < x && x < b"),
    "elu": Formula("x > 0 ? x : a * expm1(x)", "x > 0 ? 1 : a * exp(x)", "x > 0 ? 1 : x + a"),
    "exp": Formula("exp(x)", "exp(x)", "x"),
    "gelu_erf": Formula(
        "x * normal_cdf(x)", "normal_cdf(x) + 0.39894228f * x * exp(-0.5f * x * x)"
    ),
    "gelu_tanh": Formula(
        "x * gelu_gate(x)",
        "gelu_gate(x) * (1 + x * gelu_gate(-x) * (1.59576912f + 0.21406445f * x * x))",
    ),
    "hardsigmoid": Formula(_GATE, f"0 < {_RAMP} && {_RAMP} < 1 ? a : 0"),
    "hardswish": Formula(f"x * {_GATE}", f"{_RAMP} <= 0 ? 0 : {_RAMP} >= 1 ? 1 : {_RAMP} + a * x"),
    "linear": Formula(_RAMP, "a"),
    "log": Formula("log(x)", "1 / x"),
    "logistic": Formula("logistic(x)", "logistic(x) * logistic(-x)", "x * (1 - x)"),
    "mish": Formula(f"x * {_MISH}", f"{_MISH} + x * logistic(x) * (1 - {_MISH} * {_MISH})"),
    "pow": Formula("a * pow(x, b)", "b == 0 ? 0 : a * b * pow(x, b - 1)"),
    "relu": Formula("x <= 0 ? (a == 0 ? 0 : a * x) : x", "x > 0 ? 1 : a", "x > 0 ? 1 : a"),
    "round": Formula("rint(x)"),
    "soft_relu": Formula("softplus(a * x) / a", "logistic(a * x)"),
    "sqrt": Formula("sqrt(x)", "0.5f / sqrt(x)", "0.5f / x"),
    "square": Formula("x * x", "2 * x"),
    "swish": Formula("x * logistic(a * x)", "logistic(a * x) * (1 + a * x * logistic(-a * x))"),
    "tanh": Formula("tanh(x)", "1 / (cosh(x) * cosh(x))", "1 - x * x"),
}
ELTWISE = {f"eltwise_{name}": formula for name, formula in _ACTIVATIONS.items()} | {
    f"eltwise_{name}{USE_DST}": Formula(formula.value, formula.slope_from_dst)
    for name, formula in _ACTIVATIONS.items()
    if formula.slope_from_dst
}

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/",
    "eq": "==", "ne": "!=", "ge": ">=", "gt": ">", "le": "<=", "lt": "<",
}  # fmt: skip
BINARY = {f"binary_{name}": f"x {sign} y" for name, sign in _OPERATORS.items()} | {
    "binary_max": "isnan(x) || x > y ? x : y",
    "binary_min": "isnan(x) || x < y ? x : y",
}
