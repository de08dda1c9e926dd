"""The input of the rules that judge recorded steps, and every finding's share of those steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from dnntool.analysis.case import EVIDENCE_ROWS, Case, Claim
from dnntool.analysis.dispatch.operators import Route, routes_of
from dnntool.analysis.steps.intervals import rows_around
from dnntool.analysis.steps.overview import StepKind, steps
from dnntool.analysis.steps.parts import anatomy
from dnntool.analysis.steps.recorded import selected_steps
from dnntool.model import Evidence, Finding
from dnntool.trace.tables import collected

_AFTER_WARM_UP = ("weight-reorders", "shape-churn")  # their cost leaves the warm-up out already
_EXECUTING = ("exec", "stall")


@dataclass(frozen=True)
class StepsJudged:
    """The steps that the shares of a diagnosis are of."""

    names: tuple[str, ...]  # of their kinds
    count: int
    step_ms: float  # the median; of several kinds, the mean of their medians by count
    at_stake: float  # the share that the findings are about


class StepCase:
    """The kinds of step of a recorded run. A step that runs once is set-up if another repeats."""

    def __init__(self, case: Case) -> None:
        self.case, self.trace = case, case.trace
        found = steps(case.trace)
        kinds = [kind for kind in (found.kinds if found else ()) if kind.median_ms > 0]
        if kinds and kinds[0].count > 1:
            kinds = [kind for kind in kinds if kind.count > 1 or kind.kind == "prefill"]
        self.kinds = kinds
        self.count = sum(kind.count * kind.processes for kind in kinds)
        self.total_ms = self.over_the_run({kind: kind.median_ms for kind in kinds})

    @cached_property
    def routes(self) -> dict[StepKind, list[Route]]:
        return {kind: routes_of(self.trace, kind) for kind in self.kinds}

    def over_the_run(self, ms_a_step: Mapping[StepKind, float]) -> float:
        return sum(ms * kind.count * kind.processes for kind, ms in ms_a_step.items())

    def share(self, ms_a_step: Mapping[StepKind, float]) -> float:
        return self.over_the_run(ms_a_step) / self.total_ms

    def finding(
        self,
        rule: str,
        message: str,
        remedy: str,
        ms_a_step: Mapping[StepKind, float],
        evidence: Iterable[Evidence],
        details: Mapping[str, Any],
    ) -> Finding:
        """Builds a finding from the time that it is about in one step of each kind."""
        cost, cited = self.over_the_run(ms_a_step), tuple(evidence)[:EVIDENCE_ROWS]
        return self._at(Finding(rule, message, remedy, cost, 0.0, cited, details), cost)

    def of_the_step(self, finding: Finding) -> Finding:
        """Returns a finding about oneDNN's calls with its share of the step.

        What it claims in start-up and warm-up has no share.
        """
        if not isinstance(finding, Claim) or not (claimed := float(finding.parts["ms"].sum())):
            return self._at(finding, finding.cost_ms)
        scale = self.count / self._steady.height
        parts = finding.parts.with_columns(is_exec=pl.col("op").is_in(_EXECUTING))
        parts = parts.join(self._in_steady_steps, on=["sig", "is_exec"])
        wanted = pl.col("ms") * (scale if finding.rule in _AFTER_WARM_UP else 1)
        inside = parts.select(pl.min_horizontal(wanted, pl.col("steady_ms") * scale).sum()).item()
        return self._at(finding, inside * finding.cost_ms / claimed)

    def judged(self, at_stake: float) -> StepsJudged:
        names = tuple(kind.name for kind in self.kinds)
        return StepsJudged(names, self.count, self.total_ms / self.count, min(at_stake, 1.0))

    def named(self, kind: StepKind) -> str:
        """Returns the words that start evidence about one of several kinds of step."""
        return f"{kind.name}: " if len(self.kinds) > 1 else ""

    def warm_kinds(self) -> Iterator[StepKind]:
        """Yields the kinds of which a step after the warm-up was sampled."""
        return (kind for kind in self.kinds if kind.sampled and kind.count > 1 and not kind.is_cold)

    def _at(self, finding: Finding, in_steps_ms: float) -> Finding:
        share = min(in_steps_ms / self.total_ms, 1.0)
        details = {"share_of": "step", "step_ms": share * self.total_ms / self.count}
        return replace(finding, share=share, details={**finding.details, **details})

    @cached_property
    def _steady(self) -> pl.DataFrame:
        rows = selected_steps(self.trace, anatomy(self.trace).steps)
        rows = rows.filter(pl.col("step").is_in([kind.name for kind in self.kinds]))
        return rows if rows["is_warm_up"].all() else rows.filter(~pl.col("is_warm_up"))

    @cached_property
    def _in_steady_steps(self) -> pl.DataFrame:
        events = self.trace.events
        inside = events.lazy().filter(rows_around(self._steady, events).is_not_null())
        is_exec = pl.col("op").is_in(["exec", "graph_exec"])
        return collected(
            inside.group_by("sig", is_exec=is_exec).agg(steady_ms=pl.sum("ms")), events
        )


def is_training(kind: StepKind) -> bool:
    return kind.kind in ("training", "backward") or bool((kind.parts["phase"] == "backward").any())
