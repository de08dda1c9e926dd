"""How long a run's steps take, and which library and operator that time is in."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import polars as pl

from dnntool.analysis.steps.estimate import typical_pieces
from dnntool.analysis.steps.parts import LIBRARIES, WHOLE_RECORDING, Anatomy, anatomy, has_steps
from dnntool.analysis.steps.recorded import selected_steps, thinned_from
from dnntool.trace import Trace
from dnntool.trace.remembered import once_per_trace
from dnntool.trace.tables import collected

_MAX_KINDS = 20
_ENOUGH_STEPS = 10
_OPERATORS_IN_JSON = 10
_ms = pl.col("ms")


@dataclass(frozen=True, eq=False)
class StepKind:
    """The steps of one kind, such as the decode steps of one model. Figures are of one step."""

    name: str
    kind: str  # model, prefill, decode, backward, training or scope
    count: int  # in one process, with the warm-up
    processes: int
    warm_up: int  # how many of them
    median_ms: float
    cpu_ms: float  # of all the threads of its process
    page_faults: float
    gap_ms: float  # between the step before and this one
    sampled: int  # how many steps `parts` comes from. With 0, `outside` is all but oneDNN
    is_cold: bool  # only warm-up steps were sampled
    timed: pl.DataFrame  # the rows of `recorded.all_steps` that the medians are taken of
    # The `Anatomy.parts` of the typical samples, with their `settings`. Their `share` adds up
    # to 1 and their `ms` to `median_ms`; `sampled_ms` is as measured, less sampling's cost.
    parts: pl.DataFrame

    @cached_property
    def by_library(self) -> dict[str, float]:
        """The shares of onednn, mkl, framework and outside, which add up to 1."""
        return dict.fromkeys(LIBRARIES, 0.0) | dict(self.by("library")["library", "share"].rows())

    def by(self, *columns: str) -> pl.DataFrame:
        """Returns these columns of `parts` with their `ms` and `share`, costliest first."""
        sums = self.parts.lazy().group_by(*columns).agg(pl.col("ms", "share").sum())
        totals = collected(sums, self.parts)
        return totals.with_columns(pl.col("ms", "share").round_sig_figs(11)).sort(-_ms, *columns)

    @cached_property
    def operators(self) -> pl.DataFrame:
        """Each operator's own time, with the library that most of it is in."""
        rows = self.by("operator", "library").group_by("operator", maintain_order=True)
        totals = rows.agg(pl.first("library"), pl.col("ms", "share").sum())
        return totals.sort(-_ms, "operator")

    @cached_property
    def calls_from_python(self) -> float:
        """How many operators Python calls in a step."""
        calls = self.parts["call"].filter(self.parts["path"] == self.parts["operator"])
        return calls.drop_nulls().n_unique() / (self.sampled or 1)

    @cached_property
    def outside_by_module(self) -> pl.DataFrame:
        """Each `module` with the `ms` that its own code spends in no operator, costliest first."""
        return self.by("library", "module").filter(library="outside")["module", "ms"]

    def to_json(self) -> dict[str, Any]:
        names = [field.name for field in fields(self) if field.name not in ("timed", "parts")]
        operators = self.operators.head(_OPERATORS_IN_JSON).to_dicts()
        figures = {name: getattr(self, name) for name in (*names, "by_library")}
        return figures | {"operators": operators}


@dataclass(frozen=True, eq=False)
class Steps:
    kinds: tuple[StepKind, ...]  # those that repeat first, then by the time that they take
    more_kinds: int  # that were left out
    unplaced_mkl_ms: float  # see `Anatomy`
    thinned_after_ms: float | None  # from then on, oneDNN logged only in sampled steps

    @property
    def main(self) -> StepKind:
        return self.kinds[0]

    def to_json(self) -> dict[str, Any]:
        kinds = [kind.to_json() for kind in self.kinds]
        return kinds[0] | {"kinds": kinds, "thinned_after_ms": self.thinned_after_ms}


@once_per_trace
def steps(trace: Trace) -> Steps | None:
    """Describes the steps in the selected sources and time. Returns None if there is none.

    A step's time includes the calls that a filter hides.
    """
    if not has_steps(trace):
        return None
    whole = anatomy(trace)
    rows = selected_steps(trace, whole.steps).filter(pl.col("step") != WHOLE_RECORDING)
    ranked, thinned = ranked_kinds(rows)["step"].to_list(), thinned_from(trace)
    kinds = [_step_kind(whole, rows.filter(step=name), thinned) for name in ranked[:_MAX_KINDS]]
    if not kinds:
        return None
    left_out = len(ranked) - len(kinds)
    return Steps(tuple(kinds), left_out, whole.unplaced_mkl_ms, thinned and thinned - trace.origin)


def ranked_kinds(rows: pl.DataFrame, *within: str) -> pl.DataFrame:
    """Returns each `step` among some of `recorded.all_steps`, in the order of `Steps.kinds`.

    Steps that differ in the columns `within` are ranked apart.
    """
    repeats = pl.len() > pl.struct("source", "process").hash().n_unique()
    usual = pl.len() * _ms.quantile(0.5, "lower")
    totals = rows.group_by(*within, "step").agg(repeats=repeats, ms=usual)
    return totals.sort("repeats", "ms", "step", descending=[True, True, False])


def _step_kind(whole: Anatomy, rows: pl.DataFrame, thinned: float | None) -> StepKind:
    # Sampling slows a step, so the others give the time.
    doubt = pl.col("is_warm_up").cast(pl.Int8) * 2 + pl.col("is_sampled").cast(pl.Int8)
    timed = rows.filter(doubt == doubt.min())
    unlogged = timed.filter(pl.col("start") >= (thinned or math.inf))  # so do oneDNN's lines
    timed = unlogged if unlogged.height >= _ENOUGH_STEPS else timed
    medians = timed.select(pl.col("ms", "cpu_ms", "page_faults", "gap_ms").median().fill_null(0))
    counts = rows.group_by("source", "process").agg(pl.len(), pl.sum("is_warm_up"))
    pieces = whole.pieces.filter(typical_pieces(whole.pieces), step=rows["step"][0])
    pieces = pieces.join(rows, on="source", how="semi")
    if pieces["has_operators"].any():
        pieces = pieces.filter("has_operators")
    is_chosen = whole.pieces["piece"].is_in(pieces["piece"].implode())
    parts = whole.parts.filter(is_chosen[whole.parts["piece"]])
    parts = parts.hstack([whole.pieces["settings"][parts["piece"]]])
    share = (_ms / _ms.sum()).fill_nan(0)
    return StepKind(
        rows["step"][0],
        rows["kind"][0],
        counts.select(pl.max("len")).item(),
        counts.height,
        counts.select(pl.max("is_warm_up")).item(),
        **medians.rename({"ms": "median_ms"}).row(0, named=True),
        sampled=int(pieces["has_operators"].sum()),
        is_cold=bool(pieces["is_warm_up"].all()),
        timed=timed,
        parts=parts.with_columns(sampled_ms=_ms, share=share, ms=share * medians["ms"][0]),
    )
