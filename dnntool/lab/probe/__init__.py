"""Proves why a problem fell back, by asking a real library about changed versions of it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from dnntool.analysis.dispatch import SLOW_FAMILIES, Dispatch, why
from dnntool.analysis.dispatch.fixes import Probe
from dnntool.analysis.dispatch.operators import operator_routes
from dnntool.analysis.dispatch.reasons import classified
from dnntool.analysis.dispatch.refused import may_have_refusals, refused
from dnntool.model import Finding, kinds

if TYPE_CHECKING:
    from threading import Event

    from dnntool.analysis.doctor import Diagnosis
    from dnntool.execute.builds import Lib
    from dnntool.trace import Trace

BUDGET_S = 0.35  # for questions; starting the worker and loading the library take 0.6 s more
_LEAST_SHARE = 0.01  # of all time, for the fallbacks that are not reference code together


def explain(
    trace: Trace, id: int | None = None, *, probe: bool = True, lib: Lib | None = None
) -> Dispatch:
    """Returns all that `why` shows: PyTorch's routes, oneDNN's decisions and proven fixes."""
    dispatch = why(trace, id)
    if id is None:
        dispatch = replace(dispatch, routes=operator_routes(trace))
    return _probed(trace, dispatch, lib, BUDGET_S, None, id is not None) if probe else dispatch


def probed(
    trace: Trace,
    dispatch: Dispatch,
    *,
    lib: Lib | None = None,
    budget: float = BUDGET_S,
    cancel: Event | None = None,
) -> Dispatch:
    """Returns `dispatch` with probes of its costly fallbacks, or of its only decision.

    They are asked about for `budget` seconds, the costliest first. With none, no process starts.
    """
    return _probed(trace, dispatch, lib, budget, cancel, dispatch.table.height == 1)


def _probed(
    trace: Trace,
    dispatch: Dispatch,
    lib: Lib | None,
    budget: float,
    cancel: Event | None,
    is_chosen: bool,
) -> Dispatch:
    whole = trace.whole
    targets, notes = _askable(trace, dispatch, _targets(whole, dispatch, is_chosen))
    if targets.is_empty():
        return replace(dispatch, notes=tuple(notes))
    from dnntool.lab.probe.session import Session  # it loads numpy and the runtime

    session = Session(whole, lib, budget, cancel)
    session.run(targets)
    return dispatch.with_probes(_with_names(session.probes), (*session.notes, *notes))


def _with_names(probes: dict[int, Probe]) -> dict[int, Probe]:
    """Names and sorts out the candidates in the way that a log's dispatch lines are."""
    heard = list({each for probe in probes.values() for each in probe.candidates})
    if not heard:
        return probes
    lines = [(each.impl, each.reason, each.location) for each in heard]
    rows = classified(pl.DataFrame(lines, ["impl", "text", "location"], orient="row"))
    named = {
        each: replace(each, impl=name, is_routine=category == "routine")
        for each, name, category in zip(heard, rows["loser"], rows["category"], strict=True)
    }
    return {
        id: replace(probe, candidates=tuple(named[each] for each in probe.candidates))
        for id, probe in probes.items()
    }


def _targets(whole: Trace, dispatch: Dispatch, is_chosen: bool) -> pl.DataFrame:
    """Returns the decisions worth probing: the costliest fallback, refusals, then other ones."""
    created = dispatch.table.filter(pl.col("impl").is_not_null())
    # For these, a plain copy loop is the usual kernel.
    copies = pl.col("kind").is_in(kinds.where(lambda kind: kind.only_moves_data))
    is_reference = pl.col("family") == "reference"
    is_fallback = pl.col("family").is_in(SLOW_FAMILIES) & ~copies & ~is_reference
    is_fallback &= pl.col("kind").is_in(kinds.where(lambda k: k.is_runnable and not k.runs_as))
    is_costly = pl.col("ms").filter(is_fallback).sum() >= _LEAST_SHARE * pl.col("ms").sum()
    is_wanted = is_reference | (is_fallback & (is_costly | is_chosen))
    if is_chosen and not dispatch.dispatch_lines:
        is_wanted = pl.lit(True)  # for its candidates
    slow = created.filter(is_wanted).sort("ms", "id", descending=[True, False])
    if created.height == dispatch.table.height or not may_have_refusals(whole):
        return slow
    return pl.concat([slow[:1], refused(whole, dispatch).select(slow.columns), slow[1:]])


