"""Repeats measurements, sums them up, and tells a win from noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

Verdict = Literal["faster", "slower", "noise"]

ENOUGH_ROUNDS = 5
SPINNING_S = 0.02  # idle OpenMP threads hold their cores this long, against those of another build
_MARGIN = 1.1  # the same kernel differs by nearly this much from one process to the next
_CHANCE = 1 / 32  # the highest accepted chance of leading in so many rounds by luck
_OBVIOUS = 3.0  # a gap that needs no statistics


def repeat(measure: Callable[[], float], least: int, most: float, budget: float) -> list[float]:
    """Measure `least` times, then go on until `most` times or until they add up to `budget`."""
    times: list[float] = []
    while len(times) < least or (len(times) < most and sum(times) < budget):
        times.append(measure())
    return times


def spread(times: Sequence[float]) -> float | None:
    """Return the interquartile range as a share of the median, or None if there is none."""
    if len(times) < 2 or not statistics.median(times):
        return None
    low, median, high = _quartiles(times)
    return (high - low) / median


def speedup(times: Mapping[int, float], baseline: Mapping[int, float]) -> float:
    """Return the baseline's median time divided by the median of `times`."""
    return statistics.median(baseline.values()) / max(statistics.median(times.values()), 1e-9)


def verdict(times: Mapping[int, float], baseline: Mapping[int, float]) -> Verdict:
    """Judge `times` against a baseline. Both map the number of a round to the time in it."""
    if _beats(times, baseline):
        return "faster"
    return "slower" if _beats(baseline, times) else "noise"


def verdict_on_log(times: Sequence[float], low_ms: float, median_ms: float) -> Verdict:
    """Judge `times` against logged calls, of which the lower quartile and the median are given.

    A log's slow calls may be cold or stalled, so a win must beat its fast ones.
    """
    low, _, high = _quartiles(times) if len(times) > 1 else [times[0]] * 3
    if high * _MARGIN < low_ms:
        return "faster"
    return "slower" if median_ms * _MARGIN < low else "noise"


def _beats(ours: Mapping[int, float], theirs: Mapping[int, float]) -> bool:
    shared = ours.keys() & theirs.keys()
    if len(shared) < ENOUGH_ROUNDS:
        return max(ours.values()) * _OBVIOUS < min(theirs.values())
    our_high = _quartiles([ours[each] for each in shared])[2]
    their_low = _quartiles([theirs[each] for each in shared])[0]
    lost = sum(ours[each] >= theirs[each] for each in shared)
    luck = sum(math.comb(len(shared), n) for n in range(lost + 1)) / 2 ** len(shared)
    is_ahead = speedup(ours, theirs) > _MARGIN and min(ours.values()) < min(theirs.values())
    return is_ahead and our_high < their_low and luck <= _CHANCE


def _quartiles(times: Sequence[float]) -> list[float]:
    return statistics.quantiles(times, method="inclusive")
