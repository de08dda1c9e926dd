"""Measures the steady time of each problem in the two runs of a diff."""

from __future__ import annotations

import polars as pl

from dnntool.analysis.diff import noise
from dnntool.analysis.diff.align import Weights
from dnntool.analysis.diff.loop_steps import Steps
from dnntool.analysis.diff.runs import Run
from dnntool.analysis.twins import twin_keys
from dnntool.model import patterns
from dnntool.trace import tables
from dnntool.trace.fields import with_derived

_ms, _calls = pl.col("ms"), pl.col("calls")


def steady_kernels(run: Run, weight: pl.Expr) -> pl.DataFrame:
    """Returns the executed signatures, with ms (of a call), its error, and calls in one unit.

    `weight` says how much each selected event counts in one unit.
    """
    rows = _by_signature(run, weight).join(run.trace.signatures, on="sig")
    if run.op == "graph_exec":  # a partition's id changes from run to run, and its ops lack sizes
        dims = pl.col("mds").str.extract_all(patterns.GRAPH_TENSOR_DIMS)
        sizes = dims.list.join("").str.replace_all(r":[a-z]+", "").str.strip_prefix(":")
        rows = rows.with_columns(aux=pl.lit(""), problem=pl.col("problem") + " " + sizes)
    return with_derived(rows, ["dtype", "layout"])


def paired_problems(old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the problems in each run's `steady_kernels`, ready to be joined on key and nth.

    One problem may run as several primitives, such as the reorders there and back. If both runs
    have as many they are paired, by layout or else in order of appearance; if not, pooled.
    """

    old, new = _with_keys(old, new)

    def variants(kernels: pl.DataFrame) -> pl.DataFrame:
        return kernels.group_by("key").agg(
            count=pl.len(), layouts=(pl.col("layout").hash() // 1024).sum()
        )

    both = variants(old).join(variants(new), on="key", suffix="_new")
    paired = both.filter(pl.col("count") == pl.col("count_new"), pl.col("count") > 1)
    paired = paired.select("key", by_layout=pl.col("layouts") == pl.col("layouts_new"))

    def problems(kernels: pl.DataFrame) -> pl.DataFrame:
        rows = kernels.join(paired, on="key", how="left")
        rows = rows.sort(pl.when("by_layout").then("layout"), "line", "sig")
        nth = pl.when(pl.col("by_layout").is_not_null()).then(pl.int_range(pl.len()).over("key"))
        return _pooled(rows.with_columns(nth=nth.fill_null(0)))

    return problems(old), problems(new)


def _pooled(kernels: pl.DataFrame) -> pl.DataFrame:
    """Merges the primitives of each problem: the costliest names it, and times are averaged."""
    described = ["sig", "kind", "prop", "dtype", "problem", "attrs", "aux"]
    is_alone = kernels.select(pl.len().over("key", "nth") == 1).to_series()
    weight = pl.when(_calls > 0).then(_calls).otherwise(1)
    groups = kernels.filter(~is_alone).sort("sum_ms", "sig", descending=[True, False])
    pooled = groups.group_by("key", "nth").agg(
        pl.col(described).first(),
        _calls.sum(),
        pl.col("impl", "layout").unique(maintain_order=True).str.join(" | "),
        pl.when(_ms.count() > 0).then((pl.col("ms", "fastest") * weight).sum() / weight.sum()),
        error=((_ms * weight * pl.col("error")).sum() / (_ms * weight).sum()).fill_nan(0),
    )
    return pl.concat([kernels.filter(is_alone).select(pooled.columns), pooled])


def _with_keys(old: pl.DataFrame, new: pl.DataFrame) -> list[pl.DataFrame]:
    """Adds each kernel's key, and drops warm-up kernels whose problem has a steady one."""
    keys = twin_keys(pl.concat([rows.select(tables.INFO_FIELDS) for rows in (old, new)]))
    keyed = old.with_columns(keys.head(old.height)), new.with_columns(keys.slice(old.height))
    return [rows.filter((_calls > 0) | (_calls.sum().over("key") == 0)) for rows in keyed]


def _by_signature(run: Run, weight: pl.Expr) -> pl.DataFrame:
    """Returns each signature's steady calls and time; 0 calls if it ran only in the warm-up."""
    execs = run.selected.events.lazy().with_columns(weight=weight).filter(pl.col("op") == run.op)
    groups = execs.group_by("sig", is_steady=pl.col("weight") > 0).agg(
        count=pl.len(),
        calls=pl.sum("weight"),
        line=pl.min("line"),
        sum_ms=_ms.sum(),
        ms=_ms.quantile(0.5, "lower"),  # of two calls, the first is cold
        quartile=_ms.quantile(0.25, "lower"),
        fastest=_ms.min(),
    )
    rows = groups.with_columns(pl.min("fastest").over("sig"))
    rows = rows.sort("is_steady").unique("sig", keep="last")
    error = noise.relative_error(pl.col("count"), pl.col("quartile"), _ms)
    steady = pl.col("is_steady")
    cold = pl.when(steady).then(error).otherwise(error.clip(noise.COLD_ERROR))
    calls = _calls.round_sig_figs(9)  # a sum of many fractions is not exact
    return rows.select(
        "sig", "line", "ms", "fastest", "sum_ms", calls, pl.col("count") * steady, error=cold
    ).collect()


def call_weight(weights: Weights, sources: int) -> pl.Expr:
    """Returns how much a call counts in one unit of the diff: 0 outside the steady steps."""
    loops: dict[int, list[Steps]] = {}
    for steps in weights:
        loops.setdefault(steps.source, []).append(steps)
    total = pl.col("line") * 0.0
    for nth in range(max(map(len, loops.values()), default=0)):
        rows = [(0, 0, 0.0)] * sources
        for source, of_source in loops.items():
            for steps in of_source[nth : nth + 1]:
                rows[source] = steps.lines[0], steps.lines[-1], weights[steps] / len(steps.wall_ms)
        table = pl.DataFrame(rows, {"a": pl.UInt32, "b": pl.UInt32, "c": float}, orient="row")
        after, last, weight = (pl.lit(column).gather(pl.col("source")) for column in table)
        total += pl.col("line").is_between(after, last, closed="right") * weight
    return total
