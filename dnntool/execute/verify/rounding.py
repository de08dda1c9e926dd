"""Detects rounding that is within a step at every point, and still wrong over many points."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from dnntool.execute.verify.compare import limits, steps_at
from dnntool.model import Problem, dtypes, kinds, post_ops
from dnntool.runtime.arrays import Array, convert

_SAMPLE = 4096  # points from each end of an output
_LEAST_POINTS = 24  # fair rounding puts as many on one side once in 16 million times
_ONE_SIDED = 0.97
_LEAST_TIES = 3
_EXACT = (
    *("abs", "clip", "clip_v2", "linear", "relu", "round", "square"),
    *("add", "sub", "mul", "max", "min", "sum", "direct", "auto"),
)


class Roundings:
    """Counts which way the points of one output were rounded, over any number of runs."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self._inexact: Counter[str] = Counter()  # by direction, and "" for all
        self._not_nearest: Counter[str] = Counter()

    @staticmethod
    def apply_to(dtype: str) -> bool:
        """Return whether faithful rounding passes point by point, and can be told from noise."""
        return not dtypes.is_integer(dtype) and dtypes.bits(dtype) < 32

    @np.errstate(all="ignore")
    def add(self, got: Array, expected: Array, bound: Callable[[], Array]) -> None:
        """Count a result. `bound` gives the error that its points may have before rounding."""
        wanted = _ends(expected)
        error, step = _ends(got).astype(np.float64) - wanted, steps_at(wanted, self.dtype)
        size = np.abs(error)
        counts = (size > step / 16) & (np.abs(wanted) < limits(self.dtype)[1])
        counts &= np.abs(wanted) > 2.0**-120  # bf16 hardware flushes to zero
        is_far = counts & (size > step * 0.5625)
        if is_far.any():
            counts &= _ends(bound()) < step / 16
        # Equal results are rounded alike, so each value counts once.
        at = np.flatnonzero(counts)
        at = at[np.unique(wanted[at], return_index=True)[1]]
        is_up, is_outward = error[at] > 0, error[at] * wanted[at] > 0
        directions = {
            "": np.ones_like(is_up),
            "toward zero": ~is_outward,
            "away from zero": is_outward,
            "down": ~is_up,
            "up": is_up,
        }
        for direction, mask in directions.items():
            self._inexact[direction] += int(np.count_nonzero(mask))
            self._not_nearest[direction] += int(np.count_nonzero(mask & is_far[at]))

    def bias(self) -> str:
        """Describe the bias, or return an empty string if there is none."""
        for counts, which in (self._inexact, "inexact"), (self._not_nearest, "badly rounded"):
            if counts[""] >= _LEAST_POINTS and self._not_nearest[""] >= _LEAST_TIES:
                direction = max(filter(None, counts), key=counts.__getitem__)
                if counts[direction] >= _ONE_SIDED * counts[""]:
                    return f"{counts[direction]:,} of {counts['']:,} {which} values go {direction}"
        return ""


def _ends(values: Array) -> Array:
    if values.size <= 2 * _SAMPLE:
        return values.reshape(-1)
    return np.concatenate([values.flat[:_SAMPLE], values.flat[-_SAMPLE:]])


def computes_exactly(problem: Problem) -> bool:
    """Return whether f32 arithmetic gives exact results for inputs that have only a few bits."""
    kind, attrs = kinds.of(problem.kind), problem.attrs
    if attrs.fpmath != "strict" or attrs.option("acc-mode") or not problem.is_forward:
        return False
    chain = (op.alg for op in attrs.post_ops if isinstance(op, post_ops.Eltwise | post_ops.Binary))
    if any(alg.partition("_")[2] not in _EXACT for alg in chain):
        return False
    if problem.short_alg in ("mean", "avg_include_padding", "avg_exclude_padding"):
        is_whole = "exclude" not in problem.alg or all(
            not a.padding and (a.output - 1) * a.stride + a.kernel * (a.dilation + 1) <= a.input
            for a in problem.axes
        )
        return is_whole and math.log2(kind.terms(problem)).is_integer()
    if problem.alg == "resampling_linear":  # its weights are rounded, unlike eltwise_linear's
        return False
    if problem.alg:
        return problem.short_alg in _EXACT
    return kind.only_moves_data or kind.multiplies_weights or not kind.needs_own_inputs


@np.errstate(all="ignore")
def wrong_ties(got: Array, expected: Array, dtype: str) -> str:
    """Describe the exact ties that did not go to the even neighbour, if there are several."""
    if dtypes.bits(dtype) >= 32 and not dtypes.is_integer(dtype):
        return ""
    low, high = limits(dtype)
    step = 1.0 if dtypes.is_integer(dtype) else steps_at(expected, dtype)
    is_tie = (expected / step % 1 == 0.5) & (low < expected) & (expected < min(high, 2**20))
    is_tie &= expected > -(2**20)
    ties, result = expected[is_tie], got[is_tie].astype(np.float64)
    even = convert(ties, dtype).astype(np.float64)
    if (wrong := np.flatnonzero(result != even)).size < _LEAST_TIES:
        return ""
    first = wrong[0]
    example = f"{ties[first]:.9g} became {result[first]:.9g}, not {even[first]:.9g}"
    return f"{wrong.size:,} of {ties.size:,} ties do not go to the even neighbour: {example}"
