"""Estimates when MKL's calls ran. They have no timestamp, but their operators do."""

import polars as pl

from dnntool.analysis.steps.intervals import innermost, instant, rows_at, with_lanes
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
    calls, operators = with_lanes(calls, trace.whole.operators.drop_nulls(["start", "ms"]))
    begun = calls.select(instant(pl.col("lane"))).to_series()
    calls = calls.with_columns(caller=rows_at(innermost(operators, "lane"), begun))
    calls = calls.sort("source", "line")
    stretches = innermost(operators.with_columns(pl.col("ms").clip(_LEAST_MS)), "lane")
    own = stretches.select("start", caller="row", room=pl.col("start").shift(-1) - pl.col("start"))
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
