"""Runs the rules over a trace and ranks what they find."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import entry_points
from typing import Any

import polars as pl

from dnntool.analysis.case import Case, Claim, TimeOutside
from dnntool.analysis.doctor.rules import BUILT_IN
from dnntool.analysis.doctor.step_case import StepCase, StepsJudged
from dnntool.analysis.doctor.step_rules import STEP_RULES
from dnntool.analysis.doctor.unjudged import damaged_lines, unseen_in_steps, why_unjudged
from dnntool.analysis.phases import Phases
from dnntool.analysis.steps.layers import in_modules, layers_by_signature, preparing_layers
from dnntool.analysis.units import counted
from dnntool.analysis.untrusted import recording_warnings
from dnntool.errors import DnntoolError
from dnntool.model import Evidence, Finding, Result
from dnntool.trace import Trace

ENTRY_POINTS = "dnntool.rules"
MIN_SHARE = 0.01
UNTRUSTED = "untrusted-recording"
_NEED_EVERY_CALL = ("low-coverage", "cache-thrash")


@dataclass(frozen=True)
class Diagnosis(Result):
    findings: tuple[Finding, ...]  # those of checks, then the rules', costliest first
    folded: tuple[Finding, ...]  # true, but trivial
    total_ms: float  # in oneDNN
    at_stake_ms: float  # of total_ms, with no time counted twice
    phases: Phases
    unjudged: str | None  # why execution could not be judged at all
    notes: tuple[str, ...]  # what else could not be judged, and why
    broken: tuple[str, ...]  # rules of other packages that failed
    paths: tuple[str, ...]  # of each source
    case: Case = field(compare=False, repr=False, kw_only=True)  # what the rules worked out
    steps: StepsJudged | None = None  # in a recorded run; the findings' shares are then of these

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, index: int) -> Finding:
        return self.findings[index]

    def where(self, evidence: Evidence) -> str:
        """Returns the place of `evidence`, as in `run.log:17`, or "" if it has none."""
        if evidence.line is None:
            return ""
        source = evidence.source or 0
        return f"{self.paths[source] if source < len(self.paths) else 'line'}:{evidence.line}"

    def _finding_json(self, finding: Finding) -> dict[str, Any]:
        evidence = [asdict(item) | {"where": self.where(item)} for item in finding.evidence]
        return finding.to_json() | {"evidence": evidence}

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": list(map(self._finding_json, self.findings)),
            "folded": list(map(self._finding_json, self.folded)),
            "total_ms": self.total_ms,
            "at_stake_ms": self.at_stake_ms,
            "steps": self.steps and asdict(self.steps) | {"names": list(self.steps.names)},
            "phases": self.phases.to_json(),
            "unjudged": self.unjudged,
            "notes": list(self.notes),
            "broken_rules": list(self.broken),
        }


def doctor(
    trace: Trace,
    *,
    rules: Iterable[str] = (),
    skip: Iterable[str] = (),
    min_share: float = MIN_SHARE,
    name_layers: bool = True,
) -> Diagnosis:
    """Runs `rules` (all, by default) but not `skip`, and folds findings below `min_share`.

    Without `name_layers`, evidence does not say in which modules it ran, which saves time.
    """
    notes = []
    if trace.selection and trace.events.is_empty() and trace.whole.events.height:
        raise DnntoolError("no call passes the filters")
    if trace.selection.hides_calls:
        skip = [*_names(skip), *_NEED_EVERY_CALL]
        notes = [f"The filters leave out {' and '.join(_NEED_EVERY_CALL)}, which need every call."]
    plugins = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    case, found, broken = Case(trace), list[Finding](), []
    steps, of_steps = StepCase(case), list[Finding]()
    if steps.kinds and trace.selection.hides_calls:
        notes.append("The filters leave out the rules that judge a whole step.")
    is_by_step = bool(steps.kinds) and not trace.selection.hides_calls
    known = list(dict.fromkeys([*BUILT_IN, *STEP_RULES, *sorted(plugins)]))
    with preparing_layers(trace) if name_layers else nullcontext():
        for name in _chosen(known, rules, skip):
            if name in BUILT_IN:
                found += BUILT_IN[name](case)
            elif name in STEP_RULES:
                of_steps += STEP_RULES[name](steps) if is_by_step else ()
            else:
                try:
                    found += [_checked(finding) for finding in plugins[name].load()(case)]
                except (Exception, SystemExit) as error:
                    cause = f"{type(error).__name__}: {error}"
                    broken.append(f"{name} ({plugins[name].value}): {cause}")
    ranked = _without_overlaps(found, case.total_ms)
    if name_layers:
        ranked = _with_layers(trace, ranked)
    # Where most of the run is elsewhere, a finding must matter to the run, not only to oneDNN.
    # Neither start-up nor stalls may hide what is wrong with the steps.
    elsewhere = sum(f.recurring_ms for f in ranked if isinstance(f, TimeOutside))
    stalled = sum(f.cost_ms for f in ranked if f.rule == "stalls")
    least = min_share * max(min(case.steady_ms, case.total_ms - stalled), elsewhere)
    if is_by_step:
        least = min_share * steps.total_ms
        ranked = [*map(steps.of_the_step, ranked), *of_steps]
        ranked.sort(key=lambda finding: (-finding.share, -finding.cost_ms))
        notes += unseen_in_steps(steps)
    has_operators = is_by_step and any(kind.sampled for kind in steps.kinds)
    unjudged = None if has_operators else why_unjudged(case)
    warnings = recording_warnings(trace.whole)
    if warnings and trace.whole.execs.is_empty():  # then they say why none was logged
        unjudged, warnings = " ".join(warnings), []
    untrusted = [Finding(UNTRUSTED, warning) for warning in warnings]
    if not unjudged and (damaged := damaged_lines(trace)):
        notes.append(f"Not judged: {counted(damaged, 'line')} cut short.")

    def is_trivial(finding: Finding) -> bool:
        overlaps = isinstance(finding, Claim) and finding.overlap_ms > 0
        return (finding.cost_ms > 0 or overlaps) and finding.cost_ms < least

    shown = [finding for finding in ranked if not is_trivial(finding)]
    in_onednn = [finding for finding in shown if finding.rule not in STEP_RULES]
    return Diagnosis(
        findings=(*untrusted, *trace.findings, *shown),
        folded=tuple(filter(is_trivial, ranked)),
        total_ms=case.total_ms,
        at_stake_ms=min(_at_stake(in_onednn), case.total_ms),
        phases=case.phases,
        unjudged=unjudged,
        notes=tuple(dict.fromkeys([*notes, *case.notes])),
        broken=tuple(broken),
        paths=tuple(source.path for source in trace.sources),
        case=case,
        steps=steps.judged(_share_at_stake(shown)) if is_by_step else None,
    )


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _chosen(known: list[str], only: Iterable[str], skip: Iterable[str]) -> list[str]:
    only, skip = _names(only), _names(skip)
    if unknown := [name for name in (*only, *skip) if name not in known]:
        raise DnntoolError(f"no rule is called {unknown[0]!r}; choose from {', '.join(known)}")
    return [name for name in known if name not in skip and (not only or name in only)]


def _checked(finding: Finding) -> Finding:
    """Raises if a plugin's finding would break a report, so that the error names its rule."""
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
    return replace(finding, evidence=tuple(finding.evidence), details=dict(finding.details))


