"""Runs the rules over a trace and ranks what they find."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

import polars as pl

from dnntool.analysis.case import Case, Claim
from dnntool.analysis.doctor.rules import BUILT_IN
from dnntool.analysis.phases import Phases
from dnntool.analysis.steps.layers import in_modules, layers_by_signature
from dnntool.errors import DnntoolError
from dnntool.model import Evidence, Finding, Result
from dnntool.trace import Trace

ENTRY_POINTS = "dnntool.rules"
MIN_SHARE = 0.01
_NEED_EVERY_CALL = ("low-coverage", "cache-thrash")

Rule = Callable[[Case], Iterable[Finding]]


@dataclass(frozen=True)
class Diagnosis(Result):
    findings: tuple[Finding, ...]  # those of checks, then the rules', costliest first
    folded: tuple[Finding, ...]  # true, but trivial
    total_ms: float  # in oneDNN
    at_stake_ms: float  # of total_ms, with no time counted twice
    phases: Phases
    notes: tuple[str, ...]  # what could not be judged, and why
    broken: tuple[str, ...]  # rules of other packages that failed
    paths: tuple[str, ...]  # of each source

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, index: int) -> Finding:
        return self.findings[index]

    def where(self, evidence: Evidence) -> str:
        """`run.log:17`, or nothing."""
        if evidence.line is None:
            return ""
        source = evidence.source or 0
        return f"{self.paths[source] if source < len(self.paths) else 'line'}:{evidence.line}"

    def _finding_json(self, finding: Finding) -> dict[str, Any]:
        evidence = [asdict(item) | {"where": self.where(item)} for item in finding.evidence]
        return asdict(finding) | {"evidence": evidence}

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": list(map(self._finding_json, self.findings)),
            "folded": list(map(self._finding_json, self.folded)),
            "total_ms": self.total_ms,
            "at_stake_ms": self.at_stake_ms,
            "phases": self.phases.to_json(),
            "notes": list(self.notes),
            "broken_rules": list(self.broken),
        }


def doctor(
    trace: Trace,
    *,
    rules: Iterable[str] = (),
    skip: Iterable[str] = (),
    min_share: float = MIN_SHARE,
) -> Diagnosis:
    """Runs `rules` (all, by default) but not `skip`, and folds findings below `min_share`."""
    notes = []
    if trace.selection and trace.events.is_empty():
        raise DnntoolError("no call passes the filters")
    if trace.selection.hides_calls:
        skip = [*_names(skip), *_NEED_EVERY_CALL]
        notes = [f"The filters leave out {' and '.join(_NEED_EVERY_CALL)}, which need every call."]
    plugins = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    case, found, broken = Case(trace), list[Finding](), []
    for name in _chosen([*BUILT_IN, *sorted(plugins.keys() - set(BUILT_IN))], rules, skip):
        if name in BUILT_IN:
            found += import_module(f"dnntool.analysis.doctor.rules.{name.replace('-', '_')}").rule(
                case
            )
            continue
        try:
            found += [_checked(finding) for finding in plugins[name].load()(case)]
        except (Exception, SystemExit) as error:
            broken.append(f"{name} ({plugins[name].value}): {type(error).__name__}: {error}")
    ranked = _with_layers(trace, _without_overlaps(found, case.total_ms))
    # Where most of the run is elsewhere, a finding must matter to the run, not only to oneDNN.
    elsewhere = sum(f.cost_ms for f in ranked if f.details.get("share_of") == "run")
    stalled = sum(f.cost_ms for f in ranked if f.rule == "stalls")  # must not hide the rest
    least = min_share * max(case.total_ms - stalled, elsewhere)

    def is_trivial(finding: Finding) -> bool:
        is_costed = finding.cost_ms > 0 or "overlap_ms" in finding.details
        return is_costed and finding.cost_ms < least

    shown = [finding for finding in ranked if not is_trivial(finding)]
    claiming = {finding.rule for finding in found if isinstance(finding, Claim)}
    return Diagnosis(
        findings=(*trace.findings, *shown),
        folded=tuple(filter(is_trivial, ranked)),
        total_ms=case.total_ms,
        at_stake_ms=min(_at_stake(shown, claiming), case.total_ms),
        phases=case.phases,
        notes=tuple(dict.fromkeys([*notes, *case.notes])),
        broken=tuple(broken),
        paths=tuple(source.path for source in trace.sources),
    )


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _chosen(known: list[str], only: Iterable[str], skip: Iterable[str]) -> list[str]:
    only, skip = _names(only), _names(skip)
    if unknown := [name for name in (*only, *skip) if name not in known]:
        raise DnntoolError(f"no rule is called {unknown[0]!r}; choose from {', '.join(known)}")
    return [name for name in known if name not in skip and (not only or name in only)]


def _checked(finding: Finding) -> Finding:
    """Fails here, where the rule gets the blame, on what would fail in a report."""
    if not isinstance(finding, Finding):
        raise TypeError(f"it gave a {type(finding).__name__}, not a Finding")
    if not 0 <= finding.cost_ms < math.inf:
        raise ValueError(f"cost_ms is {finding.cost_ms}")
    if not all(isinstance(item, Evidence) for item in finding.evidence):
        raise TypeError("its evidence is not a tuple of Evidence")
    texts = (finding.rule, finding.message, finding.remedy, *(e.text for e in finding.evidence))
    if not all(isinstance(text, str) for text in texts):
        raise TypeError("its id, message, remedy and evidence must be strings")
    json.dumps([dict(finding.details), list(map(asdict, finding.evidence))])
    return finding


def _without_overlaps(found: list[Finding], total_ms: float) -> list[Finding]:
    """Time that two findings claim goes to the costlier."""
    taken = pl.DataFrame(schema={"sig": pl.UInt32, "op": pl.String, "taken": pl.Float64})
    ranked = []
    for finding in sorted(found, key=lambda each: -each.cost_ms):
        cost, details = finding.cost_ms, dict(finding.details)
        if isinstance(finding, Claim):
            parts = finding.parts.join(taken, on=["sig", "op"], how="full", coalesce=True)
            parts = parts.fill_null(0)
            if overlap := parts.select(pl.min_horizontal("ms", "taken").sum()).item():
                cost, details["overlap_ms"] = max(cost - overlap, 0.0), overlap
            taken = parts.select("sig", "op", taken=pl.max_horizontal("ms", "taken"))
        share = finding.share or (min(cost / total_ms, 1.0) if total_ms else 0.0)
        texts = (finding.rule, finding.message, finding.remedy)
        ranked.append(Finding(*texts, cost, share, tuple(finding.evidence), details))
    return sorted(ranked, key=lambda each: -each.cost_ms)


def _at_stake(findings: list[Finding], claiming: set[str]) -> float:
    """Claims add up. A finding that does not say which time it means may overlap any other."""
    inside = [finding for finding in findings if finding.details.get("share_of") != "run"]
    claimed = sum(finding.cost_ms for finding in inside if finding.rule in claiming)
    return max([float(claimed), *(finding.cost_ms for finding in inside)])


def _with_layers(trace: Trace, findings: list[Finding]) -> list[Finding]:
    sigs = {e.signature for f in findings for e in f.evidence if e.signature is not None}
    layers: dict[Any, list[str]] = layers_by_signature(trace, sigs)

    def located(item: Evidence) -> Evidence:
        names = layers.get(item.signature)
        return replace(item, text=f"{item.text}; {in_modules(names)}") if names else item

    def with_layers(finding: Finding) -> Finding:
        names = [name for item in finding.evidence for name in layers.get(item.signature, ())]
        if not names:
            return finding
        details = {**finding.details, "modules": list(dict.fromkeys(names))}
        return replace(finding, evidence=tuple(map(located, finding.evidence)), details=details)

    return list(map(with_layers, findings))
