"""The one model in the middle: every producer makes a Trace and every view reads one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import polars as pl

from dnntool.model import Finding, Problem
from dnntool.trace.sources import Source

_problem_of = lru_cache(maxsize=16384)(Problem.from_fields)


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """Rows are in file order. Times are in milliseconds; `start` is null without timestamps."""

    signatures: pl.DataFrame  # sig (its row number), then tables.SIGNATURE_FIELDS
    events: pl.DataFrame  # tables.EVENTS
    reasons: pl.DataFrame  # distinct dispatch lines: reason (its row number), tables.REASON_FIELDS
    rejections: pl.DataFrame  # tables.REJECTIONS
    messages: pl.DataFrame  # tables.MESSAGES
    scopes: pl.DataFrame  # tables.SCOPES: regions and wall time that dnntool recorded
    sources: tuple[Source, ...]  # indexed by the `source` columns
    skipped: tuple[str, ...] = ()  # input that was not read, and why
    findings: tuple[Finding, ...] = ()  # from checks

    @property
    def execs(self) -> pl.DataFrame:
        return self.events.filter(pl.col("op") == "exec")

    @property
    def creates(self) -> pl.DataFrame:
        return self.events.filter(pl.col("op") == "create")

    @property
    def is_empty(self) -> bool:
        """Not one oneDNN line."""
        return not (self.events.height or self.rejections.height or self.messages.height)

    @property
    def has_timestamps(self) -> bool:
        return self.events["start"].null_count() < self.events.height

    def signature(self, sig: int) -> dict[str, Any]:
        return self.signatures.row(sig, named=True)

    def problem(self, sig: int) -> Problem:
        return problem_of(self.signature(sig))

    def where(self, source: int, line: int) -> str:
        """`run.log:17`"""
        return f"{self.sources[source].path}:{line}"

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def with_findings(self, findings: Iterable[Finding]) -> Self:
        return self.but(findings=(*self.findings, *findings))

    def __repr__(self) -> str:
        return f"<Trace of {self.events.height:,} events, {self.signatures.height:,} signatures>"


def problem_of(row: dict[str, Any]) -> Problem:
    """The typed problem of a row of `signatures` or `reasons`."""
    return _problem_of(*(row[name] for name in ("kind", "prop", "mds", "attrs", "aux", "problem")))
