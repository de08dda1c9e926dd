"""Groups calls by any fields, and ranks the groups by time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from dnntool.analysis.steps.attribution import field_of
from dnntool.analysis.steps.parts import has_operators
from dnntool.analysis.summary.whole_step import covers_whole_steps, executions, selected_parts
from dnntool.errors import DnntoolError
from dnntool.model import Result
from dnntool.trace import Trace, tables
from dnntool.trace.fields import EVENT_FIELDS, PLACE_FIELDS, field_names, with_derived
from dnntool.trace.remembered import once_per_trace
from dnntool.trace.tables import collected, occurrences, total_ms

STATISTICS = ("calls", "ms", "share", "mean_ms", "median_ms", "p95_ms", "max_ms")
RATES = ("gflops", "gbps", "intensity")
DEFAULT_FIELDS = ("id", "kind", "impl", "dtype", "problem")
MAX_RATED_SIGNATURES = 2000  # counting operations parses each problem


@dataclass(frozen=True)
class Breakdown(Result):
    by: tuple[str, ...]
    rows: pl.DataFrame  # `by`, STATISTICS and RATES
    groups: int  # before the limit
    calls: int
    ms: float
    covers: str = "calls"  # of oneDNN and MKL; or "steps", for all the time in them
    is_estimated: bool = False  # in part or whole, from sampled steps

    def to_json(self) -> dict[str, Any]:
        totals = {"groups": self.groups, "calls": self.calls, "ms": self.ms}
        basis = {"covers": self.covers, "is_estimated": self.is_estimated}
        return {"by": list(self.by), **totals, **basis, "rows": self.rows.to_dicts()}


def top(
    trace: Trace,
    by: str | Iterable[str] = DEFAULT_FIELDS,
    *,
    op: str = "exec",
    sort: str = "ms",
    limit: int | None = None,
) -> Breakdown:
    fields = field_names(by)
    if sort not in (*STATISTICS, *fields):
        raise DnntoolError(f"cannot sort by {sort!r}; choose from {', '.join(STATISTICS)}")
    events, groups = grouped(trace, fields, op)
    rows = statistics(events, groups)
    shown = rows.sort(sort, descending=sort in STATISTICS, nulls_last=True, maintain_order=True)
    shown = shown.head(rows.height if limit is None else limit)
    rated = rates(trace, call_counts(events), shown["group"])
    shown = shown.join(rated, on="group", how="left", maintain_order="left")
    calls, ms = rows.select(pl.col("calls", "ms").sum()).row(0)
    covers = "steps" if covers_whole_steps(trace, fields, op) else "calls"
    is_estimated = has_operators(trace) and tables.REPEATS in events.collect_schema()
    totals = rows.height, calls, ms, covers, is_estimated
    return Breakdown(tuple(fields), shown.drop("group"), *totals)


def grouped(
    trace: Trace, fields: list[str], op: str = "exec", *, with_mkl: bool = True
) -> tuple[pl.LazyFrame, pl.DataFrame]:
    """Returns the events of `op`, each with a `group` number, and the `fields` of each group.

    Where `covers_whole_steps`, a row is what one call of an operator spends in that group.
    """
    if op not in tables.Op.categories:
        raise DnntoolError(
            f"unknown operation {op!r}; choose from {', '.join(tables.Op.categories)}"
        )
    if covers_whole_steps(trace, fields, op):
        return _grouped_parts(trace, fields)
    if op == "exec" and with_mkl:
        return _grouped(trace, executions(trace), fields)
    return _grouped(trace, trace.events.lazy().filter(pl.col("op") == op), fields)


def _grouped_parts(trace: Trace, fields: list[str]) -> tuple[pl.LazyFrame, pl.DataFrame]:
    # Time in no call of oneDNN or MKL gets a blank signature after the others.
    blank = trace.signatures.height
    row = dict.fromkeys(tables.SIGNATURE_FIELDS, "") | {"sig": blank}
    signatures = pl.concat([trace.signatures, pl.DataFrame([row], trace.signatures.schema)])
    parts = selected_parts(trace).lazy().with_columns(pl.col("sig").fill_null(blank))
    parts, groups = _grouped(trace.but(signatures=signatures), parts, fields)
    tells_calls_apart = bool(set(fields) - {"source", "step", "module", "operator"})
    calls = parts.group_by("group", "piece", "call", *(["line"] if tells_calls_apart else []))
    ms = (pl.col("ms") * pl.col("scale")).sum()
    rows = calls.agg(pl.first("source", "start", tables.REPEATS), ms)
    if "id" in fields:
        groups = groups.with_columns(pl.col("id").replace(blank, None))
    no_rates = {"sig": pl.lit(None, pl.UInt32), "op": pl.lit(None, tables.Op)}
    return rows.collect().lazy().with_columns(**no_rates), groups


def _grouped(
    trace: Trace, events: pl.LazyFrame, fields: list[str]
) -> tuple[pl.LazyFrame, pl.DataFrame]:
    of_signature = [field for field in fields if field not in EVENT_FIELDS]
    signatures = with_derived(trace.signatures.rename({"sig": "id"}), of_signature)
    if "id" in fields:
        groups = signatures.select(*of_signature, group="id")
        events = events.with_columns(group="sig")
    else:
        first = pl.col("id").first().over(of_signature) if of_signature else pl.col("id") * 0
        signatures = signatures.with_columns(group=first)
        groups = signatures.filter(pl.col("id") == pl.col("group")).select(*of_signature, "group")
        events = events.with_columns(group=pl.lit(signatures["group"]).gather(pl.col("sig")))
    if of_event := [field for field in fields if field in EVENT_FIELDS]:
        rows = events.collect()
        rows = rows.with_columns(field_of(trace, rows, f) for f in fields if f in PLACE_FIELDS)
        keys = ["group", *of_event]
        finer = rows.select(keys).unique(maintain_order=True).with_row_index("finer")
        joined = rows.lazy().join(finer.lazy(), on=keys, nulls_equal=True, maintain_order="left")
        events = joined.with_columns(group="finer").drop("finer")
        groups = finer.join(groups, on="group").with_columns(group="finer")
        if "source" in fields:
            groups = groups.with_columns(trace.source_names[groups["source"]])
        if "cache" in fields:
            groups = groups.with_columns(pl.col("cache").cast(pl.String).fill_null(""))
    return events, groups.select(*fields, "group")


def tidied(rows: pl.DataFrame) -> pl.DataFrame:
    """Rounds off the last digits of sums, which depend on the order in which threads added."""
    return rows.with_columns(pl.col(pl.Float64).round_sig_figs(11))


def statistics(events: pl.LazyFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """Returns STATISTICS for each group from `grouped` that has events, costliest first.

    Times repeat, since oneDNN's clock is coarse, so a count of each takes little memory.
    """
    ms, count = pl.col("ms"), pl.col("count")
    tally = events.group_by("group", "ms").agg(count=occurrences(events).cast(pl.Int64)).collect()
    tally = tally.sort("group", "ms", nulls_last=True)
    timed = count * ms.is_not_null()
    tally = tally.with_columns(through=timed.cum_sum())
    totals = tally.group_by("group", maintain_order=True).agg(
        calls=count.sum(), ms=(ms * count).sum(), max_ms=ms.max(), timed=timed.sum()
    )
    before = totals["timed"].cum_sum() - totals["timed"]

    def nth(rank: pl.Series) -> pl.Series:
        rows = tally["through"].search_sorted(before + rank.cast(pl.Int64), "right")
        return tally["ms"].gather(rows.clip(upper_bound=max(tally.height - 1, 0)))

    def quantile(fraction: float) -> pl.Series:
        """Returns each group's quantile, interpolated between the two nearest calls."""
        rank = (totals["timed"] - 1) * fraction
        low = nth(rank.floor())
        return low + (nth(rank.ceil()) - low) * (rank - rank.floor())

    if_timed = pl.when(pl.col("timed") > 0).then
    totals = totals.with_columns(
        mean_ms=if_timed(ms / pl.col("timed")),
        median_ms=if_timed(quantile(0.5)),
        p95_ms=if_timed(quantile(0.95)),
        share=(ms / ms.sum()).fill_nan(0),
    )
    rows = groups.join(tidied(totals), on="group").sort("ms", "group", descending=[True, False])
    return rows.select(*groups.columns, *STATISTICS)


