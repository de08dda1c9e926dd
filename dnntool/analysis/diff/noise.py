"""Tells a change in a kernel's time from the noise of two runs. All figures are log ratios."""

import math

import polars as pl

COLD_ERROR = 0.3  # first calls fault in pages and code
_FEW_CALLS_ERROR = 0.12  # of one call; a few calls can agree by chance
_LEAST_KERNELS = 4  # fewer cannot show what is common to all
_LEAST_SHIFT = 0.02
_TIMER_MS = 0.002  # timestamps are doubles of ms since 1970, good to about 0.25 µs each
_TICK_MS = 0.0003  # the error of a clock that counts whole microseconds
_PAIRED = 300
_FASTEST_FOLLOWS = 1 / 3  # a kernel's fastest call must show this much of its median's change


def relative_error(calls: pl.Expr, quartile: pl.Expr, median: pl.Expr) -> pl.Expr:
    """Estimates a median's standard error from the lower quartile, which stalls do not touch."""
    measured = 1.86 * log_ratio(quartile, median) / calls.sqrt()
    return pl.max_horizontal(measured, _FEW_CALLS_ERROR / calls, _TICK_MS / (median + _TIMER_MS))


def log_ratio(before: pl.Expr, after: pl.Expr) -> pl.Expr:
    """Returns log(after / before), damped for times near the resolution of the timer."""
    return ((after + _TIMER_MS) / (before + _TIMER_MS)).log()


def common_shift(ratios: pl.Series) -> float:
    """Returns the median change if nearly all kernels moved the same way, and 0 otherwise."""
    if len(ratios) < _LEAST_KERNELS:
        return 0.0
    ordered = ratios.sort()
    middle = (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
    agreeing = (ordered / middle > 0.15).sum() if abs(middle) >= _LEAST_SHIFT else 0
    return middle if agreeing >= 0.75 * len(ordered) else 0.0


def is_only_in_the_median(kept: pl.DataFrame, shift: float) -> pl.Expr:
    """Tests whether a kernel's fastest call stayed about where it was while its median moved.

    The code is then as fast as before. Whether a process reuses its buffers or pages in fresh
    ones differs from run to run, and can move most calls of one kernel fivefold.
    """
    common = kept.select(pl.median("fastest_moved")).item() if shift else 0.0
    return (pl.col("fastest_moved") - common) / (pl.col("moved") - shift) < _FASTEST_FOLLOWS


def scatter_by_kind(kept: pl.DataFrame) -> pl.Expr:
    """Returns the `_scatter` of each row's kind, since memory-bound kinds vary far more."""
    own = {
        kind: _scatter(part["moved"])
        for (kind,), part in kept.group_by("kind")
        if part.height >= 2 * _LEAST_KERNELS
    }
    overall = pl.lit(_scatter(kept["moved"]))
    return pl.col("kind").replace_strict(own, default=overall) if own else overall


def least_gain_by_kind(kept: pl.DataFrame) -> pl.Expr:
    """Returns the speed-up that nine in ten unchanged kernels of a kind reached, or 0 if few."""
    kinds = kept.group_by("kind").agg(pl.len(), pl.col("moved").quantile(0.9, "lower"))
    kinds = kinds.filter(pl.col("len") >= 2 * _LEAST_KERNELS, pl.col("moved") < 0)
    return pl.col("kind").replace_strict(kinds["kind"], kinds["moved"], default=0.0)


def _scatter(ratios: pl.Series) -> float:
    """Estimates how far unchanged kernels move against each other from run to run.

    Rousseeuw and Croux's Qn, which stays small when up to half of them really changed.
    """
    if len(ratios) < _LEAST_KERNELS:
        return 0.0
    sample = ratios.sort().gather_every(len(ratios) // _PAIRED + 1)
    gaps = pl.concat(sample[apart:] - sample[:-apart] for apart in range(1, len(sample))).sort()
    return 2.22 * gaps[len(gaps) // 4]


def deviations(kernels: int) -> float:
    """Returns how many standard errors count as a change. It grows with the number of kernels."""
    return 1.5 + math.sqrt(2 * math.log(max(kernels, 2)))
