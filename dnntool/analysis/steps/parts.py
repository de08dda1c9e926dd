"""Divides sampled steps into parts, so that each instant has one module, operator and library."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import polars as pl

from dnntool.analysis.steps.intervals import in_time_order, innermost, packed, rows_at, with_lanes
from dnntool.analysis.steps.mkl_calls import CALLERS, Caller, callers_of
from dnntool.analysis.steps.recorded import ROUNDING_MS, all_steps, samples
from dnntool.trace import Trace
from dnntool.trace.read.dictionary import Numbering
from dnntool.trace.tables import collected

LIBRARIES = ("onednn", "mkl", "framework", "outside")
NO_MODULE = "(none)"
NO_OPERATOR = "(none)"
OPTIMIZER = "(optimizer)"
WHOLE_RECORDING = "(no step)"  # stands in for a step where the recorded block had none
PATH_SEPARATOR = " → "

_THREAD = ["source", "thread"]
_IN_ONEDNN = ["exec", "create", "graph_exec", "graph_compile"]
_UNSAMPLED_PIECES = 5
_STALL_FACTOR = 3
_MAX_DEPTH = 12

_start, _end, _ms = pl.col("start"), pl.col("end"), pl.col("ms")


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The steps of a whole run, and what the sampled ones consist of."""

    steps: pl.DataFrame  # see `recorded.all_steps`
    # A piece is the sampled stretch of one step, usually all of it: piece (its row), step, source,
    # thread, start, end, ms, step_line, step_ms, is_warm_up, is_stalled, is_whole, has_operators
    # and settings.
    pieces: pl.DataFrame
    # piece, start, module, call (numbers one call of an operator), operator, path (with the
    # operators around it), phase, tensors, options, library, sig, op, line and ms.
    parts: pl.DataFrame
    unplaced_mkl_ms: float  # in calls whose operator was not found; it counts as that operator's

    def renumbered(self, first_source: int, first_piece: int, sigs: pl.Series) -> Anatomy:
        """Returns the anatomy of one file with the numbers that it has in a run of several."""
        source, piece = pl.col("source") + first_source, pl.col("piece") + first_piece
        return Anatomy(
            self.steps.with_columns(source),
            self.pieces.with_columns(source, piece),
            self.parts.with_columns(piece, sig=sigs[self.parts["sig"]]),
            self.unplaced_mkl_ms,
        )

    @staticmethod
    def joined(several: Sequence[Anatomy]) -> Anatomy:
        steps, pieces, parts, unplaced_ms = zip(*(vars(a).values() for a in several), strict=True)
        frames = (pl.concat(each, how="diagonal_relaxed") for each in (steps, pieces, parts))
        return Anatomy(next(frames), next(frames), next(frames), sum(unplaced_ms))


_known: WeakKeyDictionary[Trace, Anatomy] = WeakKeyDictionary()


def has_steps(trace: Trace) -> bool:
    """Returns whether the log has steps or operators, which only dnntool's recording gives."""
    whole = trace.whole
    return whole in _known or not (whole.steps.is_empty() and whole.operators.is_empty())


def has_operators(trace: Trace) -> bool:
    """Returns whether operators were recorded in any step."""
    return has_steps(trace) and bool(anatomy(trace).pieces["has_operators"].any())


def set_anatomy(trace: Trace, known: Anatomy) -> None:
    """Gives a condensed Trace the anatomy that can no longer be worked out from it."""
    _known[trace] = known


def anatomy(trace: Trace) -> Anatomy:
    """Returns the anatomy of the whole run behind a Trace that `has_steps`."""
    whole = trace.whole
    if whole not in _known:
        sampled = samples(whole).filter("has_operators").with_row_index("sample")
        steps = all_steps(whole)
        if steps.is_empty():
            steps = _as_steps(sampled, steps)
        pieces = _pieces(steps, sampled)
        scopes = whole.scopes.filter(kind="scope").drop_nulls(["start", "ms"])
        operators = whole.operators.drop_nulls(["start", "ms"])
        placed, scopes, operators = with_lanes(pieces, scopes, operators)
        with ThreadPoolExecutor(1) as beside:  # each of these keeps only one core busy
            around = beside.submit(_Surroundings.of, whole, placed, scopes)
            operators = in_time_order(operators.rechunk(), "lane")  # a row's number is its `call`
            in_operators = innermost(operators, "lane")
            paths = beside.submit(_paths, operators["name"], in_operators)
            parts = _timed_parts(around.result(), in_operators)
        operators = operators.hstack([paths.result()])
        parts, unplaced_ms = _with_mkl(whole, parts, pieces, sampled, operators)
        parts = _without_own_time(_described(parts, operators, scopes["name"]), pieces)
        lengths = parts.group_by("piece").agg(_ms.sum())
        pieces = pieces.join(lengths, on="piece", how="left", maintain_order="left")
        _known[whole] = Anatomy(steps, pieces.with_columns(_ms.fill_null(0)), parts, unplaced_ms)
    return _known[whole]


