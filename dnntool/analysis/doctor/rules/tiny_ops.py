"""Many threads are woken for work that one would finish sooner."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding

_MANY_THREADS = 4
_LEAST_CALLS, _LEAST_SHARE = 20, 0.1
_PARSED = 500  # the costliest signatures
# A modest core, so that the estimate of one thread's time errs on the long side.
_FLOPS_PER_MS, _BYTES_PER_MS, _CALL_MS = 20e6, 5e6, 0.002
_TINY_MS = 0.005  # of work for each thread; waking one takes about as long
_REMEDY = """Use fewer threads for each call (OMP_NUM_THREADS, torch.set_num_threads, \
tf.config.threading.set_intra_op_parallelism_threads), and run several instances side by side to \
fill the machine.
Or give each call more work: larger batches, and steps fused as post-ops or by torch.compile."""


def rule(case: Case) -> Iterator[Finding]:
    threads = pl.Series([source.header.threads for source in case.trace.sources], dtype=pl.Int64)
    rows = case.kernels.with_columns(threads=threads.gather(case.kernels["source"]))
    rows = rows.filter(
        pl.col("threads") >= _MANY_THREADS,
        pl.col("usual_ms") > 2 * _CALL_MS,
        ~pl.col("impl").str.contains("ref"),
        engine="cpu",
    ).head(_PARSED)
    work = pl.Series([_work_ms(case, sig) for sig in rows["sig"]], dtype=pl.Float64)
    rows = rows.with_columns(alone_ms=work + _CALL_MS).filter(
        work < _TINY_MS * pl.col("threads"), pl.col("usual_ms") > 2 * pl.col("alone_ms")
    )
    wasted = (pl.col("usual_ms") - pl.col("alone_ms")) * pl.col("calls")
    rows = rows.with_columns(cost_ms=pl.min_horizontal(wasted, "own_ms"))
    calls = int(rows["calls"].sum())
    if calls < _LEAST_CALLS or rows["cost_ms"].sum() < _LEAST_SHARE * case.steady_ms:
        return
    yield claim(
        "tiny-ops",
        f"{counted(calls, 'call')} have too little work for {rows['threads'][0]} threads, "
        "and take longer than one thread would",
        _REMEDY,
        rows,
        cite(rows, _described),
        threads=rows["threads"][0],
    )


def _work_ms(case: Case, sig: int) -> float | None:
    problem = case.trace.problem(sig)
    if problem.nbytes is None:
        return None
    return max(problem.nbytes / _BYTES_PER_MS, (problem.flops or 0) / _FLOPS_PER_MS)


def _described(row: Row) -> str:
    return (
        f"{named(row)}: {counted(row['calls'], 'call')} of {duration(row['usual_ms'])}, "
        f"where one thread would need about {duration(row['alone_ms'])}"
    )
