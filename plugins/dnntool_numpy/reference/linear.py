"""Inner product and matrix multiplication."""

from __future__ import annotations

import numpy as np

from dnntool.model import Problem
from dnntool_numpy.reference.eltwise import Arrays
from dnntool_numpy.reference.pointwise import total


def with_bias(result: np.ndarray, arrays: Arrays) -> np.ndarray:
    """Add the bias, if there is one, along the channels. `result` is changed in place."""
    if "bias" in arrays:
        result += arrays["bias"].reshape(-1, *[1] * (result.ndim - 2))
    return result


def bias_gradient(problem: Problem, gradient: np.ndarray) -> Arrays:
    if "diff_bias" not in problem.arguments:
        return {}
    return {"diff_bias": total(gradient, (0, *range(2, gradient.ndim))).ravel()}


def inner_product(problem: Problem, arrays: Arrays) -> Arrays:
    if problem.is_forward:
        features = list(range(1, arrays["src"].ndim))
        product = np.tensordot(arrays["src"], arrays["weights"], (features, features))
        return {"dst": with_bias(product, arrays)}
    gradient = arrays["diff_dst"]
    if problem.prop == "backward_data":
        return {"diff_src": np.tensordot(gradient, arrays["weights"], 1)}
    weights = np.tensordot(gradient.T, arrays["src"], 1)
    return {"diff_weights": weights, **bias_gradient(problem, gradient)}


def matmul(problem: Problem, arrays: Arrays) -> Arrays:
    product = arrays["src"] @ arrays["weights"]
    if "bias" in arrays:
        product += arrays["bias"]
    return {"dst": product}
