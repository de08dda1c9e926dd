"""One side of a diff: the steady time of each problem in a run."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from dnntool.analysis import noise
from dnntool.analysis.fields import with_derived
from dnntool.analysis.identity import problem_keys, weights_dims
from dnntool.analysis.phases import Phases, phases
from dnntool.trace import Trace

_ms, _calls = pl.col("ms"), pl.col("calls")


@dataclass(frozen=True)
class Side:
    name: str
    version: str
    isa: str
    threads: str  # several, if its sources differ
    calls: int  # in the steady state
    iterations: int | None  # steady ones
    total_ms: float  # each problem's median time, times its calls in one unit of the diff


@dataclass(frozen=True)
class Run:
    trace: Trace
    problems: pl.DataFrame  # key, ms (a call), error, calls (steady), and its costliest signature
    layers: pl.DataFrame  # layer, calls, has_weights, is_reorder
    has_loop: bool
    iterations: int | None  # steady ones, if each source has at most one loop
    outliers: float  # the share of the steady time that medians do not account for

    def side(self, total_ms: float) -> Side:
        sources = self.trace.sources
        paths = list(dict.fromkeys(source.path for source in sources))
        name = "".join(paths[:1]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        version, isa, threads = (
            " / ".join(dict.fromkeys(str(v) for s in sources if (v := getattr(s.header, field))))
            for field in ("version", "isa", "threads")
        )
        calls = int(self.problems["calls"].sum())
        return Side(name, version, isa, threads, calls, self.iterations, total_ms)


def steady_run(trace: Trace) -> Run:
    found = phases(trace)
    rows = _by_signature(trace, found).join(trace.signatures, on="sig")
    rows = with_derived(rows, ["dtype", "layout"])
    rows = rows.with_columns(problem_keys(rows)).sort("sum_ms", "sig", descending=[True, False])
    # Signatures of one problem, such as the reorders there and back, are weighed by their calls.
    is_counted = (_calls > 0) | (_calls.sum().over("key") == 0)
    counted = rows.filter(is_counted).with_columns(
        weight=_calls.clip(1) / _calls.clip(1).sum().over("key")
    )
    part = _ms * pl.col("weight")
    problems = counted.group_by("key").agg(
        pl.col("sig", "kind", "prop", "dtype", "problem", "attrs", "aux").first(),
        _calls.sum(),
        impl=pl.col("impl").unique().sort().str.join(" | "),
        layout=pl.col("layout").unique().sort().str.join(" | "),
        ms=pl.when(_ms.count() > 0).then(part.sum()),
        error=((part * pl.col("error")).sum() / part.sum()).fill_nan(0),
    )
    spent, typical = rows.filter(_calls > 0).select(pl.sum("sum_ms"), (_ms * _calls).sum()).row(0)
    is_single = len({loop.source for loop in found.loops}) == len(found.loops)
    iterations = sum(loop.steady_iterations for loop in found.loops) if is_single else 0
    outliers = 1 - typical / spent if spent else 0.0
    return Run(trace, problems, _layers(rows), found.found, iterations or None, outliers)


def _by_signature(trace: Trace, found: Phases) -> pl.DataFrame:
    """What runs only during the warm-up keeps the time that it had there, with no calls."""
    execs = trace.events.lazy().filter(pl.col("op") == "exec")
    groups = execs.group_by("sig", found.is_steady.alias("is_steady")).agg(
        calls=pl.len(),
        sum_ms=_ms.sum(),
        ms=_ms.quantile(0.5, "lower"),  # of two calls, the first is cold
        low=_ms.quantile(0.25, "lower"),
        high=_ms.quantile(0.75, "higher"),
    )
    rows = groups.sort("is_steady").unique("sig", keep="last")
    error = noise.relative_error(_calls, pl.col("low"), pl.col("high"))
    steady = pl.col("is_steady")
    cold = pl.when(steady).then(error).otherwise(error.clip(noise.COLD_ERROR))
    return rows.select("sig", "ms", "sum_ms", _calls * steady, error=cold).collect()


def _layers(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.filter(_calls > 0).with_columns(dims=weights_dims())
    direction = pl.col("prop").str.replace("^forward.*", "")
    layer = pl.concat_str("kind", direction, "dims", separator=",", ignore_nulls=True)
    return rows.group_by(layer.alias("layer")).agg(
        _calls.sum(),
        has_weights=pl.col("dims").is_not_null().any(),
        is_reorder=(pl.col("kind") == "reorder").any(),
    )
