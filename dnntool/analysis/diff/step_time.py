"""Measures the time of a step, and splits it into execution, creation and the rest."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import cast

import polars as pl

from dnntool.analysis.diff.align import NotComparable, Weights
from dnntool.analysis.diff.loop_steps import Steps, differences
from dnntool.analysis.diff.runs import Run
from dnntool.analysis.identity import is_compute_heavy

WALL, CALLS, EXECUTION = "wall", "execution and creation", "execution"


@dataclass(frozen=True)
class StepTime:
    ms: float  # on the basis of the diff
    exec_ms: float
    create_ms: float
    error_ms: float  # the standard error of `ms`
    one_off_ms: float  # what the slowest step of each loop took beyond the next slowest
    steady_ms: float  # of all steady steps together
    warm_up_ms: float  # execution and creation outside those steps


def choose_basis(runs: tuple[Run, Run], weights: tuple[Weights, Weights]) -> tuple[str, list[str]]:
    """Returns the most that both logs can show of a step, and notes on what that leaves out."""
    unstamped = [
        run.name for run, w in zip(runs, weights, strict=True) if not all(map(_has_wall, w))
    ]
    if any(run.trace.selection.hides_calls for run in runs):
        notes = ["Only the calls that pass the filters are judged, not the wall time of a step."]
    elif unstamped:
        which = "logs have" if len(unstamped) > 1 else f"{unstamped[0]} log has"
        notes = [
            f"The {which} no usable timestamps, so time between calls is not judged. "
            "Record with `dnntool run -- CMD`, or add ONEDNN_VERBOSE_TIMESTAMP=1."
        ]
    else:
        return WALL, []
    if silent := [run.name for run in runs if not run.logs_creation]:
        which = "logs have" if len(silent) > 1 else f"{silent[0]} log has"
        return EXECUTION, [*notes, f"The {which} no create lines, so creation is not judged."]
    return CALLS, notes


def require_the_same_coverage(old: Run, new: Run) -> None:
    """Raises if only one run does its heavy work in oneDNN, which only wall time can compare."""
    if old.trace.selection.hides_calls or new.trace.selection.hides_calls:
        return

    def has_heavy_calls(run: Run) -> bool:
        sigs = pl.concat(calls["sig"].unique() for calls in run.calls.values())
        return not run.layers[sigs].filter(is_compute_heavy()).is_empty()

    heavy = has_heavy_calls(old), has_heavy_calls(new)
    if heavy[0] != heavy[1]:
        raise NotComparable(
            f"only the {old.name if heavy[0] else new.name} run has its convolutions and matrix "
            "products in oneDNN, and without timestamps the other's time for them is unknown. "
            "Record both with `dnntool run -- CMD`"
        )


def step_time(run: Run, weights: Weights, basis: str) -> StepTime:
    loops = [(_times(run, steps, basis), weight) for steps, weight in weights.items()]
    return averaged(loops, sum(float(events["ms"].sum()) for events in run.events.values()))


def averaged(loops: list[tuple[pl.DataFrame, float]], in_onednn_ms: float) -> StepTime:
    """Averages the ms, exec_ms and create_ms of each loop's steps, and adds the loops by weight.

    The slowest step counts as the next slowest, so that a stall matters only if it recurs.
    """
    means, variance, one_off_ms, steady_ms = [0.0] * 3, 0.0, 0.0, 0.0
    warm_up_ms = in_onednn_ms
    for rows, weight in loops:
        times = rows["ms"].to_list()
        worst = heapq.nlargest(2, range(len(times)), key=times.__getitem__)
        slowest, cap = rows.row(worst[0]), rows.row(worst[-1])
        sums = [float(column.sum()) for column in rows]
        for at, (total, was, counted) in enumerate(zip(sums, slowest, cap, strict=True)):
            means[at] += weight * (total - was + counted) / rows.height
        one_off_ms += slowest[0] - cap[0]
        steady_ms += sums[0]
        warm_up_ms -= sums[1] + sums[2]
        times[worst[0]] = cap[0]
        spread = cast(float, pl.Series(times).var() or 0.0)
        variance += weight**2 * spread / rows.height
    return StepTime(means[0], means[1], means[2], variance**0.5, one_off_ms, steady_ms, warm_up_ms)


def _has_wall(steps: Steps) -> bool:
    """Tests for timestamps that advance from step to step, unlike those a spreadsheet rounded."""
    return (steps.wall_ms > 0).sum() * 2 > steps.wall_ms.count()


def _times(run: Run, steps: Steps, basis: str) -> pl.DataFrame:
    """Returns ms, exec_ms and create_ms for each steady step."""
    events = run.events.get(steps.source)
    if events is None:
        executed = created = pl.Series([0.0] * len(steps.wall_ms))
    else:
        bounds = events["line"].search_sorted(steps.lines, "right")
        executed, created = (
            differences(pl.Series([0.0]).append(events[name])[bounds])
            for name in ("exec_ms", "create_ms")
        )
    if basis == EXECUTION:
        created = created * 0
    ms = steps.wall_ms if basis == WALL else executed + created
    rows = pl.DataFrame({"ms": ms, "exec_ms": executed, "create_ms": created})
    return rows.drop_nulls() if ms.has_nulls() else rows
