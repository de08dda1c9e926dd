"""Turns the samples of one problem into candidates with verdicts and savings."""

from __future__ import annotations

import statistics
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dnntool.execute.timing import Verdict, speedup, verdict, verdict_on_log
from dnntool.lab.cold_weights import copies_needed
from dnntool.lab.tune.gaps import Setting, find_gap
from dnntool.lab.tune.race import Race
from dnntool.lab.tune.result import PACKED, PACKED_LINEAR, Candidate, Dropped, Gap, Timing, Tuned

if TYPE_CHECKING:
    from dnntool.lab.tune.targets import TuneTarget


def judge_race(target: TuneTarget, race: Race, setting: Setting) -> Tuned:
    """Compare each candidate of a finished race with the pick, and project its saving."""
    samples = race.samples()
    times = {index: {n: s.ms for n, s in rounds.items()} for index, rounds in samples.items()}

    def measured(index: int) -> dict[str, Any]:
        entry = race.entries[index]
        return {
            **{name: getattr(entry, name) for name in ("impl", "problem", "threads", "reorders")},
            "times_ms": tuple(times[index].values()),
            "kernel_ms": statistics.median(s.kernel_ms for s in samples[index].values()),
        }

    picked, logged = Timing(**measured(0)), target.logged
    gap = None if race.wrong_pick else find_gap(target, picked, setting, any(race.notes[:1]))
    candidates = [
        Candidate(
            **measured(index),
            change=race.entries[index].change,
            tradeoff=race.entries[index].tradeoff,
            verdict=_verdict(race, index, times),
            speedup=speedup(times[index], times[0]),
            saving_ms=0.0,
        )
        for index in sorted(samples)
    ]
    spent_ms = target.steady_ms
    if gap and gap.change:
        # On top of an upgrade, a change is worth its name only if it beats the pick.
        kept = [c for c in candidates[1:] if c.verdict == "faster" or logged.is_mkl]
        kept = [replace(each, change=each.label) for each in kept]
        candidates = [_against_log(each, target, gap) for each in (candidates[0], *kept)]
        if any(map(race.was_stalled, samples)):
            candidates = [
                replace(each, verdict="noise") if each.verdict == "slower" else each
                for each in candidates
            ]
    else:
        candidates = candidates[1:]
        if gap or picked.impl != logged.impl:  # the times may not be comparable, so claim the less
            spent_ms = min(spent_ms, logged.calls * picked.ms)
    candidates = [_with_saving(each, spent_ms) for each in candidates]
    notes = [*logged.notes, *race.notes]
    if picked.impl != logged.impl and logged.median_ms is not None and not (gap and gap.change):
        notes.append(f"the log ran {logged.impl or 'another implementation'}")
    if race.was_stalled(0):
        notes.append("the pick's threads had to wait for cores, so its time is too long")
    if race.wrong_pick:
        notes.append(f"the pick disagrees with the reference: {race.wrong_pick}")
    dropped = (
        Dropped(race.entries[index].impl, race.entries[index].change, reason)
        for index, reason in race.dropped.items()
    )
    fastest_first = tuple(sorted(candidates, key=lambda candidate: candidate.ms))
    remarks = tuple(filter(None, notes))
    is_cold = setting.is_host and _is_cooled(target)
    cooled_by = target.working_set if is_cold else 0
    return Tuned(
        logged,
        target.steady_ms,
        picked,
        fastest_first,
        tuple(dropped),
        remarks,
        gap,
        cooled_by,
        race.was_stalled(0),
    )


def _verdict(race: Race, index: int, times: dict[int, dict[int, float]]) -> Verdict:
    """Judge an option against the pick. Nothing follows from losing while short of cores."""
    found = verdict(times[index], times[0])
    return "noise" if race.was_stalled(0 if found == "faster" else index) else found


def _is_cooled(target: TuneTarget) -> bool:
    weights = target.logged.problem.arguments.get("weights")
    return weights is not None and copies_needed(weights.desc.nbytes, target.working_set) > 1


def _against_log(candidate: Candidate, target: TuneTarget, gap: Gap) -> Candidate:
    """Make a candidate a change from the logged call, of which the pick is already one."""
    logged = target.logged
    reorder_ms = target.reorder_ms / logged.calls
    low_ms, median_ms = ((ms or 0) + reorder_ms for ms in (logged.low_ms, logged.median_ms))
    is_recipe = logged.is_mkl and candidate.change == PACKED and not gap.differs
    tradeoff = candidate.tradeoff or gap.tradeoff
    if logged.is_mkl and not candidate.change:
        tradeoff = tradeoff or "code"
    return replace(
        candidate,
        change=gap.change if not candidate.change else f"{gap.change} + {candidate.label}",
        tradeoff=tradeoff,
        verdict=verdict_on_log(candidate.times_ms, low_ms, median_ms),
        speedup=median_ms / candidate.ms,
        how=PACKED_LINEAR if is_recipe else None,
    )


def _with_saving(candidate: Candidate, spent_ms: float) -> Candidate:
    """Only a proven win saves. Any loss counts, since many small ones add up over a model."""
    saved = spent_ms * (1 - 1 / candidate.speedup) if candidate.speedup else 0.0
    saving_ms = max(saved, 0.0) if candidate.verdict == "faster" else 0.0
    return replace(candidate, saving_ms=saving_ms, loss_ms=max(-saved, 0.0))