@once_per_trace
def totals_by_cache(trace: Trace) -> pl.DataFrame:
    """Returns calls, untimed and ms for each sig, op and cache."""
    events = trace.events.lazy()
    untimed = occurrences(events, pl.col("ms").is_null())
    totals = events.group_by("sig", "op", "cache").agg(
        calls=occurrences(events), untimed=untimed, ms=total_ms(events)
    )
    return collected(totals, trace.events)


@once_per_trace
def totals_by_signature(trace: Trace) -> pl.DataFrame:
    """Returns calls, untimed and ms for each sig and op, costliest first."""
    totals = totals_by_cache(trace).group_by("sig", "op").agg(pl.sum("calls", "untimed", "ms"))
    return tidied(totals).sort("ms", "sig", "op", descending=[True, False, False])


def call_counts(events: pl.LazyFrame) -> pl.DataFrame:
    """Returns calls and ms of the timed executions from `grouped`, for each group and sig."""
    executed = events.filter(~pl.col("op").is_in(["create", "create_nested", "graph_compile"]))
    calls = occurrences(events, pl.col("ms").is_not_null())
    return executed.group_by("group", "sig").agg(calls=calls, ms=total_ms(events)).collect()


def rates(trace: Trace, counts: pl.DataFrame, groups: pl.Series) -> pl.DataFrame:
    """Returns RATES for the first of `groups`, as many as MAX_RATED_SIGNATURES allows.

    Each rate is taken over the calls whose operations or bytes can be counted.
    """
    ms = pl.col("ms")
    rank = groups.head(MAX_RATED_SIGNATURES).to_frame("group").with_row_index("rank")
    parts = counts.join(rank, on="group").sort("rank")
    if parts.height > MAX_RATED_SIGNATURES:
        parts = parts.filter(pl.col("rank") < parts["rank"][MAX_RATED_SIGNATURES])
    problems = [trace.problem(sig) for sig in parts["sig"]]
    parts = parts.with_columns(
        flops=pl.Series([p.flops and float(p.flops) for p in problems], dtype=pl.Float64),
        nbytes=pl.Series([p.nbytes and float(p.nbytes) for p in problems], dtype=pl.Float64),
    )
    flops, nbytes = pl.col("flops") * pl.col("calls"), pl.col("nbytes") * pl.col("calls")

    def ratio(top: pl.Expr, bottom: pl.Expr) -> pl.Expr:
        known = top.is_not_null() & bottom.is_not_null()
        total = bottom.filter(known).sum()
        return pl.when(total > 0).then(top.filter(known).sum() / total)

    rated = parts.group_by("group").agg(
        gflops=ratio(flops, ms) / 1e6, gbps=ratio(nbytes, ms) / 1e6, intensity=ratio(flops, nbytes)
    )
    return tidied(rated)
