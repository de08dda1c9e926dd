"""Estimates the work in a problem, so that problems of different sizes can be compared."""

import polars as pl

from dnntool.trace import Trace

# A modest core, so that the estimate of one thread's time errs on the long side.
_FLOPS_PER_MS, _BYTES_PER_MS = 20e6, 5e6


def work_ms(trace: Trace, sigs: pl.Series) -> pl.Series:
    """Returns the time that one modest core would need for each, or null if a size is unknown."""
    times = [
        max(problem.nbytes / _BYTES_PER_MS, (problem.flops or 0) / _FLOPS_PER_MS)
        if problem.nbytes is not None
        else None
        for problem in map(trace.problem, sigs)
    ]
    return pl.Series("work_ms", times, dtype=pl.Float64)
