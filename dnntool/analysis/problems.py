"""The distinct problems of a Trace, ready to be run again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import polars as pl

from dnntool.analysis.modernize import NotRunnable, modernize
from dnntool.errors import DnntoolError, NotationError
from dnntool.model import Problem
from dnntool.model.impl import ASKED
from dnntool.trace import Trace, tables
from dnntool.trace.read.benchdnn import NOT_READ
from dnntool.trace.trace import problem_of

_FROM_ROW = ("sig", "engine", "impl", "calls", "total_ms", "median_ms", "min_ms")


@dataclass(frozen=True)
class Logged:
    """What the log says about one signature."""

    sig: int
    text: str  # the problem in today's notation
    kind: str
    shape: str
    engine: str
    impl: str
    calls: int  # 0 if it was only created
    total_ms: float
    median_ms: float | None
    min_ms: float | None

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.sig,
            "problem": self.text,
            "kind": self.kind,
            "logged_impl": self.impl,
            "calls": self.calls,
            "logged_ms": self.median_ms,
            "logged_min_ms": self.min_ms,
            "logged_total_ms": self.total_ms,
        }


@dataclass(frozen=True)
class LoggedProblem(Logged):
    problem: Problem  # as oneDNN 3.x means it, with the logged layouts
    notes: tuple[str, ...]  # what had to be assumed


@dataclass(frozen=True)
class Skipped:
    logged: Logged
    reason: str

    @property
    def problem(self) -> str:
        return self.logged.text

    def to_json(self) -> dict[str, Any]:
        return {**self.logged.to_json(), "reason": self.reason}


@dataclass(frozen=True)
class LoggedProblems:
    runnable: tuple[LoggedProblem, ...]
    skipped: tuple[Skipped, ...]
    left_out: int  # cheaper than the first `limit` runnable ones, and not looked at


def logged_problems(trace: Trace, limit: int | None = None) -> LoggedProblems:
    """Return the problems, costliest first, then those that were created and never executed."""
    if limit is not None and limit < 1:
        raise DnntoolError(f"the number of problems must be at least 1, not {limit}")
    rows = _totals(trace)
    runnable: list[LoggedProblem] = []
    skipped = []
    for row in rows.iter_rows(named=True):
        if len(runnable) == limit:
            break
        problem = problem_of(row)
        fields: dict[str, Any] = {name: row[name] for name in _FROM_ROW}
        fields |= {"text": str(problem), "kind": problem.kind, "shape": problem.shape.text}
        try:
            if row["prop"] == NOT_READ:
                fields["text"] = row["problem"]
                raise NotRunnable(row["aux"])
            if "2" in row["engine"].partition(":")[0]:
                raise NotRunnable(f"it copies between devices ({row['engine']})")
            modern, notes = modernize(problem)
            runnable.append(LoggedProblem(**fields, problem=modern, notes=notes))
        except (NotRunnable, NotationError) as error:
            skipped.append(Skipped(Logged(**fields), str(error)))
    left_out = rows.height - len(runnable) - len(skipped)
    return LoggedProblems(tuple(runnable), tuple(skipped), left_out)


def _totals(trace: Trace) -> pl.DataFrame:
    is_exec = pl.col("op") == "exec"
    was_timed = pl.col("sig").is_in(trace.signatures.filter(impl=ASKED)["sig"].implode()).not_()
    ms, calls = pl.when(is_exec & was_timed).then("ms"), tables.occurrences(trace.events, is_exec)
    totals = (
        trace.events.lazy()
        .filter(is_exec | (pl.col("op") == "create"))
        .group_by("sig")
        .agg(calls=calls, total_ms=ms.sum(), median_ms=ms.median(), min_ms=ms.min())
        .join(trace.signatures.lazy(), on="sig")
    )
    # A create line with `*` for a size is the same primitive as the exec lines that have the size.
    is_template = (pl.col("calls") == 0) & pl.col("problem").str.contains("*", literal=True)
    was_executed = (pl.col("calls").sum() > 0).over("kind", "impl", "attrs")
    ranked = totals.filter(~(is_template & was_executed))
    return ranked.sort("total_ms", "calls", "sig", descending=[True, True, False]).collect()