def _as_steps(sampled: pl.DataFrame, like: pl.DataFrame) -> pl.DataFrame:
    title = pl.lit(WHOLE_RECORDING)
    rows = sampled.select(
        *_THREAD, "start", "end", "line", ms=_end - _start, step=title, name=title, process="thread"
    )
    return pl.concat([like, rows.with_columns(is_warm_up=False, is_sampled=True)], how="diagonal")


def _pieces(steps: pl.DataFrame, sampled: pl.DataFrame) -> pl.DataFrame:
    steps = steps.select(
        *_THREAD, "step", "start", "end", "is_warm_up", "is_sampled", step_line="line", step_ms="ms"
    )
    usual_ms = pl.col("step_ms").median().over("source", "step")
    # Sampling alone makes a tiny step several times as long, so the fastest sample counts too.
    fastest_ms = pl.col("step_ms").filter("is_sampled", ~pl.col("is_warm_up")).min()
    limit_ms = _STALL_FACTOR * pl.max_horizontal(usual_ms, fastest_ms.over("source", "step"))
    steps = steps.with_columns(is_stalled=pl.col("step_ms") > limit_ms)
    windows = sampled.select(*_THREAD, "sample", "settings", first="start", last="end")
    pieces = steps.filter("is_sampled").join(windows, on=_THREAD)
    pieces = pieces.with_columns(start=_start.clip(pl.col("first")), end=_end.clip(None, "last"))
    pieces = pieces.filter(_end - _start > pl.min_horizontal(pl.col("step_ms") / 2, 1.0))
    # Without operators, a step can still be divided into oneDNN and the rest.
    others = steps.join(pieces, on=["source", "step"], how="anti")
    others = others.with_columns(distance=(pl.col("step_ms") - usual_ms).abs())
    # Picking the nearest few first saves sorting all the steps.
    alike, distance = ("source", "step", "is_warm_up"), pl.col("distance")
    others = others.filter(distance <= distance.bottom_k(_UNSAMPLED_PIECES).max().over(alike))
    nearest = others.sort("is_warm_up", "distance", "start").drop("distance")
    typical = nearest.group_by("source", "step").head(_UNSAMPLED_PIECES)
    pieces = pl.concat([pieces.drop("first", "last"), typical], how="diagonal")
    return (
        pieces.with_columns(
            is_whole=_end - _start > pl.col("step_ms") - ROUNDING_MS,
            has_operators=pl.col("sample").is_not_null(),
        )
        .drop("is_sampled")
        .sort("source", "start")
        .with_row_index("piece")
    )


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


class _Surroundings(NamedTuple):
    """The pieces, scopes and calls of oneDNN that cut the time of operators."""

    stretches: dict[str, pl.DataFrame]  # of piece, scope and event; see `innermost`
    modules: pl.Series  # for each scope, the first of its name
    events: pl.DataFrame

    @classmethod
    def of(cls, trace: Trace, pieces: pl.DataFrame, scopes: pl.DataFrame) -> _Surroundings:
        lanes = pieces.select("source", "lane").unique()
        events = _events_near(trace, pieces).join(lanes, on="source", maintain_order="left")
        layers = {"piece": pieces.with_columns(ms=_end - _start), "scope": scopes, "event": events}
        numbers, firsts = Numbering().number(scopes["name"])
        stretches = {name: innermost(rows, "lane") for name, rows in layers.items()}
        return cls(stretches, firsts[numbers], events["sig", "op", "line"].rechunk())


def _timed_parts(around: _Surroundings, in_operators: pl.DataFrame) -> pl.DataFrame:
    """Cuts the pieces at every start and end of a scope, an operator or a call of oneDNN."""
    layers = around.stretches | {"call": in_operators}
    cuts = pl.concat([stretches["instant", "start"] for stretches in layers.values()], rechunk=True)
    cuts = cuts[cuts["instant"].arg_sort()]
    inside = {name: rows_at(stretches, cuts["instant"]) for name, stretches in layers.items()}
    inside["module"] = around.modules[inside.pop("scope")]
    cuts = cuts.select("start", ms=_start.shift(-1) - _start, **inside)
    timed = cuts.lazy().with_row_index().filter(pl.col("piece").is_not_null(), _ms > 0)
    part = packed(*map(pl.col, inside)).alias("part")
    totals = collected(timed.group_by(part).agg(pl.min("index"), _ms.sum()), cuts)
    totals = totals["index", "ms"].sort("index")
    parts = cuts["piece", "module", "call", "start"][totals["index"]].hstack([totals["ms"]])
    return parts.hstack(around.events[cuts["event"][totals["index"]]])


def _events_near(trace: Trace, pieces: pl.DataFrame) -> pl.DataFrame:
    """Returns oneDNN's calls that begin in a piece. A long log has few of those."""
    starts = pieces.sort("start").select("start", end=_end.cum_max())
    events = trace.events.filter(pl.col("op").is_in(_IN_ONEDNN), _start.is_not_null())
    before = starts["start"].search_sorted(events["start"], "right")
    ends = pl.concat([pl.Series([0.0]), starts["end"]])
    return events.filter(events["start"] < ends[before]).drop_nulls("ms")


