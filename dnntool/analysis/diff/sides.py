"""Measures one side of a diff: the steady time of each problem in a run."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from dnntool.analysis.diff import noise
from dnntool.analysis.identity import problem_keys, weights_dims
from dnntool.analysis.phases import Phases, phases
from dnntool.model import patterns
from dnntool.trace import Trace
from dnntool.trace.fields import with_derived

_ms, _calls = pl.col("ms"), pl.col("calls")


@dataclass(frozen=True)
class Side:
    name: str
    version: str
    isa: str
    threads: str  # several, if its sources differ
    exec_ms: float  # of the whole log
    calls: int  # in the steady state
    iterations: int | None  # steady ones
    total_ms: float  # each problem's median time, times its calls in one unit of the diff


@dataclass(frozen=True)
class Run:
    trace: Trace
    kernels: pl.DataFrame  # signatures, with key, ms (a call), error, calls (steady), line
    layers: pl.DataFrame  # layer, calls, has_weights, is_reorder
    exec_ms: float
    has_loop: bool
    iterations: int | None  # steady ones, if each source has at most one loop
    is_exact: bool  # every iteration makes the same calls
    steady_ms: float  # of every steady call, stalls included
    steady_create_ms: float

    def side(self, total_ms: float) -> Side:
        sources = self.trace.sources
        paths = list(dict.fromkeys(source.path for source in sources))
        name = "".join(paths[:1]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        version, isa, threads = (
            " / ".join(dict.fromkeys(str(v) for s in sources if (v := getattr(s.header, field))))
            for field in ("version", "isa", "threads")
        )
        calls = int(self.kernels["calls"].sum())
        return Side(name, version, isa, threads, self.exec_ms, calls, self.iterations, total_ms)


def steady_runs(before: Trace, after: Trace) -> tuple[Run, Run]:
    """Measures the primitives of both logs, or their graph partitions if one has only those."""

    def both_have(op: str) -> bool:
        return all((trace.events["op"] == op).any() for trace in (before, after))

    op = "graph_exec" if not both_have("exec") and both_have("graph_exec") else "exec"
    return _steady_run(before, op), _steady_run(after, op)


def _steady_run(trace: Trace, op: str) -> Run:
    found = phases(trace)
    rows = _by_signature(trace, found, op).join(trace.signatures, on="sig")
    exec_ms = float(rows["all_ms"].sum())
    if op == "graph_exec":  # a partition's id changes from run to run, and its ops lack sizes
        dims = pl.col("mds").str.extract_all(patterns.GRAPH_TENSOR_DIMS)
        sizes = dims.list.join("").str.replace_all(r":[a-z]+", "").str.strip_prefix(":")
        rows = rows.with_columns(aux=pl.lit(""), problem=pl.col("problem") + " " + sizes)
    rows = with_derived(rows, ["dtype", "layout"])
    rows = rows.with_columns(problem_keys(rows))
    rows = rows.filter((_calls > 0) | (_calls.sum().over("key") == 0))
    creation = "create" if op == "exec" else "graph_compile"
    creates = trace.events.lazy().filter(pl.col("op") == creation, found.is_steady)
    is_single = len({loop.source for loop in found.loops}) == len(found.loops)
    iterations = sum(loop.steady_iterations for loop in found.loops) if is_single else 0
    return Run(
        trace=trace,
        kernels=rows,
        layers=_layers(rows),
        exec_ms=exec_ms,
        has_loop=found.found,
        iterations=iterations or None,
        is_exact=all(loop.order == "exact" for loop in found.loops),
        steady_ms=float(rows.filter(_calls > 0)["sum_ms"].sum()),
        steady_create_ms=creates.select(_ms.sum()).collect().item(),
    )


def paired_problems(old: Run, new: Run) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns each run's problems, ready to be joined on key and nth.

    One problem may run as several primitives, such as the reorders there and back. If both runs
    have as many they are paired, by layout or else in order of appearance; if not, pooled.
    """

    def variants(run: Run) -> pl.DataFrame:
        return run.kernels.group_by("key").agg(
            count=pl.len(), layouts=(pl.col("layout").hash() // 1024).sum()
        )

    both = variants(old).join(variants(new), on="key", suffix="_new")
    paired = both.filter(pl.col("count") == pl.col("count_new"), pl.col("count") > 1)
    paired = paired.select("key", by_layout=pl.col("layouts") == pl.col("layouts_new"))

    def problems(run: Run) -> pl.DataFrame:
        rows = run.kernels.join(paired, on="key", how="left")
        rows = rows.sort(pl.when("by_layout").then("layout"), "line", "sig")
        nth = pl.when(pl.col("by_layout").is_not_null()).then(pl.int_range(pl.len()).over("key"))
        return _pooled(rows.with_columns(nth=nth.fill_null(0)))

    return problems(old), problems(new)


def _pooled(kernels: pl.DataFrame) -> pl.DataFrame:
    """Merges the primitives of each problem: the costliest names it, and times are averaged."""
    described = ["sig", "kind", "prop", "dtype", "problem", "attrs", "aux"]
    is_alone = kernels.select(pl.len().over("key", "nth") == 1).to_series()
    weight = _calls.clip(1)
    groups = kernels.filter(~is_alone).sort("sum_ms", "sig", descending=[True, False])
    pooled = groups.group_by("key", "nth").agg(
        pl.col(described).first(),
        _calls.sum(),
        pl.col("impl", "layout").unique(maintain_order=True).str.join(" | "),
        ms=pl.when(_ms.count() > 0).then((_ms * weight).sum() / weight.sum()),
        error=((_ms * weight * pl.col("error")).sum() / (_ms * weight).sum()).fill_nan(0),
    )
    return pl.concat([kernels.filter(is_alone).select(pooled.columns), pooled])


def _by_signature(trace: Trace, found: Phases, op: str) -> pl.DataFrame:
    """Returns each signature's steady calls and time; 0 calls if it ran only in the warm-up."""
    execs = trace.events.lazy().filter(pl.col("op") == op)
    groups = execs.group_by("sig", found.is_steady.alias("is_steady")).agg(
        calls=pl.len(),
        line=pl.min("line"),
        sum_ms=_ms.sum(),
        ms=_ms.quantile(0.5, "lower"),  # of two calls, the first is cold
        quartile=_ms.quantile(0.25, "lower"),
    )
    rows = groups.with_columns(all_ms=pl.sum("sum_ms").over("sig"))
    rows = rows.sort("is_steady").unique("sig", keep="last")
    error = noise.relative_error(_calls, pl.col("quartile"), _ms)
    steady = pl.col("is_steady")
    cold = pl.when(steady).then(error).otherwise(error.clip(noise.COLD_ERROR))
    return rows.select(
        "sig", "line", "ms", "sum_ms", "all_ms", _calls * steady, error=cold
    ).collect()


def _layers(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.filter(_calls > 0).with_columns(dims=weights_dims())
    direction = pl.col("prop").str.replace("^forward.*", "")
    layer = pl.concat_str("kind", direction, "dims", separator=",", ignore_nulls=True)
    return rows.group_by(layer.alias("layer")).agg(
        _calls.sum(),
        has_weights=pl.col("dims").is_not_null().any(),
        is_reorder=(pl.col("kind") == "reorder").any(),
    )
