"""Reduction and softmax: each output depends on whole lines of the source."""

from __future__ import annotations

import numpy as np

from dnntool.model import Problem
from dnntool_numpy.reference.eltwise import Arrays
from dnntool_numpy.reference.pointwise import collapsed_axes, total

_PLAIN = {
    "reduction_max": np.max,
    "reduction_min": np.min,
    "reduction_sum": np.sum,
    "reduction_mul": np.prod,
    "reduction_mean": np.mean,
}
_NORMS = [f"reduction_norm_lp{power}_{how}" for power in ("", "_power_p") for how in ("max", "sum")]
REDUCTIONS = (*_PLAIN, *_NORMS)
SOFTMAXES = ("softmax_accurate", "softmax_log", "softmax_accurate_inf_as_zero")


def reduction(problem: Problem, arrays: Arrays) -> Arrays:
    src, alg = arrays["src"].astype(np.float64, copy=False), problem.alg
    axes = collapsed_axes(src.shape, problem["dst"].dims)
    if alg in _PLAIN:
        result = _PLAIN[alg](src, axes, keepdims=True)  # type: ignore[operator]
    else:
        power, eps = problem.number("p", 2.0), problem.number("eps", 0.0)
        result = total(np.abs(src) ** power, axes)
        result = np.maximum(result, eps) if alg.endswith("max") else result + eps
        if "power_p" not in alg:
            result **= 1 / power
    return {"dst": result.astype(arrays["src"].dtype)}


def softmax(problem: Problem, arrays: Arrays) -> Arrays:
    axes, is_log = (int(problem.number("axis", 1)),), problem.alg == "softmax_log"
    if not problem.is_forward:
        dst, gradient = arrays["dst"], arrays["diff_dst"]
        if is_log:
            return {"diff_src": gradient - np.exp(dst) * total(gradient, axes)}
        return {"diff_src": dst * (gradient - total(gradient * dst, axes))}
    peak = arrays["src"].max(axes, keepdims=True)
    shifted = arrays["src"] - peak
    powers = np.exp(shifted)
    if is_log:
        return {"dst": shifted - np.log(total(powers, axes))}
    powers /= total(powers, axes)
    if problem.alg.endswith("inf_as_zero"):
        powers = np.where(peak == -np.inf, 0, powers)
    return {"dst": powers}
