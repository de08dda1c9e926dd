"""Cuts sampled time at every start and end of a scope, an operator or a call of oneDNN."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

from dnntool.analysis.steps.intervals import innermost, packed, rows_at
from dnntool.trace import Trace
from dnntool.trace.read.dictionary import Numbering
from dnntool.trace.tables import collected

PATH_SEPARATOR = " → "

_IN_ONEDNN = ["exec", "create", "graph_exec", "graph_compile"]
_MAX_DEPTH = 12
_BATCH_ROWS = 250_000  # more at once need fresh memory, which costs more than the work
_THREADS = 4
_PLACE = ("source", "lane", "start", "ms")

_source, _start, _end, _ms = map(pl.col, ("source", "start", "end", "ms"))


def timed_parts(
    trace: Trace, pieces: pl.DataFrame, scopes: pl.DataFrame, operators: pl.DataFrame
) -> pl.DataFrame:
    """Returns piece, start, ms, module, call, path, and the sig, op and line of oneDNN's call.

    The tables need `lane`. `module` is the first row of `scopes` with that name, and `call` is
    a row of `operators`.
    """
    lanes = pieces.select("source", "lane").unique()
    events = _events_near(trace, pieces).join(lanes, on="source", maintain_order="left")
    numbers, firsts = Numbering().number(scopes["name"])
    layers = {
        "module": scopes.select(*_PLACE, id=firsts[numbers]),
        "call": operators.select(*_PLACE, "name").with_row_index("id"),
        "event": events.select(_PLACE).with_row_index("id"),
    }
    pieces = pieces.with_columns(id="piece", ms=_end - _start)
    count = math.ceil(sum(map(len, layers.values())) / _BATCH_ROWS)
    if count > 1 and pieces.height > 1:
        batches = pieces.iter_slices(math.ceil(pieces.height / count))
        with ThreadPoolExecutor(min(pl.thread_pool_size(), _THREADS)) as pool:
            parts = pl.concat(pool.map(partial(_cut_batch, layers), batches), rechunk=True)
    else:
        parts = _cut(layers, pieces)
    return parts.drop("event").hstack(events["sig", "op", "line"].rechunk()[parts["event"]])


def _cut_batch(layers: dict[str, pl.DataFrame], pieces: pl.DataFrame) -> pl.DataFrame:
    """Cuts pieces that follow each other, leaving out what lies before or after them."""
    low, high = pieces["source"][0], pieces["source"][-1]
    first, last = pieces["start"][0], pieces.filter(source=high)["end"].max()
    is_near = _source.is_between(low, high)
    is_near &= ((_source > low) | (_start + _ms >= first)) & ((_source < high) | (_start <= last))
    return _cut({name: rows.filter(is_near) for name, rows in layers.items()}, pieces)


def _cut(layers: dict[str, pl.DataFrame], pieces: pl.DataFrame) -> pl.DataFrame:
    layers = layers | {"piece": pieces}
    stretches = {name: innermost(rows, "lane") for name, rows in layers.items()}
    cuts = pl.concat([each["instant", "start"] for each in stretches.values()], rechunk=True)
    cuts = cuts[cuts["instant"].arg_sort()]
    rows = {name: rows_at(each, cuts["instant"]) for name, each in stretches.items()}
    ids = {name: layers[name]["id"].rechunk()[at] for name, at in rows.items()}
    cuts = cuts.select("start", ms=_start.shift(-1) - _start, operator=rows["call"], **ids)
    timed = cuts.lazy().with_row_index().filter(pl.col("piece").is_not_null(), _ms > 0)
    sums = timed.group_by(packed(*map(pl.col, ids)).alias("part")).agg(pl.min("index"), _ms.sum())
    totals = collected(sums, cuts)["index", "ms"].sort("index")
    parts = cuts.drop("ms")[totals["index"]]
    paths = _paths(layers["call"]["name"].rechunk(), stretches["call"])
    return parts.drop("operator").hstack([totals["ms"], paths[parts["operator"]]])


def _paths(names: pl.Series, stretches: pl.DataFrame) -> pl.Series:
    """Returns each operator's name after those of its callers, given their `innermost`."""
    # Just before an operator opens, the innermost one is its parent.
    opens = stretches.select(pl.col("row"), parent=pl.col("row").shift()).filter(
        stretches["is_opening"]
    )
    parents = pl.Series([None], dtype=pl.UInt32).new_from_index(0, len(names))
    parents = parents.scatter(opens["row"], opens["parent"])
    callers = [parents]
    while callers[-1].count() and len(callers) <= _MAX_DEPTH:
        callers.append(parents[callers[-1]])
    # Few paths differ, so hashes find them and each is spelled out once.
    hashes = of_path = names.hash()
    for above in callers[:-1]:
        of_path = (of_path * 31 + hashes[above]).fill_null(of_path)
    firsts = of_path.arg_unique()
    firsts = firsts[of_path[firsts].arg_sort()]
    paths = names[firsts]
    for above in callers[:-1]:
        paths = (names[above[firsts]] + PATH_SEPARATOR + paths).fill_null(paths)
    return paths[of_path[firsts].search_sorted(of_path)].alias("path")


def _events_near(trace: Trace, pieces: pl.DataFrame) -> pl.DataFrame:
    """Returns oneDNN's calls that begin in a piece. A long log has few of those."""
    starts = pieces.sort("start").select("start", end=_end.cum_max())
    events = trace.events.filter(pl.col("op").is_in(_IN_ONEDNN), _start.is_not_null())
    before = starts["start"].search_sorted(events["start"], "right")
    ends = pl.concat([pl.Series([0.0]), starts["end"]])
    return events.filter(events["start"] < ends[before]).drop_nulls("ms")
