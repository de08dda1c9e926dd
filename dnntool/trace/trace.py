"""The Trace: the tables of one run, which every producer fills and every view reads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import polars as pl

from dnntool.model import Finding, Problem
from dnntool.model.result import Displayed
from dnntool.trace.selection import Selection
from dnntool.trace.sources import Source

_problem_of = lru_cache(maxsize=16384)(Problem.from_fields)


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Displayed):
    """Rows are in file order. Times are in milliseconds; `start` is null without timestamps."""

    signatures: pl.DataFrame  # sig (its row number), then tables.SIGNATURE_FIELDS
    events: pl.DataFrame  # tables.EVENTS
    reasons: pl.DataFrame  # distinct dispatch lines: reason (its row number), tables.REASON_FIELDS
    rejections: pl.DataFrame  # tables.REJECTIONS
    messages: pl.DataFrame  # tables.MESSAGES
    scopes: pl.DataFrame  # tables.SCOPES: regions and wall time that dnntool recorded
    steps: pl.DataFrame  # tables.STEPS: what may be a step; `analysis.steps` decides
    operators: pl.DataFrame  # tables.OPERATORS: those of the sampled steps
    sources: tuple[Source, ...]  # indexed by the `source` columns
    skipped: tuple[str, ...] = ()  # input that was not read, and why
    findings: tuple[Finding, ...] = ()  # from checks
    selection: Selection = field(default_factory=Selection)  # how this part was chosen
    selected_from: Trace | None = None

    @property
    def whole(self) -> Trace:
        """The run before any filter."""
        return self.selected_from or self

    @property
    def source_names(self) -> pl.Series:
        return pl.Series("source", [source.name for source in self.sources], pl.String)

    @property
    def execs(self) -> pl.DataFrame:
        return self.events.filter(pl.col("op") == "exec")

    @property
    def creates(self) -> pl.DataFrame:
        return self.events.filter(pl.col("op") == "create")

    @property
    def is_empty(self) -> bool:
        """Whether the log has no line of oneDNN or MKL, and no step."""
        return not any(map(len, (self.events, self.rejections, self.messages, self.steps)))

    @property
    def has_timestamps(self) -> bool:
        return self.events["start"].null_count() < self.events.height

    @property
    def origin(self) -> float:
        """The first timestamp of the whole run, from which time windows count."""
        tables = (self.whole.events, self.whole.steps)
        return min(
            filter(None, (rows.select(pl.min("start")).item() for rows in tables)), default=0
        )

    def signature(self, sig: int) -> dict[str, Any]:
        return self.signatures.row(sig, named=True)

    def problem(self, sig: int) -> Problem:
        return problem_of(self.signature(sig))

    def where(self, source: int, line: int) -> str:
        """Names a line of the log, as in `run.log:17`."""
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
