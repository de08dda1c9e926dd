"""Compare a result with its reference, allowing for what rounding can explain and no more."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnntool.execute.verify.tolerance import Tolerance
from dnntool.model import dtypes

NORM_LIMIT = 1e-4
POINTS_PER_OUTLIER = 1024
_WORST_POINTS = 8
_CHUNK = 1 << 14  # keeps the temporaries in cache
_EXPONENT = np.uint64(0x7FF << 52)

# Bits after the point, smallest normal value, largest value.
_FLOATS = {
    "f64": (52, 2.0**-1022, float(np.finfo(np.float64).max)),
    "f32": (23, 2.0**-126, float(np.finfo(np.float32).max)),
    "tf32": (10, 2.0**-126, float(np.finfo(np.float32).max)),
    "bf16": (7, 2.0**-126, 255 * 2.0**120),
    "f16": (10, 2.0**-14, 65504.0),
    "f8_e5m2": (2, 2.0**-14, 57344.0),
    "f8_e4m3": (3, 2.0**-6, 448.0),
    "e8m0": (0, 2.0**-127, 2.0**127),
    "f4_e2m1": (1, 1.0, 6.0),
    "f4_e3m0": (0, 0.25, 16.0),
}


@dataclass(frozen=True)
class Point:
    index: tuple[int, ...]
    got: float
    expected: float

    def __str__(self) -> str:
        return f"{list(self.index)}: got {self.got:.9g}, expected {self.expected:.9g}"


@dataclass(frozen=True)
class Comparison:
    """How a result differs from its reference. It is truthy if the result is accepted."""

    total: int
    failing: int = 0  # points out of tolerance
    worst: tuple[Point, ...] = ()
    norm_error: float | None = None  # set if so few points failed that the norm decided

    @property
    def passed(self) -> bool:
        return not self.failing or self.passed_by_norm

    @property
    def passed_by_norm(self) -> bool:
        return self.norm_error is not None and self.norm_error <= NORM_LIMIT

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        if not self.failing:
            return f"all {self.total:,} points agree"
        text = f"{self.failing:,} of {self.total:,} points differ"
        if self.norm_error is not None:
            verdict = "within" if self.passed else "over"
            text += f"; the norm check gives {self.norm_error:.2g}, {verdict} {NORM_LIMIT:g}"
        return text if self.passed else f"{text}; worst at {self.worst[0]}"


def compare(
    got: ArrayLike,
    expected: ArrayLike,
    tolerance: Tolerance,
    *,
    slack: ArrayLike = 0.0,
    stop_early: bool = False,
) -> Comparison:
    """Compare two arrays of one shape. `slack` is an extra absolute allowance per point.

    With `stop_early`, the result tells only whether any point fails.
    """
    result, reference = np.asarray(got), np.asarray(expected)
    if result.shape != reference.shape:
        raise ValueError(f"cannot compare shape {result.shape} with {reference.shape}")
    failing, squares = 0, 0.0
    ranked: list[tuple[float, int]] = []
    with np.errstate(all="ignore"):
        for where, error, is_bad in _differences(result, reference, tolerance, slack):
            bad = np.flatnonzero(is_bad)
            failing += bad.size
            if failing and stop_early:
                return Comparison(result.size, failing)
            squares += float(np.dot(error, error))
            if not bad.size:
                continue
            top = bad[np.argsort(-error[bad], kind="stable")[:_WORST_POINTS]]
            ranked += zip(-error[top], where[top], strict=True)
    indices = [np.unravel_index(at, result.shape) for _, at in sorted(ranked)[:_WORST_POINTS]]
    worst = tuple(Point(tuple(map(int, i)), float(result[i]), float(reference[i])) for i in indices)
    if not 0 < failing * POINTS_PER_OUTLIER <= result.size:
        return Comparison(result.size, failing, worst)
    norm = _norm(reference.reshape(-1))
    return Comparison(result.size, failing, worst, math.sqrt(squares) / norm if norm else math.inf)


def failing_points(got: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance) -> NDArray[Any]:
    """Return a mask of the points that are out of tolerance."""
    mask = np.zeros(got.size, bool)
    with np.errstate(all="ignore"):
        for where, _, is_bad in _differences(got, expected, tolerance, 0.0):
            mask[where] = is_bad
    return mask.reshape(got.shape)


def typical_size(values: NDArray[Any]) -> float:
    """Return the root mean square, with zeros in place of the values that are not finite."""
    return _norm(values.reshape(-1)) / math.sqrt(max(values.size, 1))


def limits(dtype: str) -> tuple[float, float]:
    """Return the lowest and the highest finite value of a type."""
    if dtype in _FLOATS:
        return -_FLOATS[dtype][2], _FLOATS[dtype][2]
    width, signed = dtypes.bits(dtype), dtype.startswith("s")
    return -(2.0 ** (width - 1)) * signed, 2.0 ** (width - signed) - 1


def steps_at(values: NDArray[Any], dtype: str) -> NDArray[np.float64]:
    """Return the distance between the neighbouring values of a type, around each of `values`."""
    if dtype not in _FLOATS:  # integers pass through f32, which has 24 bits
        return np.maximum(1.0, np.minimum(np.abs(values), limits(dtype)[1]) * 2.0**-22)
    bits, tiny, high = _FLOATS[dtype]
    size = np.fmin(np.fmax(np.abs(values), tiny), high, dtype=np.float64)
    return (size.view(np.uint64) & _EXPONENT).view(np.float64) * 2.0**-bits


def _differences(
    result: NDArray[Any], reference: NDArray[Any], tolerance: Tolerance, slack: ArrayLike
) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """Yield the flat indices of unequal points, their errors, and which errors are too large."""
    if tolerance.relative and (reference.dtype.itemsize < 4 or reference.dtype.kind in "iu"):
        # Two results that were each rounded can land on either side of a tie.
        tolerance = replace(tolerance, steps=max(tolerance.steps, 1.0))
    flat, wanted = result.reshape(-1), reference.reshape(-1)
    floor = tolerance.absolute + np.asarray(slack)
    if tolerance.of_typical:
        floor = floor + tolerance.of_typical * typical_size(wanted)
    floors = np.broadcast_to(floor, result.shape).reshape(-1) if floor.ndim else None
    for start in range(0, flat.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        if not (where := np.flatnonzero(flat[chunk] != wanted[chunk]) + start).size:
            continue
        expected = wanted[where].astype(np.float64, copy=False)
        allowed = floor if floors is None else floors[where]
        allowed = allowed + tolerance.relative * _magnitude(expected)
        error = _unexplained(flat[where].astype(np.float64), expected, allowed, tolerance)
        error[allowed == np.inf] = 0  # so that they do not count in the norm either
        yield where, error, error > allowed


def _magnitude(values: NDArray[Any]) -> NDArray[np.float64]:
    magnitude = np.abs(values.astype(np.float64))
    magnitude[~np.isfinite(magnitude)] = 0
    return magnitude


def _norm(flat: NDArray[Any]) -> float:
    """Return the Euclidean norm of the finite values."""
    chunks = (_magnitude(flat[at : at + _CHUNK]) for at in range(0, flat.size, _CHUNK))
    return math.sqrt(sum(float(np.square(chunk).sum()) for chunk in chunks))


def _unexplained(
    got: NDArray[Any], expected: NDArray[Any], allowed: NDArray[Any], tolerance: Tolerance
) -> NDArray[np.float64]:
    """Return the error that storing in the destination's type does not account for."""
    dtype, (low, high) = tolerance.dtype, limits(tolerance.dtype)
    step, nearest = steps_at(expected, dtype), np.minimum(np.maximum(expected, low), high)
    error = np.maximum(np.abs(got - nearest) - tolerance.steps * step, 0)
    if not tolerance.may_saturate:
        error[np.abs(expected) > high + step] = np.inf
    if np.isfinite(error).all():
        return error
    if dtype in _FLOATS:
        # Past the largest value, a kernel may saturate or overflow.
        is_nan = np.isnan(got)
        above, below = expected + allowed >= high, expected - allowed <= low
        if dtype == "f8_e4m3":  # has no infinity
            excused = (above | below) & is_nan
        else:
            excused = (above & (got == np.inf)) | (below & (got == -np.inf))
        excused |= np.isnan(expected) & (is_nan | dtype.startswith("f4"))  # f4 has no NaN
    else:
        excused = np.isnan(expected)  # what NaN converts to is not specified
    error[np.isnan(error)] = np.inf
    error[excused] = 0
    return error