def _without_overlaps(found: list[Finding], total_ms: float) -> list[Finding]:
    """Ranks findings by cost. Time that two of them claim goes to the costlier one."""
    taken = pl.DataFrame(schema={"sig": pl.UInt32, "op": pl.String, "taken": pl.Float64})
    ranked = []
    for finding in sorted(found, key=lambda each: -each.cost_ms):
        if isinstance(finding, Claim):
            details = dict(finding.details)
            parts = finding.parts.join(taken, on=["sig", "op"], how="full", coalesce=True)
            parts = parts.fill_null(0)
            if overlap := parts.select(pl.min_horizontal("ms", "taken").sum()).item():
                cost, details["overlap_ms"] = max(finding.cost_ms - overlap, 0.0), overlap
                finding = replace(finding, cost_ms=cost, overlap_ms=overlap, details=details)
            taken = parts.select("sig", "op", taken=pl.max_horizontal("ms", "taken"))
        share = finding.share or (min(finding.cost_ms / total_ms, 1.0) if total_ms else 0.0)
        ranked.append(replace(finding, share=share))
    return sorted(ranked, key=lambda each: -each.cost_ms)


def _at_stake(findings: list[Finding]) -> float:
    """Adds up the claims. Other findings may overlap any of them, so they only set a minimum."""
    inside = [finding for finding in findings if not isinstance(finding, TimeOutside)]
    claimed = sum(finding.cost_ms for finding in inside if isinstance(finding, Claim))
    return max([float(claimed), *(finding.cost_ms for finding in inside)])


def _share_at_stake(findings: list[Finding]) -> float:
    """Adds up shares of the step. Page faults and findings that are no claims overlap others."""
    apart = (
        finding.share
        for finding in findings
        if isinstance(finding, Claim) or finding.rule in STEP_RULES.keys() - {"page-faults"}
    )
    return max([sum(apart), *(finding.share for finding in findings)])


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
