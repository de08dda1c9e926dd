"""Judges each problem of a diff: slower, faster, added, removed or the same."""

from __future__ import annotations

import math

import polars as pl

from dnntool.analysis.diff import noise
from dnntool.analysis.diff.problems import paired_problems
from dnntool.analysis.steps.layers import layers_by_signature
from dnntool.trace import Trace

_DESCRIBED = ("kind", "prop", "dtype", "problem", "attrs", "aux")
_KEYS = ("key", "nth")
_NAMED_ROWS = 2000


def compare_kernels(
    old: pl.DataFrame, new: pl.DataFrame, threshold: float
) -> tuple[pl.DataFrame, float, int]:
    """Returns a row for each problem, the common shift, and the number of kernels it rests on."""
    before, after = paired_problems(old, new)
    rows = _suffixed(before, "before").join(
        _suffixed(after, "after"), on=_KEYS, how="full", coalesce=True
    )
    rows = rows.with_columns(
        *(pl.coalesce(f"{name}_after", f"{name}_before").alias(name) for name in _DESCRIBED),
        pl.col("calls_before", "calls_after", "total_before", "total_after").fill_null(0),
        moved=noise.log_ratio(pl.col("ms_before"), pl.col("ms_after")),
        fastest_moved=noise.log_ratio(pl.col("fastest_before"), pl.col("fastest_after")),
        impl_changed=(pl.col("impl_before") != pl.col("impl_after")).fill_null(False),
        layout_changed=(pl.col("layout_before") != pl.col("layout_after")).fill_null(False),
    )
    # A reorder between other layouts is other work, even under the same name.
    is_kept = ~pl.col("impl_changed") & ~pl.col("layout_changed") & pl.col("moved").is_not_null()
    rows = rows.with_columns(is_kept=is_kept)
    kept = rows.filter("is_kept", pl.col("calls_before") > 0, pl.col("calls_after") > 0)
    shift = noise.common_shift(kept["moved"])
    return _judged(rows, kept, shift, threshold), math.expm1(shift), kept.height


def _suffixed(problems: pl.DataFrame, name: str) -> pl.DataFrame:
    rows = problems.with_columns(total=pl.col("calls") * pl.col("ms"))
    return rows.select(*_KEYS, pl.exclude(_KEYS).name.suffix(f"_{name}"))


def _judged(rows: pl.DataFrame, kept: pl.DataFrame, shift: float, threshold: float) -> pl.DataFrame:
    own = pl.col("error_before") ** 2 + pl.col("error_after") ** 2
    scatter = noise.scatter_by_kind(kept)
    usual = kept.select(own.median()).item() or 0.0  # the scatter contains this much spread already
    error = pl.max_horizontal(own, scatter**2, own + scatter**2 - usual).sqrt()
    margin = (error * noise.deviations(rows.height)).clip(math.log1p(threshold))
    # Weights that are now packed once have left the steady state, though not the log.
    was, now = (pl.col(f"calls_{name}") > 0 for name in ("before", "after"))
    is_reorder = pl.col("kind") == "reorder"
    # A kernel is blamed only for what lies beyond the common shift, and beyond no change too
    # unless its whole kind got faster.
    expected = noise.least_gain_by_kind(kept).clip(shift) if shift < 0 else pl.lit(shift)
    status = (
        pl.when(pl.col("sig_before").is_null() | (is_reorder & now & ~was))
        .then(pl.lit("added"))
        .when(pl.col("sig_after").is_null() | (is_reorder & was & ~now))
        .then(pl.lit("removed"))
        .when("is_kept", noise.is_only_in_the_median(kept, shift))
        .then(pl.lit("same"))
        .when(pl.col("moved") > expected + margin)
        .then(pl.lit("slower"))
        .when(pl.col("moved") < min(shift, 0) - margin)
        .then(pl.lit("faster"))
        .otherwise(pl.lit("same"))
    )
    before, after = pl.col("ms_before"), pl.col("ms_after")
    changes = rows.sort(_KEYS).select(
        *_DESCRIBED,
        status.alias("status"),
        *("impl_before", "impl_after", "impl_changed"),
        *("layout_before", "layout_after", "layout_changed"),
        *("ms_before", "ms_after"),
        pl.when(before > 0).then(after / before).alias("ratio"),
        (margin.exp() - 1).alias("noise"),
        *("calls_before", "calls_after"),
        (pl.col("total_after") - pl.col("total_before")).alias("delta_ms"),
        *("sig_before", "sig_after"),
    )
    return changes.sort(pl.col("delta_ms").abs(), descending=True, maintain_order=True)


def module_names(changes: pl.DataFrame, before: Trace, after: Trace) -> pl.Expr:
    """Returns the layers that call each problem, from whichever log has scopes."""
    lists, unnamed = [], changes.head(_NAMED_ROWS)
    for trace, column in (after, "sig_after"), (before, "sig_before"):
        layers = layers_by_signature(trace, set(unnamed[column].drop_nulls()))
        unnamed = unnamed.filter(~pl.col(column).is_in(list(layers), nulls_equal=True))
        if layers:
            names = pl.Series(list(layers.values()), dtype=pl.List(pl.String))
            at = pl.col(column).replace_strict(list(layers), range(len(layers)), default=None)
            lists.append(pl.lit(names).gather(at))
    return pl.coalesce(*lists, pl.lit([], pl.List(pl.String)))
