"""Measures two runs: by their recorded steps if both have them, or else by their loops."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import polars as pl

from dnntool.analysis.diff.align import NotComparable, Weights, align, unaligned
from dnntool.analysis.diff.explain import KindChange, shares_of
from dnntool.analysis.diff.problems import call_weight, steady_kernels
from dnntool.analysis.diff.recorded import Pair, Recorded, pair_kinds, recorded_kinds
from dnntool.analysis.diff.runs import Run
from dnntool.analysis.diff.step_time import (
    EXECUTION,
    WALL,
    StepTime,
    averaged,
    choose_basis,
    require_the_same_coverage,
    step_time,
)
from dnntool.analysis.steps.intervals import rows_around
from dnntool.analysis.steps.layers import preparing_layers


@dataclass(frozen=True, eq=False)
class Measured:
    """One run, in one unit of the diff."""

    time: StepTime
    kernels: pl.DataFrame  # see `steady_kernels`
    iterations: int | None
    period: int | None
    shares: pl.DataFrame | None = None  # see `shares_of`; only where operators were recorded


@dataclass(frozen=True)
class Compared:
    sides: list[Measured]
    unit: str
    basis: str
    incomparable: str | None
    notes: list[str]
    kinds: list[KindChange] = field(default_factory=list)


def compare(runs: tuple[Run, Run]) -> Compared:
    with ThreadPoolExecutor(2) as pool:  # most of this work keeps only one core busy
        olds, news = pool.map(recorded_kinds, runs)
    with preparing_layers(runs[1].trace):  # the report names them
        return _by_steps(runs, olds, news) if olds and news else _by_loops(runs)


def _by_loops(runs: tuple[Run, Run]) -> Compared:
    cause = None
    try:
        aligned = align(*runs)
        if choose_basis(runs, (aligned.before, aligned.after))[0] != WALL:
            require_the_same_coverage(*runs)
    except NotComparable as error:
        aligned, cause = unaligned(*runs), str(error)
    weights = aligned.before, aligned.after
    basis, notes = choose_basis(runs, weights)
    sides = [_of_loops(run, loops, basis) for run, loops in zip(runs, weights, strict=True)]
    return Compared(sides, aligned.unit, basis, cause, [*notes, *aligned.notes])


def _of_loops(run: Run, weights: Weights, basis: str) -> Measured:
    steps = sum(len(steps.wall_ms) for steps in weights if steps.order != "whole")
    periods = {len(steps.sigs) for steps in weights}
    return Measured(
        step_time(run, weights, basis),
        steady_kernels(run, call_weight(weights, len(run.trace.sources))),
        steps or None,
        periods.pop() if steps and len(periods) == 1 else None,
    )


def _by_steps(runs: tuple[Run, Run], olds: list[Recorded], news: list[Recorded]) -> Compared:
    basis, notes = choose_basis(runs, ({}, {}))
    cause = None
    try:
        pairs, remarks = pair_kinds(runs, olds, news)
    except NotComparable as error:
        pairs, remarks, cause = [Pair(olds[0], news[0], (1, 1))], [], str(error)
    (old, old_ms), (new, new_ms) = (_of_steps(runs[at], pairs, at, basis) for at in (0, 1))
    if basis == WALL and (old.shares is None or new.shares is None):
        remarks.append("A run has no recorded operators, so only oneDNN's part is explained.")
    elif basis == WALL and any(s.kind.is_cold for p in pairs for s in (p.before, p.after)):
        remarks.append(
            "Libraries, operators and modules rest on a warm-up step. Record more steps."
        )
    kinds = [
        KindChange(
            name_before=pair.before.kind.name,
            name_after=pair.after.kind.name,
            kind=pair.before.kind.kind,
            count_before=pair.before.kind.count,
            count_after=pair.after.kind.count,
            ms_before=was,
            ms_after=now,
            change=now / was - 1 if was else None,
        )
        for pair, was, now in zip(pairs, old_ms, new_ms, strict=True)
    ]
    unit = "iteration" if len(pairs) == 1 else "run"
    return Compared([old, new], unit, basis, cause, [*notes, *remarks], [] if cause else kinds)


def _of_steps(run: Run, pairs: list[Pair], at: int, basis: str) -> tuple[Measured, list[float]]:
    """Measures the first or the second run. Also returns the time of a step of each kind."""
    sides = [(pair.before, pair.after)[at] for pair in pairs]
    weights = [pair.weights[at] for pair in pairs]
    timed = pl.concat(
        side.timed.with_columns(pair=n, weight=weight / side.timed.height)
        for n, (side, weight) in enumerate(zip(sides, weights, strict=True))
    ).with_row_index("nth")
    events = run.selected.events
    nth = rows_around(timed, events)
    by_kind = _with_calls(run, timed, events.with_columns(nth=nth), basis).partition_by("pair")
    loops = [rows.select("ms", "exec_ms", "create_ms") for rows in by_kind]
    own = [averaged([(rows, 1)], 0) for rows in loops]
    time = averaged(list(zip(loops, weights, strict=True)), 0)
    gaps = [
        (rows.select(ms="gap_ms", exec_ms=0.0, create_ms=0.0).drop_nulls(), weight)
        for rows, weight, pair in zip(by_kind, weights, pairs, strict=True)
        if pair.has_gaps and basis == WALL
    ]
    between = averaged(gaps, 0)
    error_ms = math.hypot(time.error_ms, between.error_ms)
    time = replace(
        time, ms=time.ms + between.ms, error_ms=error_ms, warm_up_ms=_warm_up_ms(run, sides)
    )
    shares = None
    if basis == WALL and all(side.kind.sampled for side in sides):
        times = [
            (side.kind, each.ms * weight, (each.exec_ms + each.create_ms) * weight)
            for side, each, weight in zip(sides, own, weights, strict=True)
        ]
        shares = shares_of(times, between.ms)
    kernels = steady_kernels(run, pl.lit(timed["weight"][nth].fill_null(0)))
    return Measured(time, kernels, timed.height, None, shares), [each.ms for each in own]


def _warm_up_ms(run: Run, sides: list[Recorded]) -> float:
    """Returns oneDNN's time before the first steady step."""
    steady = pl.concat(side.rows for side in sides).filter(~pl.col("is_warm_up"))
    is_before = pl.col("start") < steady.select(pl.min("start")).item()
    return sum(float(events.filter(is_before)["ms"].sum()) for events in run.events.values())


def _with_calls(run: Run, timed: pl.DataFrame, events: pl.DataFrame, basis: str) -> pl.DataFrame:
    """Adds exec_ms and create_ms to steps. Unless the basis is wall time, they make up `ms`."""
    ms, op = pl.col("ms"), pl.col("op")
    inside = events.group_by("nth").agg(
        exec_ms=ms.filter(op == run.op).sum(), create_ms=ms.filter(op == run.creation).sum()
    )
    rows = timed.join(inside, on="nth", how="left", maintain_order="left")
    rows = rows.with_columns(pl.col("exec_ms", "create_ms").fill_null(0))
    if basis == EXECUTION:
        rows = rows.with_columns(create_ms=0.0)
    return rows if basis == WALL else rows.with_columns(ms=pl.col("exec_ms") + pl.col("create_ms"))
