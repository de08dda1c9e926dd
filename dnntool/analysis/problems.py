"""The distinct problems of a Trace, ready to be run again."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import polars as pl

from dnntool.analysis.modernize import NotRunnable, modernize
from dnntool.analysis.summary.whole_step import executions
from dnntool.errors import DnntoolError, NotationError
from dnntool.model import Problem
from dnntool.model.impl import ASKED
from dnntool.trace import Trace
from dnntool.trace.read.benchdnn import NOT_READ
from dnntool.trace.tables import REPEATS
from dnntool.trace.trace import problem_of

_TIMES = ("total_ms", "median_ms", "min_ms", "low_ms")
_FROM_ROW = ("sig", "engine", "impl", "calls", *_TIMES, "is_mkl", "threads")
_THREADS = pl.col("extra").str.extract(r"\bnthr:0*([1-9][0-9]{0,3})\b").cast(pl.Int64)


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
    low_ms: float | None  # the lower quartile
    is_mkl: bool
    threads: int | None  # only MKL logs them for each call; inside a parallel region they are 1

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
            "logged_threads": self.threads,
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


def logged_problems(
    trace: Trace,
    limit: int | None = None,
    *,
    ids: Collection[int] | None = None,
    with_mkl: bool = False,
) -> LoggedProblems:
    """Return the problems, costliest first, then those that were created and never executed.

    `ids` limits them to these signatures. Calls that only sampled steps log count for all steps.
    """
    if limit is not None and limit < 1:
        raise DnntoolError(f"the number of problems must be at least 1, not {limit}")
    rows = _totals(trace)
    if ids is not None:
        rows = rows.filter(pl.col("sig").is_in(list(ids)))
    if not with_mkl:
        rows = rows.filter(~pl.col("is_mkl"))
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
            if row["is_mkl"] and problem.kind != "matmul":
                raise NotRunnable("MKL's line does not give the sizes of a matrix product")
            modern, notes = modernize(problem)
            runnable.append(LoggedProblem(**fields, problem=modern, notes=notes))
        except (NotRunnable, NotationError) as error:
            skipped.append(Skipped(Logged(**fields), str(error)))
    left_out = rows.height - len(runnable) - len(skipped)
    return LoggedProblems(tuple(runnable), tuple(skipped), left_out)


def _totals(trace: Trace) -> pl.DataFrame:
    is_asked = pl.col("sig").is_in(trace.signatures.filter(impl=ASKED)["sig"].implode())
    calls = executions(trace).with_columns(ms=pl.when(~is_asked).then("ms"))
    if REPEATS not in calls.collect_schema():
        calls = calls.with_columns(pl.lit(1, pl.Int64).alias(REPEATS))
    ms, repeats = pl.col("ms"), pl.col(REPEATS)
    executed = calls.group_by("sig").agg(
        calls=repeats.sum(),
        total_ms=(ms * repeats).sum(),
        median_ms=_quantile(0.5),
        min_ms=ms.min(),
        low_ms=_quantile(0.25),
    )
    created = trace.events.lazy().filter(op="create").select("sig").unique()
    totals = (
        executed.join(created, on="sig", how="full", coalesce=True)
        .with_columns(pl.col("calls", "total_ms").fill_null(0))
        .join(trace.events.lazy(), on="sig", how="semi")
        .join(trace.signatures.lazy(), on="sig")
        .with_columns(is_mkl=pl.col("component") == "mkl")
        .with_columns(threads=pl.when("is_mkl").then(_THREADS))
    )
    # A create line with `*` for a size is the same primitive as the exec lines that have the size.
    is_template = (pl.col("calls") == 0) & pl.col("problem").str.contains("*", literal=True)
    was_executed = (pl.col("calls").sum() > 0).over("kind", "impl", "attrs")
    ranked = totals.filter(~(is_template & was_executed))
    return ranked.sort("total_ms", "calls", "sig", descending=[True, True, False]).collect()


def _quantile(share: float) -> pl.Expr:
    """Return a quantile of a group's times, in which a row counts as often as it repeats."""
    ms, repeats = pl.col("ms"), pl.col(REPEATS)
    is_repeated = repeats.max() > 1
    reached = repeats.sort_by(ms, nulls_last=True).cum_sum() >= share * repeats.sum()
    weighted = ms.sort(nulls_last=True).filter(reached).first()
    return pl.when(is_repeated).then(weighted).otherwise(ms.quantile(share, "linear"))
