"""Many threads are woken for work that one would finish sooner."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.doctor import remedies
from dnntool.analysis.doctor.effort import MOST_PARSED, note_unexamined, work_ms
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding

_MANY_THREADS = 4
_LEAST_CALLS, _LEAST_SHARE = 20, 0.1
_FEW_CALLS, _FAR_SLOWER = 3, 10  # a short excerpt counts if the waste is beyond doubt
_CALL_MS = 0.002
_NOTED, _NOTED_WORK_MS = 20, 0.05
_TINY_MS = 0.005  # of work for each thread; waking one takes about as long


def rule(case: Case) -> Iterator[Finding]:
    threads = pl.Series([source.header.threads for source in case.trace.sources], dtype=pl.Int64)
    rows = case.kernels.with_columns(threads=threads.gather(case.kernels["source"]))
    _note_unknown_threads(case, rows.filter(pl.col("threads").is_null(), engine="cpu"))
    rows = rows.filter(
        pl.col("threads") >= _MANY_THREADS,
        pl.col("usual_ms") > 2 * _CALL_MS,
        ~pl.col("impl").str.contains("ref"),
        engine="cpu",
    )
    note_unexamined(case, "tiny-ops", rows[MOST_PARSED:])
    rows = rows.head(MOST_PARSED)
    work = work_ms(case.trace, rows["sig"])
    rows = rows.with_columns(alone_ms=work + _CALL_MS).filter(
        work < _TINY_MS * pl.col("threads"), pl.col("usual_ms") > 2 * pl.col("alone_ms")
    )
    wasted = (pl.col("usual_ms") - pl.col("alone_ms")) * pl.col("calls")
    rows = rows.with_columns(cost_ms=pl.min_horizontal(wasted, "own_ms"))
    if rows["calls"].sum() < _LEAST_CALLS:
        rows = rows.filter(pl.col("low_ms") > _FAR_SLOWER * pl.col("alone_ms"))
    calls = int(rows["calls"].sum())
    if calls < _FEW_CALLS or rows["cost_ms"].sum() < _LEAST_SHARE * case.steady_ms:
        return
    yield claim(
        "tiny-ops",
        f"{counted(calls, 'call')} have too little work for {rows['threads'][0]} threads, "
        "and take longer than one thread would",
        remedies.fewer_threads(case.setting),
        rows,
        cite(rows, _described),
        threads=rows["threads"][0],
    )


def _note_unknown_threads(case: Case, rows: pl.DataFrame) -> None:
    """Adds a note on tiny but slow calls where no header gives the threads, as before 2.6."""
    rows = rows.filter(pl.col("calls") > 1, ~pl.col("impl").str.contains("ref")).head(_NOTED)
    work = work_ms(case.trace, rows["sig"])
    rows = rows.filter(work < _NOTED_WORK_MS, pl.col("low_ms") > _FAR_SLOWER * (work + _CALL_MS))
    if rows["ms"].sum() > case.total_ms / 2 and case.setting.runtime != "sequential":
        case.notes.append(
            f"{counted(int(rows['calls'].sum()), 'tiny call')} take over {_FAR_SLOWER} times what "
            "one thread would need. The log does not give the number of threads; if they are "
            f"many, use fewer ({case.setting.thread_control})."
        )


def _described(row: Row) -> str:
    return (
        f"{named(row)}: {counted(row['calls'], 'call')} of {duration(row['usual_ms'])}, "
        f"where one thread would need about {duration(row['alone_ms'])}"
    )
