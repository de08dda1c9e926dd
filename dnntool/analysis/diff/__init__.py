"""Compares two runs, problem by problem."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from dnntool.analysis.diff import noise
from dnntool.analysis.diff.sides import Run, Side, paired_problems, steady_runs
from dnntool.analysis.steps.layers import layers_by_signature
from dnntool.analysis.units import duration
from dnntool.errors import DnntoolError
from dnntool.model import Result
from dnntool.trace import Trace

STATUSES = ("slower", "faster", "added", "removed", "same")
THRESHOLD = 0.05
_DESCRIBED = ("kind", "prop", "dtype", "problem", "attrs", "aux")
_KEYS = ("key", "nth")
_NAMED_ROWS = 2000
_WORTH_A_NOTE = 0.1  # of the total


@dataclass(frozen=True)
class Diff(Result):
    """The changes between two runs. Times are of one call; counts and totals are per `unit`."""

    changes: pl.DataFrame  # a row for each problem, largest effect first
    before: Side
    after: Side
    unit: str  # iteration, or run (of the length of `before`)
    shift: float | None  # common to the kernels that kept their implementation; -0.3 is faster
    unchanged: int  # the number of kernels that `shift` rests on
    notes: tuple[str, ...]

    @property
    def change(self) -> float | None:
        """Returns the relative change of the total (0.1 is 10% slower), or None without times."""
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
    """Compares two runs. A problem that moved by less than `threshold` or the noise is `same`."""
    if not 0 <= threshold < math.inf:
        raise DnntoolError(f"the threshold must be 0 or more, not {threshold}")
    old, new = steady_runs(before, after)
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
    changes = _judged(rows, kept, shift, threshold)
    changes = changes.with_columns(modules=_modules(changes, before, after))
    sides = [
        run.side(float(rows[f"total_{name}"].sum()))
        for run, name in ((old, "before"), (new, "after"))
    ]
    common = math.expm1(shift) if shift else None
    notes = _notes(old, new, changes)
    if old.has_loop and new.has_loop:
        notes += _left_out((old, new), (old_length, new_length), sides)
    return Diff(changes, sides[0], sides[1], unit, common, kept.height, tuple(notes))


def _relative_length(old: Run, new: Run) -> float:
    """Returns how many times longer the new run is, going by how often the same layers ran.

    Two logs need not agree on what an iteration is, so their counts need a layer to bear them out.
    """
    layers = old.layers.join(new.layers, on="layer", suffix="_new")
    counted = new.iterations / old.iterations if old.iterations and new.iterations else None
    # Reorders come and go with layouts; the layers that compute do not.
    for candidates in (layers.filter("has_weights"), layers.filter(~pl.col("is_reorder")), layers):
        if candidates.height:
            ratios = (candidates["calls_new"] / candidates["calls"]).sort()
            # A model that got more of its blocks still runs its first layer once an iteration.
            if counted and old.is_exact and new.is_exact and ratios.is_close(counted).any():
                return counted
            # Of two middle values, the smaller: more calls of one layer are then a regression.
            return ratios[(len(ratios) - 1) // 2]
    return counted or 1.0


def _per_unit(problems: pl.DataFrame, length: float, name: str) -> pl.DataFrame:
    rows = problems.with_columns(pl.col("calls") / length)
    rows = rows.with_columns(total=pl.col("calls") * pl.col("ms"))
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


def _modules(changes: pl.DataFrame, before: Trace, after: Trace) -> pl.Expr:
    lists = []
    for trace, column in ((after, "sig_after"), (before, "sig_before")):
        layers = layers_by_signature(trace, set(changes[column].head(_NAMED_ROWS).drop_nulls()))
        if layers:
            names = pl.Series(list(layers.values()), dtype=pl.List(pl.String))
            at = pl.col(column).replace_strict(list(layers), range(len(layers)), default=None)
            lists.append(pl.lit(names).gather(at))
    return pl.coalesce(*lists, pl.lit([], pl.List(pl.String)))


def _notes(old: Run, new: Run, changes: pl.DataFrame) -> list[str]:
    notes = []
    if old.kernels.height and new.kernels.height and not (old.has_loop and new.has_loop):
        which = "second log" if old.has_loop else "first log" if new.has_loop else "logs"
        notes.append(f"No repeating iteration was found in the {which}, so set-up counts too.")
    for run, name in ((old, "first"), (new, "second")):
        if not run.kernels["ms"].sum():
            notes.append(f"The {name} log has no timed exec lines.")
    is_matched = changes["sig_before"].is_not_null() & changes["sig_after"].is_not_null()
    if old.kernels.height and new.kernels.height and not is_matched.any():
        is_retyped = (changes.group_by("kind", "problem").n_unique()["dtype"] > 1).any()
        but = ": the same shapes ran in other data types" if is_retyped else ""
        notes.append(f"The logs have no problem in common{but}.")
    return notes


def _left_out(runs: tuple[Run, Run], lengths: tuple[float, float], sides: list[Side]) -> list[str]:
    """Returns notes on stalls and creation, which the totals ignore, if they differ much."""
    stalls, creation = [], []
    for run, length, side in zip(runs, lengths, sides, strict=True):
        stalls.append(max(run.steady_ms / length - side.total_ms, 0))
        creation.append(run.steady_create_ms / length)
    return [
        f"Not in the totals: {what}, {duration(old)} → {duration(new)}. See `dnntool doctor`."
        for what, (old, new) in (
            ("what calls take beyond their median", stalls),
            ("creating primitives after the warm-up", creation),
        )
        if abs(new - old) > _WORTH_A_NOTE * sides[0].total_ms
    ]
