"""Estimates the work in a problem, so that problems of different sizes can be compared."""

import polars as pl

from dnntool.analysis.case import Case
from dnntool.analysis.units import counted, percent
from dnntool.trace import Trace

# A modest core, so that the estimate of one thread's time errs on the long side.
_FLOPS_PER_MS, _BYTES_PER_MS = 20e6, 5e6
MOST_PARSED = 500  # problems for one rule, since each takes about 40 µs
_NOTED_SHARE = 0.01


def note_unexamined(case: Case, rule: str, rows: pl.DataFrame) -> None:
    """Says that a rule left out these rows of `case.kernels`, if they could make a finding."""
    if (ms := float(rows["ms"].sum())) > _NOTED_SHARE * case.steady_ms:
        case.notes.append(
            f"Not judged by {rule}: {counted(rows.height, 'cheaper problem')}, with "
            f"{percent(ms / case.total_ms)} of oneDNN's time. It takes the {MOST_PARSED} costliest "
            "that pass the filters, such as --kind and --match."
        )


def work_ms(trace: Trace, sigs: pl.Series) -> pl.Series:
    """Returns the time that one modest core would need for each, or null if a size is unknown."""
    times = [
        max(problem.nbytes / _BYTES_PER_MS, (problem.flops or 0) / _FLOPS_PER_MS)
        if problem.nbytes is not None
        else None
        for problem in map(trace.problem, sigs)
    ]
    return pl.Series("work_ms", times, dtype=pl.Float64)
