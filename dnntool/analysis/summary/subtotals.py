"""Recomputes a summary's totals for some signatures, without another pass over the events."""

from dataclasses import replace

import polars as pl

from dnntool.analysis.summary import Summary, Total
from dnntool.trace import Trace
from dnntool.trace.fields import with_derived


def subtotals(trace: Trace) -> pl.DataFrame:
    """Returns calls, untimed and ms by id, op and cache, with each id's fields, costliest first."""
    ms = pl.col("ms")
    groups = trace.events.lazy().group_by("op", "cache", id="sig")
    rows = groups.agg(calls=pl.len(), untimed=ms.null_count(), ms=ms.sum()).collect()
    rows = rows.hstack(trace.signatures["kind", "impl", "mds", "problem"][rows["id"]])
    return with_derived(rows, ["family", "dtype"]).sort(-ms, "id")


def summary_of(rows: pl.DataFrame, whole: Summary) -> Summary:
    """Returns `whole` with the totals of `rows`. Its `by_kind` has sums only, and no medians."""
    sums, share = pl.col("calls", "ms").sum(), (pl.col("ms") / pl.col("ms").sum()).fill_nan(0)
    executed = rows.filter(op="exec").with_columns(share=share)

    def shares(field: str) -> pl.DataFrame:
        return executed.group_by(field).agg(sums, pl.sum("share")).sort(-pl.col("ms"), field)

    def totals(part: pl.DataFrame, field: str) -> dict[str, Total]:
        found = part.drop_nulls(field).group_by(field).agg(sums).sort(field)
        return {name: Total(calls, ms) for name, calls, ms in found.rows()}

    return replace(
        whole,
        by_op=totals(rows, "op"),
        by_cache=totals(rows.filter(op="create"), "cache"),
        untimed_calls=int(executed["untimed"].sum()),
        by_kind=shares("kind"),
        by_family=shares("family"),
        hotspots=executed.select(whole.hotspots.columns).head(whole.hotspots.height),
    )
