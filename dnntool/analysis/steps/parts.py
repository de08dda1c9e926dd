"""Divides sampled steps into parts, so that each instant has one module, operator and library."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import polars as pl

from dnntool.analysis.steps.cuts import timed_parts
from dnntool.analysis.steps.intervals import in_time_order, with_lanes
from dnntool.analysis.steps.mkl_calls import CALLERS, Caller, callers_of
from dnntool.analysis.steps.recorded import ROUNDING_MS, all_steps, samples, thinned_from
from dnntool.analysis.steps.sampling_cost import without_sampling_cost
from dnntool.trace import Trace

LIBRARIES = ("onednn", "mkl", "framework", "outside")
NO_MODULE = "(none)"
NO_OPERATOR = "(none)"
OPTIMIZER = "(optimizer)"
WHOLE_RECORDING = "(no step)"  # stands in for a step where the recorded block had none

_THREAD = ["source", "thread"]
_UNSAMPLED_PIECES = 5
_STALL_FACTOR = 3

_start, _end, _ms = pl.col("start"), pl.col("end"), pl.col("ms")


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The steps of a whole run, and what the sampled ones consist of."""

    steps: pl.DataFrame  # see `recorded.all_steps`
    # A piece is the sampled stretch of one step, usually all of it: piece (its row), step, source,
    # thread, start, end, ms, step_line, step_ms, unsampled_ms, is_warm_up, is_stalled, is_whole,
    # has_operators and settings.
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


def place(module: str) -> str:
    """Says where time outside operators is spent."""
    return "outside any module" if module == NO_MODULE else f"in the code of {module}"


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
        operators = in_time_order(operators.rechunk(), "lane")  # a row's number is its `call`
        parts = timed_parts(whole, placed, scopes, operators)
        parts, unplaced_ms = _with_mkl(whole, parts, pieces, sampled, operators)
        parts = _described(parts, operators, scopes["name"])
        parts = without_sampling_cost(parts, pieces, is_thinned=thinned_from(whole) is not None)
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
    unsampled = pl.col("step_ms").filter(~pl.col("is_sampled"), ~pl.col("is_warm_up"))
    steps = steps.with_columns(
        is_stalled=pl.col("step_ms") > limit_ms,
        unsampled_ms=unsampled.median().over("source", "step"),
    )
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
    places = parts["piece", "module", "call", "path", "start"]
    moved = calls.drop("row").hstack(places[calls["row"]])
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
    of_call = operators.select(operator="name", phase="prop", tensors="mds", options="aux")
    no_call = pl.DataFrame({"operator": [NO_OPERATOR]})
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
        pl.col("path").fill_null(NO_OPERATOR),
        module=pl.lit(modules).gather(pl.col("module").fill_null(unnamed)),
        library=pl.lit(pl.Series(LIBRARIES)).gather(library),
    )