def _askable(
    trace: Trace, dispatch: Dispatch, targets: pl.DataFrame
) -> tuple[pl.DataFrame, list[str]]:
    """Adds `source`, and keeps what libdnnl ran on a CPU. The note counts what was left out."""
    if targets.is_empty():
        return targets, []
    sources = pl.concat(
        [
            trace.events.select(id="sig", source="source").unique("id", keep="first"),
            dispatch.rejections.select("id", "source"),
        ],
        how="vertical_relaxed",
    )
    targets = targets.join(sources.unique("id", keep="first"), on="id", maintain_order="left")
    engines = [source.header.engine for source in trace.sources]
    ours = [index for index, name in enumerate(engines) if name and "onednn" not in name.lower()]
    targets = targets.filter(~pl.col("source").is_in(ours), pl.col("problem") != "")
    on_cpu = targets.filter(pl.col("engine").str.starts_with("cpu") | (pl.col("engine") == ""))
    others = targets.height - on_cpu.height
    return on_cpu, [f"{others:,} not probed: only the CPU engine can be asked."] if others else []


def with_proofs(
    trace: Trace, diagnosis: Diagnosis, *, lib: Lib | None = None, cancel: Event | None = None
) -> Diagnosis:
    """Returns `diagnosis` with proven fixes in place of the guessed remedies for fallbacks."""
    ids = [id for finding in diagnosis.findings for id in _cited(finding)]
    if not ids:
        return diagnosis
    dispatch = diagnosis.case.dispatch
    cited = replace(dispatch, table=dispatch.table.filter(pl.col("id").is_in(ids)))
    cited = _probed(trace, cited, lib, BUDGET_S, cancel, is_chosen=True)
    findings = tuple(_with_proof(finding, dispatch, cited) for finding in diagnosis.findings)
    return replace(diagnosis, findings=findings, notes=(*diagnosis.notes, *cited.notes))


def _cited(finding: Finding) -> list[int]:
    """Returns the decisions that a finding about fallbacks shows, the costliest first."""
    if finding.rule == "failed-create":
        return list(finding.details.get("decisions", ()))[: len(finding.evidence)]
    if finding.rule not in ("reference-fallback", "gemm-fallback"):
        return []
    return list(dict.fromkeys(e.signature for e in finding.evidence if e.signature is not None))


def _with_proof(finding: Finding, guessed: Dispatch, asked: Dispatch) -> Finding:
    """Swaps in the advice that `why` now gives for the costliest, and adds the others' best fix."""
    ids = _cited(finding)
    probes = {id: asked.probes[id] for id in ids if id in asked.probes}
    if not probes:
        return finding
    old, new = guessed.decision(ids[0]).advice, asked.decision(ids[0]).advice
    lines = list(new.lines()) if new else []
    for id, probe in probes.items():
        if probe.note:
            lines.append(f"#{id}: {probe.note}")
        elif probe.fixes and id != ids[0]:
            lines.append(f"Proven for #{id}: {probe.fixes[0]}")
    replaced = old.lines() if old else ()
    lines += [line for line in finding.remedy.splitlines() if line not in replaced]
    fixes = [{"id": id, **fix.to_json()} for id, probe in probes.items() for fix in probe.fixes]
    details = {**finding.details, "fixes": fixes, "basis": new and new.basis}
    return replace(finding, remedy="\n".join(lines), details=details)
