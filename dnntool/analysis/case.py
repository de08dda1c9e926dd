"""The input of `doctor`'s rules, and helpers for writing their findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from dnntool.analysis.cache import CacheUse, cache_use
from dnntool.analysis.dispatch import Dispatch, why
from dnntool.analysis.dispatch.setting import Setting
from dnntool.analysis.identity import weights_dims
from dnntool.analysis.phases import Phases, phases
from dnntool.analysis.summary.breakdown import totals_by_signature
from dnntool.analysis.units import counted, duration
from dnntool.model import Evidence, Finding
from dnntool.trace import Trace
from dnntool.trace.fields import form_of
from dnntool.trace.tables import collected

STALL_FACTOR = 5
STALL_CALLS = 4  # fewer calls have no usual time
STALL_MS = 1.0  # page faults and cold caches stay below this
_SHORT_STALL_FACTOR, _SHORT_STALL_MS = 20, 0.25  # a shorter delay must be this many times the call
EVIDENCE_ROWS = 4
_MOSTLY_STALLED = 20  # a median this far above the fastest tenth is itself a stall

Row = dict[str, Any]
_ms = pl.col("ms")


@dataclass(frozen=True)
class Claim(Finding):
    """A finding that lists its time by signature, so that no other finding counts it again."""

    # Its columns are sig, op and ms.
    parts: pl.DataFrame = field(default_factory=pl.DataFrame, compare=False, repr=False)
    overlap_ms: float = 0.0  # left out of cost_ms, because a costlier finding has it


@dataclass(frozen=True)
class TimeOutside(Finding):
    """A finding about time outside oneDNN. Its share is of the whole run."""

    recurring_ms: float = 0.0  # the part that is known to be in the steps, and not start-up


def claim(
    rule: str,
    message: str,
    remedy: str,
    rows: pl.DataFrame,
    evidence: Iterable[Evidence],
    op: str = "exec",
    **details: Any,
) -> Claim:
    """Builds a Claim from `rows`, whose cost_ms column is the time at stake in each sig.

    Claims overlap only within one `op`: exec, stall, create (first builds), rebuild or lookup.
    """
    parts = rows.group_by("sig").agg(op=pl.lit(op), ms=pl.sum("cost_ms"))
    cost = float(parts["ms"].sum())
    return Claim(rule, message, remedy, cost, 0.0, tuple(evidence), details, parts)


def cite(rows: pl.DataFrame, describe: Callable[[Row], str]) -> list[Evidence]:
    """Returns evidence for the costliest of `rows`, which have sig, cost_ms, source and line."""
    costliest = rows.top_k(EVIDENCE_ROWS, by=["cost_ms", "sig"], reverse=[False, True])
    return [
        Evidence(describe(row), row["line"], row["source"], row["sig"])
        for row in costliest.sort("cost_ms", "sig", descending=[True, False]).iter_rows(named=True)
    ]


def named(row: Row) -> str:
    """Names a signature, as in `convolution mb1_ic3... on jit:avx2`."""
    return f"{row['kind']} {row['problem']}" + (f" on {row['impl']}" if row["impl"] else "")


def converted(row: Row) -> str:
    """Describes a row of `Case.reorders`."""
    return (
        f"{row['problem']} from {row['before']} to {row['after']}: "
        f"{counted(row['calls'], 'call')} of {duration(row['usual_ms'])}"
    )


class Case:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.notes: list[str] = []  # rules add what they could not judge, and why

    def collected(self, query: pl.LazyFrame) -> pl.DataFrame:
        """Runs a query over the events, in the way that is fastest for their number."""
        return collected(query, self.trace.events)

    @cached_property
    def totals(self) -> pl.DataFrame:
        """Returns calls, untimed and ms for each sig and op."""
        return totals_by_signature(self.trace)

    @cached_property
    def total_ms(self) -> float:
        """Returns the time in execution and creation, counting a graph's primitives once."""
        ms = dict(self.totals.group_by("op").agg(_ms.sum()).rows())
        pairs = (("exec", "graph_exec"), ("create", "graph_compile"))
        return sum(max(ms.get(op, 0.0) for op in pair) for pair in pairs)

    @cached_property
    def steady_ms(self) -> float:
        """Returns `total_ms` without the start-up: the warm-up, or else all creation."""
        if not (self.phases.found and self.phases.steady_ms):
            return self.phases.steady_ms or self.total_ms
        late = self.cache.creates.lazy().filter(self.phases.is_steady)
        return self.phases.steady_ms + self.collected(late.select(_ms.sum())).item()

    @cached_property
    def phases(self) -> Phases:
        return phases(self.trace)

    @cached_property
    def cache(self) -> CacheUse:
        return cache_use(self.trace)

    @cached_property
    def dispatch(self) -> Dispatch:
        return why(self.trace)

    @cached_property
    def setting(self) -> Setting:
        return Setting.of(self.trace)

    @property
    def execs(self) -> pl.LazyFrame:
        return self.trace.events.lazy().filter(pl.col("op") == "exec")

    @property
    def processes(self) -> pl.Expr:
        """Returns an expression for the number of processes that wrote to a row's source."""
        counts = [source.header.processes for source in self.trace.sources]
        return pl.lit(pl.Series(counts, dtype=pl.UInt32).clip(1)).gather(pl.col("source"))

    @cached_property
    def timings(self) -> pl.DataFrame:
        """Returns calls, times and the first and last line of each source and sig."""
        is_one = len(self.trace.sources) == 1
        groups = self.execs.group_by("sig" if is_one else ["source", "sig"])
        rows = groups.agg(
            calls=pl.len(),
            ms=_ms.sum(),
            median_ms=_ms.median(),
            low_ms=_ms.quantile(0.1, "lower"),
            line=pl.min("line"),
            last_line=pl.max("line"),
        )
        if is_one:
            rows = rows.with_columns(source=pl.lit(0, pl.UInt32))
        steady = (
            self.execs.filter(self.phases.is_steady)
            .group_by("source", "sig")
            .agg(steady_calls=pl.len(), steady_ms=_ms.sum())
        )
        rows = rows.join(steady, on=["source", "sig"], how="left")
        middle, low = pl.col("median_ms"), pl.col("low_ms")
        usual = pl.when(middle > _MOSTLY_STALLED * low, low > 0).then(low).otherwise(middle)
        rows = rows.with_columns(pl.col("steady_calls", "steady_ms").fill_null(0), usual_ms=usual)
        return self.collected(rows.sort("source", "line"))

    @cached_property
    def stalls(self) -> pl.DataFrame:
        """Returns the calls that took far longer than usual, leaving out cold first calls."""
        known = self.timings.lazy().filter(pl.col("calls") >= STALL_CALLS)
        known = known.select("source", "sig", "usual_ms", first_line="line")
        slow = self.execs.filter(_ms > _SHORT_STALL_MS).join(known, on=["source", "sig"])
        usual = pl.col("usual_ms")
        slow = slow.filter(
            _ms > STALL_FACTOR * usual,
            (_ms > usual + STALL_MS) | (_ms > _SHORT_STALL_FACTOR * usual),
            pl.col("line") > pl.col("first_line"),
        )
        # Each further process that shares a source has a first call of its own.
        slow = slow.filter(pl.col("line").rank("ordinal").over("source", "sig") >= self.processes)
        slow = slow.select("sig", "source", "line", "ms", "usual_ms", cost_ms=_ms - usual)
        return self.collected(slow)

    @cached_property
    def kernels(self) -> pl.DataFrame:
        """Returns a row for each executed signature, costliest first.

        A row has the signature's fields, calls, ms, steady_calls, steady_ms, usual_ms (of a call),
        low_ms (of the fastest tenth), own_ms (`ms` without stalls), and the source, line and
        last_line of its calls.
        """
        calls = pl.col("calls")
        totals = self.timings.group_by("sig").agg(
            pl.col("calls", "steady_calls", "ms", "steady_ms").sum(),
            pl.col("source", "line", "last_line").first(),
            pl.min("low_ms"),
            usual_ms=(pl.col("usual_ms") * calls).sum() / calls.sum(),
        )
        stalled = self.stalls.group_by("sig").agg(stall_ms=pl.sum("cost_ms"))
        rows = totals.join(stalled, on="sig", how="left").join(self.trace.signatures, on="sig")
        rows = rows.with_columns(own_ms=_ms - pl.col("stall_ms").fill_null(0)).drop("stall_ms")
        return rows.sort("ms", "sig", descending=[True, False])

    @cached_property
    def reorders(self) -> pl.DataFrame:
        """Returns the reorders, with forms `before` and `after` (`f32 abcd`) and `is_weights`."""
        rows = self.kernels.filter(kind="reorder")
        rows = rows.with_columns(before=form_of("src|in"), after=form_of("dst|out"))
        rows = rows.filter(pl.col("before") != pl.col("after"))
        if rows.is_empty():
            return rows.with_columns(is_weights=False)
        known = pl.col("problem").is_in(self.weights["dims"].implode())
        rnn_like = pl.col("problem").str.contains(r"^\d+x[12]x\d+x[1-4]x\d+$")
        has_rnn = (self.kernels["kind"] == "rnn").any()
        return rows.with_columns(is_weights=known | (rnn_like & has_rnn))

    @cached_property
    def weights(self) -> pl.DataFrame:
        """Returns the kernels with weights, and the `dims` and `form` that a reorder prints."""
        rows = self.kernels.with_columns(dims=weights_dims()).drop_nulls("dims")
        return rows.with_columns(form=form_of("wei|fwei"))

    @cached_property
    def first_builds(self) -> pl.DataFrame:
        """Returns each signature that was built, with the source, line and ms of that build."""
        state = pl.col("cache")
        built = self.trace.events.lazy().filter(
            pl.col("op").is_in(["create", "graph_compile"]), state.ne_missing("cache_hit")
        )
        firsts = built.group_by("sig").agg(pl.col("op", "source", "line", "ms").first())
        return self.collected(firsts).join(self.trace.signatures, on="sig").sort("sig")
