"""Compare a result with its reference, allowing for what rounding can explain and no more."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnntool.checks.tolerance import Tolerance
from dnntool.model import dtypes

NORM_LIMIT = 1e-4
POINTS_PER_OUTLIER = 1024
_WORST_POINTS = 8
_CHUNK = 1 << 16  # keeps the temporaries in cache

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

    def to_json(self) -> dict[str, Any]:
        got, expected = (v if math.isfinite(v) else str(v) for v in (self.got, self.expected))
        return {"index": list(self.index), "got": got, "expected": expected}


@dataclass(frozen=True)
class Comparison:
    """True if the result is accepted."""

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

    def to_json(self) -> dict[str, Any]:
        norm = self.norm_error
        return {
            "total": self.total,
            "failing": self.failing,
            "worst": [point.to_json() for point in self.worst],
            "norm_error": norm if norm is None or math.isfinite(norm) else str(norm),
        }


def compare(
    got: ArrayLike, expected: ArrayLike, tolerance: Tolerance, *, slack: ArrayLike = 0.0
) -> Comparison:
    """Both are logical arrays of one shape. `slack` is an extra absolute allowance per point."""
    result, reference = np.asarray(got), np.asarray(expected)
    if result.shape != reference.shape:
        raise ValueError(f"cannot compare shape {result.shape} with {reference.shape}")
    if reference.dtype.itemsize < 4 or reference.dtype.kind in "iu":
        # Two results that were each rounded can land on either side of a tie.
        tolerance = replace(tolerance, steps=max(tolerance.steps, 1.0) * bool(tolerance.relative))
    flat, wanted = result.reshape(-1), reference.reshape(-1)
    chunks = [slice(at, at + _CHUNK) for at in range(0, flat.size, _CHUNK)]
    with np.errstate(all="ignore"):
        norm = math.sqrt(sum(_finite_squares(wanted[chunk]) for chunk in chunks))
        floor = tolerance.absolute + tolerance.of_typical * norm / math.sqrt(flat.size or 1)
        floors = np.broadcast_to(floor + np.asarray(slack), result.shape).reshape(-1)
        failing, squares, worst = 0, 0.0, []
        for chunk in chunks:
            where = np.flatnonzero(flat[chunk] != wanted[chunk]) + chunk.start
            error = _unexplained(flat[where], wanted[where], tolerance)
            allowed = floors[where] + tolerance.relative * _magnitude(wanted[where])
            bad = np.flatnonzero(error > allowed)
            failing += bad.size
            squares += float(np.square(error).sum())
            top = bad[np.argsort(-error[bad], kind="stable")[:_WORST_POINTS]]
            worst += zip(-error[top], where[top], strict=True)
    points = tuple(
        Point(
            tuple(map(int, np.unravel_index(at, result.shape))), float(flat[at]), float(wanted[at])
        )
        for _, at in sorted(worst)[:_WORST_POINTS]
    )
    if not 0 < failing * POINTS_PER_OUTLIER <= flat.size:
        return Comparison(flat.size, failing, points)
    return Comparison(flat.size, failing, points, math.sqrt(squares) / norm if norm else math.inf)


def _magnitude(values: NDArray[Any]) -> NDArray[np.float64]:
    magnitude = np.abs(values.astype(np.float64))
    magnitude[~np.isfinite(magnitude)] = 0
    return magnitude


def _finite_squares(values: NDArray[Any]) -> float:
    return float(np.square(_magnitude(values)).sum())


def _unexplained(
    result: NDArray[Any], reference: NDArray[Any], tolerance: Tolerance
) -> NDArray[np.float64]:
    """The error that storing in the destination's type does not account for."""
    got, expected = result.astype(np.float64), reference.astype(np.float64)
    if tolerance.dtype in _FLOATS:
        bits, tiny, high = _FLOATS[tolerance.dtype]
        low = -high
        step = np.exp2(np.floor(np.log2(np.clip(np.abs(expected), tiny, high))) - bits)
        # Past the largest value, a kernel may saturate or overflow.
        overflows = np.abs(expected) * (1 + tolerance.relative) > high
        infinite = np.isnan(got) if tolerance.dtype == "f8_e4m3" else got * expected == np.inf
        excused = (overflows & infinite) | (np.isnan(got) & np.isnan(expected))
        if tolerance.dtype.startswith("f4"):  # has no NaN to store
            excused |= np.isnan(expected)
    else:
        width, signed = dtypes.bits(tolerance.dtype), tolerance.dtype.startswith("s")
        low, high = -(2.0 ** (width - 1)) * signed, 2.0 ** (width - signed) - 1
        # Integers pass through f32, which has 24 bits.
        step = np.maximum(1.0, np.minimum(np.abs(expected), high) * 2.0**-22)
        excused = np.isnan(expected)  # what NaN converts to is not specified
    error = np.maximum(np.abs(got - np.clip(expected, low, high)) - tolerance.steps * step, 0)
    error[np.isnan(error)] = np.inf
    error[excused] = 0
    return error
