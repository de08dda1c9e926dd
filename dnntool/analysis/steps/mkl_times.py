"""Estimates when MKL's calls ran. They have no timestamp, but their operators do."""

import polars as pl

from dnntool.analysis.steps.intervals import at_times, innermost
from dnntool.analysis.steps.parts import anatomy, has_operators
from dnntool.trace import Trace

_THREAD = ["source", "thread"]
_LEAST_MS = 0.0015  # `innermost` passes over a shorter operator, which a call must not cover
_SCHEMA = {
    "source": pl.UInt32,
    "line": pl.UInt32,
    "thread": pl.String,
    "start": pl.Float64,
    "ms": pl.Float64,
}


def mkl_times(trace: Trace) -> pl.DataFrame:
    """Returns source, line, thread, start and ms of each call of MKL whose operator is known.

    Calls are laid in order into the stretches in which their operator runs no other operator.
    `ms` is cut short where no such stretch has room for a call.
    """
    if not has_operators(trace) or trace.whole.operators.is_empty():
        return pl.DataFrame(schema=_SCHEMA)
    whole = anatomy(trace)
    calls = whole.parts.filter(library="mkl").select("piece", "line", "start", "ms")
    calls = calls.hstack(whole.pieces[_THREAD][calls["piece"]])
    operators = trace.whole.operators.drop_nulls(["start", "ms"]).with_row_index("caller")
    calls = at_times(calls, innermost(operators, _THREAD, "caller"), _THREAD).sort("source", "line")
    stretches = innermost(operators.with_columns(pl.col("ms").clip(_LEAST_MS)), _THREAD, "caller")
    own = stretches.with_columns(room=(pl.col("start").shift(-1) - pl.col("start")).over(_THREAD))
    own = own.drop_nulls().join(calls, on="caller", how="semi", maintain_order="left")
    calls = calls.join(own, on="caller", how="semi", maintain_order="left")
    free: dict[int, list[list[float]]] = {}
    for caller, *stretch in own.select("caller", "start", "room").rows():
        free.setdefault(caller, []).append(stretch)
    rows = []
    for caller, ms, *place in calls.select("caller", "ms", "source", "line", "thread").rows():
        left = free[caller]
        fits = next((at for at, (_, room) in enumerate(left) if room >= ms), None)
        del left[: max(range(len(left)), key=lambda at: left[at][1]) if fits is None else fits]
        start, room = left[0]
        ms = min(ms, room)
        left[0] = [start + ms, room - ms]
        rows.append((*place, start, ms))
    return pl.DataFrame(rows, _SCHEMA, orient="row")
