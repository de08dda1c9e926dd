"""Compares two runs: the time of a step, and the problems that explain its change."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from dnntool.analysis.diff.align import NotComparable, Weights, align, unaligned
from dnntool.analysis.diff.changes import compare_kernels, module_names
from dnntool.analysis.diff.problems import steady_kernels
from dnntool.analysis.diff.runs import Run
from dnntool.analysis.diff.step_time import (
    WALL,
    StepTime,
    choose_basis,
    require_the_same_coverage,
    step_time,
)
from dnntool.analysis.units import duration
from dnntool.errors import DnntoolError
from dnntool.model import Result
from dnntool.trace import Trace

STATUSES = ("slower", "faster", "added", "removed", "same")
THRESHOLD = 0.05
_WORTH_A_NOTE = 0.1  # of the time in all steady steps
_WARM_UP_MS = 500  # warm-ups differ by less from run to run


@dataclass(frozen=True)
class Side:
    """One run of a diff. The times from `total_ms` to `between_ms` add up to `step_ms`."""

    name: str
    version: str
    isa: str
    threads: str  # several, if its sources differ
    exec_ms: float  # of the whole log
    calls: int  # in the steady state
    iterations: int | None  # steady ones
    period: int | None  # the calls that repeat in each, if there is one loop
    step_ms: float  # of one unit of the diff, on its basis
    total_ms: float  # each problem's median time, times its calls in one unit
    stall_ms: float  # what the calls took beyond their medians
    create_ms: float
    between_ms: float | None  # outside oneDNN; None unless the basis is wall time


@dataclass(frozen=True)
class Diff(Result):
    """The changes between two runs. Times in `changes` are of one call; the rest is per `unit`."""

    changes: pl.DataFrame  # a row for each problem, largest effect first
    before: Side
    after: Side
    unit: str  # iteration (a step), or run (of the length of `before`)
    basis: str  # what the time of a step is: wall, execution and creation, or execution
    incomparable: str | None  # why the runs cannot be compared
    noise: float  # the change that the spread of the steps could explain
    shift: float | None  # common to the kernels that kept their implementation; -0.3 is faster
    unchanged: int  # the number of kernels that `shift` rests on
    notes: tuple[str, ...]

    @property
    def change(self) -> float | None:
        """Returns the change in the time of a step (0.1 is 10% slower), or None if incomparable."""
        return None if self.incomparable else self.after.step_ms / self.before.step_ms - 1

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(STATUSES, 0) | dict(self.changes["status"].value_counts().rows())

    def to_json(self) -> dict[str, Any]:
        names = ("unit", "basis", "change", "noise", "incomparable", "shift", "counts")
        return {
            "before": asdict(self.before),
            "after": asdict(self.after),
            **{name: getattr(self, name) for name in names},
            "notes": list(self.notes),
            "changes": self.changes.to_dicts(),
        }


def diff(before: Trace, after: Trace, *, threshold: float = THRESHOLD) -> Diff:
    """Compares two runs. A problem that moved by less than `threshold` or the noise is `same`."""
    if not 0 <= threshold < math.inf:
        raise DnntoolError(f"the threshold must be 0 or more, not {threshold}")
    op = _compared_op(before, after)
    runs = old, new = Run(before, op, "first"), Run(after, op, "second")
    cause = None
    try:
        aligned = align(old, new)
        if choose_basis(runs, (aligned.before, aligned.after))[0] != WALL:
            require_the_same_coverage(old, new)
    except NotComparable as error:
        aligned, cause = unaligned(old, new), str(error)
    weights = aligned.before, aligned.after
    basis, notes = choose_basis(runs, weights)
    kernels = list(map(steady_kernels, runs, weights))
    times = [step_time(run, loops, basis) for run, loops in zip(runs, weights, strict=True)]
    changes, shift, unchanged = compare_kernels(kernels[0], kernels[1], threshold)
    changes = changes.with_columns(modules=module_names(changes, before, after))
    sides = [_side(*each, basis) for each in zip(runs, weights, kernels, times, strict=True)]
    for run, time in zip(runs, times, strict=True):
        if not (cause or time.ms):
            cause = f"the selected calls of the {run.name} log run only in its warm-up"
    noise = 0.0
    if not cause:
        noise = 2 * math.hypot(*(time.error_ms for time in times)) / times[0].ms
        notes += [*aligned.notes, *_left_out(runs, times)]
    notes = list(dict.fromkeys([*notes, *_unmatched(changes)]))
    return Diff(
        changes,
        sides[0],
        sides[1],
        aligned.unit,
        basis,
        cause,
        noise,
        shift or None,
        unchanged,
        tuple(notes),
    )


def _compared_op(before: Trace, after: Trace) -> str:
    """Returns exec, or graph_exec if a log has only graph partitions."""

    def both_have(op: str) -> bool:
        return all((trace.events["op"] == op).any() for trace in (before, after))

    return "graph_exec" if not both_have("exec") and both_have("graph_exec") else "exec"


def _side(run: Run, weights: Weights, kernels: pl.DataFrame, time: StepTime, basis: str) -> Side:
    sources = run.trace.sources
    paths = list(dict.fromkeys(source.path for source in sources))
    version, isa, threads = (
        " / ".join(dict.fromkeys(str(v) for s in sources if (v := getattr(s.header, field))))
        for field in ("version", "isa", "threads")
    )
    total_ms = float((kernels["calls"] * kernels["ms"]).sum())
    steps = sum(len(steps.wall_ms) for steps in weights if steps.order != "whole")
    periods = {len(steps.sigs) for steps in weights}
    return Side(
        name="".join(paths[:1]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else ""),
        version=version,
        isa=isa,
        threads=threads,
        exec_ms=run.exec_ms,
        calls=int(kernels["count"].sum()),
        iterations=steps or None,
        period=periods.pop() if steps and len(periods) == 1 else None,
        step_ms=time.ms,
        total_ms=total_ms,
        stall_ms=round(time.exec_ms - total_ms, 6),
        create_ms=time.create_ms,
        between_ms=round(time.ms - time.exec_ms - time.create_ms, 6) if basis == WALL else None,
    )


def _left_out(runs: tuple[Run, Run], times: list[StepTime]) -> list[str]:
    """Returns notes on the time that a step does not include, where it is large."""
    notes = [
        f"One step of the {run.name} run took {duration(time.one_off_ms)} longer than any other. "
        "That does not recur, and is left out."
        for run, time in zip(runs, times, strict=True)
        if time.one_off_ms > _WORTH_A_NOTE * time.steady_ms
    ]
    old, new = (time.warm_up_ms for time in times)
    if new > 2 * old and new - old > _WORTH_A_NOTE * times[1].steady_ms and new - old > _WARM_UP_MS:
        notes.append(
            f"Not part of a step: oneDNN's time in the warm-up, {duration(old)} → {duration(new)}."
        )
    return notes


def _unmatched(changes: pl.DataFrame) -> list[str]:
    was, now = (changes[f"sig_{side}"].is_not_null() for side in ("before", "after"))
    if (was & now).any() or not (was.any() and now.any()):
        return []
    is_retyped = (changes.group_by("kind", "problem").n_unique()["dtype"] > 1).any()
    but = ": the same shapes ran in other data types" if is_retyped else ""
    return [f"The logs have no problem in common{but}."]
