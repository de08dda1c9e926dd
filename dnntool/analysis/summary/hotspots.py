"""A breakdown that an interactive view can filter and rate without grouping the calls again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import polars as pl

from dnntool.analysis.steps.parts import has_operators
from dnntool.analysis.summary.breakdown import (
    MAX_RATED_SIGNATURES,
    call_counts,
    grouped,
    rates,
    statistics,
)
from dnntool.analysis.summary.whole_step import covers_whole_steps
from dnntool.trace import Selection, Trace


class Hotspots:
    """Holds the rows of `breakdown.top`, with their `group` number and without rates."""

    def __init__(self, trace: Trace, fields: Sequence[str], op: str = "exec") -> None:
        self.trace, self.fields, self.op = trace, list(fields), op
        self._events, groups = grouped(trace, self.fields, op)
        self.rows = statistics(self._events, groups)
        self.covers_steps = covers_whole_steps(trace, self.fields, op)  # and not only calls
        self.has_mkl = op == "exec" and "mkl" in trace.signatures["component"]
        self.is_estimated = self.covers_steps or (self.has_mkl and has_operators(trace))
        self._all_rates: list[pl.DataFrame] = []

    def matching(self, selection: Selection) -> Hotspots:
        """Keeps the rows whose signature passes `selection`. The rows must be grouped by id."""
        if not selection.terms:
            return self
        result, ms = copy(self), pl.col("ms")
        rows = self.rows.filter(selection.matches(self.trace.signatures)[self.rows["id"]])
        result.rows = rows.with_columns(share=(ms / ms.sum()).fill_nan(0))
        return result

    @cached_property
    def _counts(self) -> pl.DataFrame:
        if "id" in self.fields and self.op == "exec":
            calls = self.rows.select("group", sig="id", calls=_timed_calls(), ms="ms")
            return calls.drop_nulls("sig")
        return call_counts(self._events)

    def rated(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds RATES to `rows`. Until `rate_all` has run, only the first rows get them."""
        found = self._all_rates or [rates(self.trace, self._counts, rows["group"])]
        return rows.join(pl.concat(found), on="group", how="left", maintain_order="left")

    @property
    def can_rate_at_once(self) -> bool:
        return bool(self._all_rates) or self.rows.height <= MAX_RATED_SIGNATURES

    def rate_all(self) -> None:
        """Rates every row of a grouping by id. It parses each problem, which can take seconds."""
        if not self._all_rates:
            parts = self.rows.iter_slices(MAX_RATED_SIGNATURES)
            self._all_rates = [rates(self.trace, self._counts, part["group"]) for part in parts]

    def calls_of(self, row: Mapping[str, Any]) -> pl.DataFrame:
        """Returns a row's calls. If `covers_steps`, their `sig` is null."""
        calls = self._events.filter(pl.col("group") == row["group"]).drop("group").collect()
        return calls.sort("source", "start") if self.covers_steps else calls

    def is_sampled(self, calls: pl.DataFrame) -> bool:
        """Returns whether some of these `calls_of` a row stand for those of other steps."""
        return self.covers_steps or (self.is_estimated and "mkl" in calls["op"])


def _timed_calls() -> pl.Expr:
    """Returns the number of a row's calls that were logged with a time."""
    return (pl.col("ms") / pl.col("mean_ms")).fill_nan(0).fill_null(0).round().cast(pl.UInt32)