def _with_mkl(
    trace: Trace,
    parts: pl.DataFrame,
    pieces: pl.DataFrame,
    sampled: pl.DataFrame,
    operators: pl.DataFrame,
) -> tuple[pl.DataFrame, float]:
    """Moves the time of each MKL call from its operator's own part to a part of its own."""
    calls = trace.events.filter(op="mkl").drop_nulls("ms")
    if calls.is_empty() or not pieces["has_operators"].any():
        return parts, 0.0
    calls = calls.with_columns(trace.signatures["problem"][calls["sig"]])
    names = operators["name"].unique()
    may_call = operators["name"].is_in(names.filter(names.str.contains(CALLERS)).implode())
    own = parts.with_row_index("row").filter(pl.col("sig").is_null(), may_call[parts["call"]])
    own = own.sort("call", "start").filter(pl.col("call").is_first_distinct())
    own = own.with_columns(pieces["sample"][own["piece"]], *operators["name", "mds"][own["call"]])
    calls = _with_callers(calls, own, sampled)
    unplaced_ms = float(calls.filter(pl.col("row").is_null())["ms"].sum())
    calls = calls.drop_nulls("row").select("row", "sig", "op", "line", "ms")
    moved = calls.hstack(parts["piece", "module", "call", "start"][calls["row"]]).drop("row")
    taken = calls.group_by("row").agg(_ms.sum()).sort("row")
    left = (parts["ms"][taken["row"]] - taken["ms"]).clip(0)
    parts = parts.with_columns(parts["ms"].clone().scatter(taken["row"], left))
    return pl.concat([parts, moved], how="diagonal", rechunk=True), unplaced_ms


def _with_callers(calls: pl.DataFrame, own: pl.DataFrame, sampled: pl.DataFrame) -> pl.DataFrame:
    """Returns MKL's calls within samples, each with the `row` of its operator's `own` part."""
    callers: dict[int, list[Caller]] = {}
    for sample, *row in own.select("sample", "row", "name", "mds", "ms").rows():
        callers.setdefault(sample, []).append(Caller.of(*row))
    calls = calls.sort("source", "line", maintain_order=True)
    places, details = calls["source", "line"].rows(), calls["problem", "ms"].rows()
    inside: list[int] = []
    found: list[tuple[int | None, float]] = []
    for sample, source, *lines in sampled.select("sample", "source", "first_line", "line").rows():
        begin = bisect_left(places, (source, lines[0]))
        end = bisect_right(places, (source, lines[1]))
        inside += range(begin, end)
        found += callers_of(details[begin:end], callers.get(sample, []))
    placed = pl.DataFrame(found, {"row": pl.UInt32, "ms": pl.Float64}, orient="row")
    return calls[pl.Series(inside, dtype=pl.UInt32)].with_columns(placed)


def _described(parts: pl.DataFrame, operators: pl.DataFrame, scopes: pl.Series) -> pl.DataFrame:
    """Sorts the parts, and adds the names of their module, operator and library."""
    parts = in_time_order(parts, "piece")
    of_call = operators.select("path", operator="name", phase="prop", tensors="mds", options="aux")
    no_call = pl.DataFrame({"path": [NO_OPERATOR], "operator": [NO_OPERATOR]})
    of_call = pl.concat([of_call, no_call], how="diagonal", rechunk=True)
    parts = parts.hstack(of_call[parts["call"].fill_null(operators.height)])
    modules = pl.concat([scopes, pl.Series([NO_MODULE, OPTIMIZER])], rechunk=True)
    unnamed = len(scopes) + pl.col("phase").eq_missing("optimizer").cast(pl.UInt32)
    library = (
        pl.when(pl.col("op") == "mkl")
        .then(LIBRARIES.index("mkl"))
        .when(pl.col("sig").is_not_null())
        .then(LIBRARIES.index("onednn"))
        .when(pl.col("call").is_not_null())
        .then(LIBRARIES.index("framework"))
        .otherwise(LIBRARIES.index("outside"))
    )
    return parts.with_columns(
        module=pl.lit(modules).gather(pl.col("module").fill_null(unnamed)),
        library=pl.lit(pl.Series(LIBRARIES)).gather(library),
    )


def _without_own_time(parts: pl.DataFrame, pieces: pl.DataFrame) -> pl.DataFrame:
    """Takes out what the recorder measured of its own work on layers, which lies `outside`."""
    own_ms = pl.col("settings").str.extract(r"own_ms:([0-9.]+)").cast(pl.Float64, strict=False)
    of_piece = pieces.select("sample", own_ms=own_ms.fill_null(0))
    if not of_piece["own_ms"].sum():
        return parts
    at = (parts["library"] == "outside").arg_true()
    outside = of_piece[parts["piece"][at]].hstack([parts["ms"][at]])
    kept = (1 - pl.col("own_ms") / _ms.sum().over("sample")).fill_nan(1).clip(0)
    left = outside.select(_ms * kept).to_series()
    return parts.with_columns(parts["ms"].clone().scatter(at, left))
