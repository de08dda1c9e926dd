"""Computes a histogram of call times, and their course from the first call to the last."""

from __future__ import annotations

import math
from dataclasses import dataclass

import polars as pl

_SHORTEST_MS = 1e-6  # a log may say 0, which a logarithmic scale cannot hold


@dataclass(frozen=True)
class Distribution:
    calls: int
    min_ms: float
    median_ms: float
    max_ms: float
    counts: tuple[int, ...]  # in bins from min_ms to max_ms, on a logarithmic scale
    course: tuple[float, ...]  # the slowest of each stretch of calls, in the order of the log


def distribution(
    times: pl.Series, bins: int, repeats: pl.Series | None = None
) -> Distribution | None:
    """Sorts `times` into `bins`. Returns None if no call has a time.

    A time that was sampled counts as often as `repeats` says.
    """
    ms, count = pl.col("ms"), pl.len()
    calls = times.alias("ms").to_frame()
    if repeats is not None and (repeats != 1).any():
        calls, count = calls.with_columns(repeats=repeats), pl.sum("repeats")
    calls = calls.filter(ms.is_finite())
    if calls.is_empty():
        return None
    low, median, high = calls.select(low=ms.min(), median=ms.median(), high=ms.max()).row(0)
    total = calls.select(count).item()
    if "repeats" in calls:
        ranked = calls.sort("ms")
        middle = (
            ranked["repeats"].cum_sum().search_sorted(pl.Series([total - 1, total]) // 2, "right")
        )
        median = ranked["ms"].gather(middle).mean()
    first, last = (math.log(max(edge, _SHORTEST_MS)) for edge in (low, high))
    position = (ms.clip(_SHORTEST_MS).log() - first) * (bins / (last - first or 1))
    found = calls.group_by(position.cast(pl.Int64).clip(0, bins - 1)).agg(count)
    counts = dict(found.iter_rows())
    stretch = pl.int_range(pl.len(), dtype=pl.Int64) * min(bins, calls.height) // calls.height
    course = calls.group_by(stretch.alias("stretch")).agg(ms.max()).sort("stretch")["ms"]
    return Distribution(
        total, low, median, high, tuple(counts.get(i, 0) for i in range(bins)), tuple(course)
    )
