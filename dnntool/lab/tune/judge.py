"""Turns the samples of one problem into candidates with verdicts and savings."""

from __future__ import annotations

import statistics
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dnntool.execute.timing import speedup, verdict
from dnntool.lab.tune.race import Race
from dnntool.lab.tune.result import Candidate, Dropped, Timing, Tuned

if TYPE_CHECKING:
    from dnntool.lab.tune.targets import TuneTarget

_UNLIKE = 3  # a logged call this many times slower than here is not comparable


def judge_race(target: TuneTarget, race: Race) -> Tuned:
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
    candidates = []
    for index in samples.keys() - {0}:
        entry, found = race.entries[index], verdict(times[index], times[0])
        candidate = Candidate(
            **measured(index),
            change=entry.change,
            tradeoff=entry.tradeoff,
            verdict=found,
            speedup=speedup(times[index], times[0]),
            saving_ms=0.0,
        )
        if found == "faster":
            candidate = replace(candidate, saving_ms=_saving(target, picked, candidate.speedup))
        candidates.append(candidate)
    notes = [*logged.notes, race.note]
    if picked.impl != logged.impl:
        notes.append(f"the log ran {logged.impl or 'another implementation'}")
    elif _is_unlike(target, picked):
        notes.append(
            f"a call took over {_UNLIKE} times as long in the log, so savings use the time here"
        )
    if race.wrong_pick:
        notes.append(f"the pick disagrees with the reference: {race.wrong_pick}")
    dropped = (
        Dropped(race.entries[index].impl, race.entries[index].change, reason)
        for index, reason in race.dropped.items()
    )
    fastest_first = tuple(sorted(candidates, key=lambda candidate: candidate.ms))
    remarks = tuple(filter(None, notes))
    return Tuned(logged, target.steady_ms, picked, fastest_first, tuple(dropped), remarks)


def _is_unlike(target: TuneTarget, picked: Timing) -> bool:
    return target.steady_ms > _UNLIKE * target.logged.calls * picked.ms


def _saving(target: TuneTarget, picked: Timing, factor: float) -> float:
    """Return the time that a speed-up by `factor` would save in the log."""
    spent_ms = target.steady_ms
    # Where the log shows another kernel, a cold call or a stall, claim the less.
    if picked.impl != target.logged.impl or _is_unlike(target, picked):
        spent_ms = min(spent_ms, target.logged.calls * picked.ms)
    return spent_ms * (1 - 1 / factor)
