"""Compares two runs: the time of a step, and what explains its change."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from dnntool.analysis.diff import explain
from dnntool.analysis.diff.changes import compare_kernels, module_names
from dnntool.analysis.diff.compared import Measured, compare
from dnntool.analysis.diff.explain import KindChange
from dnntool.analysis.diff.runs import Run
from dnntool.analysis.diff.step_time import WALL, StepTime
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
    steps: tuple[KindChange, ...]  # the kinds of step that were paired, if both runs are recorded
    # Where operators were recorded: by (library, operator or module), name, status, ms_before,
    # ms_after and delta_ms. The rows of each `by` add up to a `unit`, largest change first.
    explanation: pl.DataFrame

    @property
    def change(self) -> float | None:
        """Returns the change in the time of a step (0.1 is 10% slower), or None if incomparable."""
        return None if self.incomparable else self.after.step_ms / self.before.step_ms - 1

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(STATUSES, 0) | dict(self.changes["status"].value_counts().rows())

    def by(self, grouping: str) -> pl.DataFrame:
        """Returns the rows of `explanation` for `library`, `operator` or `module`."""
        if grouping not in explain.GROUPINGS:
            raise DnntoolError(f"choose from {', '.join(explain.GROUPINGS)}, not {grouping!r}")
        return self.explanation.filter(by=grouping).drop("by")

    def to_json(self) -> dict[str, Any]:
        names = ("unit", "basis", "change", "noise", "incomparable", "shift", "counts")
        return {
            "before": asdict(self.before),
            "after": asdict(self.after),
            **{name: getattr(self, name) for name in names},
            "notes": list(self.notes),
            "steps": list(map(asdict, self.steps)),
            **{f"by_{name}": self.by(name).to_dicts() for name in explain.GROUPINGS},
            "changes": self.changes.to_dicts(),
        }


def diff(before: Trace, after: Trace, *, threshold: float = THRESHOLD) -> Diff:
    """Compares two runs. A problem that moved by less than `threshold` or the noise is `same`."""
    if not 0 <= threshold < math.inf:
        raise DnntoolError(f"the threshold must be 0 or more, not {threshold}")
    op = _compared_op(before, after)
    runs = Run(before, op, "first"), Run(after, op, "second")
    compared = compare(runs)
    old, new = compared.sides
    changes, shift, unchanged = compare_kernels(old.kernels, new.kernels, threshold)
    changes = changes.with_columns(modules=module_names(changes, before, after))
    cause, times = compared.incomparable, [old.time, new.time]
    for run, time in zip(runs, times, strict=True):
        if not (cause or time.ms):
            cause = (
                f"the selected calls of the {run.name} log run only in its warm-up, or not at all"
            )
    noise, notes, explanation = 0.0, compared.notes, pl.DataFrame(schema=explain.SCHEMA)
    if not cause:
        noise = 2 * math.hypot(*(time.error_ms for time in times)) / times[0].ms
        notes += _left_out(runs, times)
        if old.shares is not None and new.shares is not None:
            explanation = explain.explained(old.shares, new.shares, noise, threshold)
    return Diff(
        changes,
        _side(runs[0], old, compared.basis),
        _side(runs[1], new, compared.basis),
        compared.unit,
        compared.basis,
        cause,
        noise,
        shift or None,
        unchanged,
        tuple(dict.fromkeys([*notes, *_unmatched(changes)])),
        tuple(compared.kinds),
        explanation,
    )


def _compared_op(before: Trace, after: Trace) -> str:
    """Returns exec, or graph_exec if a log has only graph partitions."""

    def both_have(op: str) -> bool:
        return all((trace.events["op"] == op).any() for trace in (before, after))

    return "graph_exec" if not both_have("exec") and both_have("graph_exec") else "exec"


def _side(run: Run, measured: Measured, basis: str) -> Side:
    sources, kernels, time = run.trace.sources, measured.kernels, measured.time
    paths = list(dict.fromkeys(source.path for source in sources))
    version, isa, threads = (
        " / ".join(dict.fromkeys(str(v) for s in sources if (v := getattr(s.header, field))))
        for field in ("version", "isa", "threads")
    )
    total_ms = float((kernels["calls"] * kernels["ms"]).sum())
    return Side(
        name="".join(paths[:1]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else ""),
        version=version,
        isa=isa,
        threads=threads,
        exec_ms=run.exec_ms,
        calls=int(kernels["count"].sum()),
        iterations=measured.iterations,
        period=measured.period,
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
