"""What changed between two runs, problem by problem."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from dnntool.analysis import noise
from dnntool.analysis.diff_sides import Run, Side, paired_problems, steady_run
from dnntool.analysis.layers import layers_by_signature
from dnntool.analysis.units import percent
from dnntool.errors import DnntoolError
from dnntool.trace import Trace

STATUSES = ("slower", "faster", "added", "removed", "same")
THRESHOLD = 0.05
_DESCRIBED = ("kind", "prop", "dtype", "problem", "attrs", "aux")
_KEYS = ("key", "nth")
_NAMED_ROWS = 2000


@dataclass(frozen=True)
class Diff:
    """`ms_before` and `ms_after` are steady times of one call. Counts and totals are per `unit`."""

    changes: pl.DataFrame  # a row for each problem, largest effect first
    before: Side
    after: Side
    unit: str  # iteration, or run (of the length of `before`)
    shift: float | None  # common to the kernels that kept their implementation; -0.3 is faster
    unchanged: int  # the number of kernels that `shift` rests on
    notes: tuple[str, ...]

    @property
    def change(self) -> float | None:
        """Of the total: 0.1 is 10% slower. None unless both logs have timed calls."""
        if not (self.before.total_ms and self.after.total_ms):
            return None
        return self.after.total_ms / self.before.total_ms - 1

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(STATUSES, 0) | dict(self.changes["status"].value_counts().rows())

    def to_json(self) -> dict[str, Any]:
        return {
            "before": asdict(self.before),
            "after": asdict(self.after),
            "unit": self.unit,
            "change": self.change,
            "shift": self.shift,
            "counts": self.counts,
            "notes": list(self.notes),
            "changes": self.changes.to_dicts(),
        }


def diff(before: Trace, after: Trace, *, threshold: float = THRESHOLD) -> Diff:
    """A problem whose time moved by less than `threshold`, or within the noise, is the same."""
    if not 0 <= threshold < math.inf:
        raise DnntoolError(f"the threshold must be 0 or more, not {threshold}")
    old, new = steady_run(before), steady_run(after)
    unit = "iteration" if old.iterations else "run"
    old_length = old.iterations or 1
    new_length = old_length * _relative_length(old, new)
    old_problems, new_problems = paired_problems(old, new)
    rows = _per_unit(old_problems, old_length, "before").join(
        _per_unit(new_problems, new_length, "after"), on=_KEYS, how="full", coalesce=True
    )
    rows = rows.with_columns(
        *(pl.coalesce(f"{name}_after", f"{name}_before").alias(name) for name in _DESCRIBED),
        pl.col("calls_before", "calls_after", "total_before", "total_after").fill_null(0),
        moved=noise.log_ratio(pl.col("ms_before"), pl.col("ms_after")),
        impl_changed=(pl.col("impl_before") != pl.col("impl_after")).fill_null(False),
        layout_changed=(pl.col("layout_before") != pl.col("layout_after")).fill_null(False),
    )
    # A reorder between other layouts is other work, even under the same name.
    is_kept = ~pl.col("impl_changed") & ~pl.col("layout_changed") & pl.col("moved").is_not_null()
    kept = rows.filter(is_kept, pl.col("calls_before") > 0, pl.col("calls_after") > 0)
    shift = noise.common_shift(kept["moved"])
    changes = _judged(rows, shift, noise.scatter_by_kind(kept), threshold)
    changes = changes.with_columns(modules=_modules(changes, before, after))
    sides = [
        run.side(float(rows[f"total_{name}"].sum()))
        for run, name in ((old, "before"), (new, "after"))
    ]
    common = math.expm1(shift) if shift else None
    return Diff(changes, sides[0], sides[1], unit, common, kept.height, _notes(old, new, changes))


def _relative_length(old: Run, new: Run) -> float:
    """How many times longer the new run is, by how often the same layers ran.

    Two logs need not agree on what an iteration is, so their counts are only the last resort.
    """
    layers = old.layers.join(new.layers, on="layer", suffix="_new")
    # Reorders come and go with layouts; the layers that compute do not.
    for candidates in (layers.filter("has_weights"), layers.filter(~pl.col("is_reorder")), layers):
        if candidates.height:
            ratios = (candidates["calls_new"] / candidates["calls"]).sort()
            # Of two middle values, the smaller: more calls of one layer are then a regression.
            return ratios[(len(ratios) - 1) // 2]
    return new.iterations / old.iterations if old.iterations and new.iterations else 1.0


def _per_unit(problems: pl.DataFrame, length: float, name: str) -> pl.DataFrame:
    rows = problems.with_columns(pl.col("calls") / length)
    rows = rows.with_columns(total=pl.col("calls") * pl.col("ms"))
    return rows.select(*_KEYS, pl.exclude(_KEYS).name.suffix(f"_{name}"))


def _judged(rows: pl.DataFrame, shift: float, scatter: pl.Expr, threshold: float) -> pl.DataFrame:
    error = (pl.col("error_before") ** 2 + pl.col("error_after") ** 2 + scatter**2).sqrt()
    margin = (error * noise.deviations(rows.height)).clip(math.log1p(threshold))
    # A kernel is blamed only for what lies beyond both no change and the common shift.
    status = (
        pl.when(pl.col("sig_before").is_null())
        .then(pl.lit("added"))
        .when(pl.col("sig_after").is_null())
        .then(pl.lit("removed"))
        .when(pl.col("moved") > max(shift, 0) + margin)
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


def _modules(changes: pl.DataFrame, before: Trace, after: Trace) -> pl.Expr:
    lists = []
    for trace, column in ((after, "sig_after"), (before, "sig_before")):
        layers = layers_by_signature(trace, set(changes[column].head(_NAMED_ROWS).drop_nulls()))
        if layers:
            names = pl.Series(list(layers.values()), dtype=pl.List(pl.String))
            at = pl.col(column).replace_strict(list(layers), range(len(layers)), default=None)
            lists.append(pl.lit(names).gather(at))
    return pl.coalesce(*lists, pl.lit([], pl.List(pl.String)))


def _notes(old: Run, new: Run, changes: pl.DataFrame) -> tuple[str, ...]:
    notes = []
    if old.kernels.height and new.kernels.height and not (old.has_loop and new.has_loop):
        which = "second log" if old.has_loop else "first log" if new.has_loop else "logs"
        notes.append(f"No repeating iteration was found in the {which}, so set-up counts too.")
    for run, name in ((old, "first"), (new, "second")):
        if not run.kernels["ms"].sum():
            notes.append(f"The {name} log has no timed exec lines.")
        if run.has_loop and run.outliers > 0.2:
            notes.append(
                f"In the {name} log, {percent(run.outliers)} of the time is in calls above their "
                "median, which the totals leave out. `dnntool doctor` shows stalls."
            )
    is_matched = ~changes["status"].is_in(["added", "removed"])
    if old.kernels.height and new.kernels.height and not is_matched.any():
        notes.append("The logs have no problem in common.")
    return tuple(notes)
