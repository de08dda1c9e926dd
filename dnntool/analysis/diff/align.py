"""Decides which steps of two runs stand for the same thing, or why none do."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from itertools import cycle, islice

import polars as pl

from dnntool.analysis.diff.loop_steps import Steps
from dnntool.analysis.diff.runs import Run
from dnntool.analysis.units import counted

_LONGEST_RHYTHM, _LEAST_BEATS = 32, 3
_RHYTHM_STEPS = 2000  # more pauses add nothing to the evidence
_CHANCE = 1.4  # how far counts of one layer may differ in a random mix of requests

Weights = dict[Steps, float]  # how many steps of each loop make up one unit of the diff


class NotComparable(Exception):
    """The message says why the two runs have no step in common."""


@dataclass
class Alignment:
    unit: str  # iteration, or run
    before: Weights
    after: Weights
    notes: list[str] = field(default_factory=list)


def align(old: Run, new: Run) -> Alignment:
    """Pairs the loops of two runs, or their whole sources if neither has a loop."""
    _require_calls(old)
    _require_calls(new)
    for run, other in ((new, old), (old, new)):
        require_success(run)
        if len(run.loops) < len(other.loops) and len(run.loops) < len(run.calls):
            where = " in all of its sources" if run.loops else ""
            raise NotComparable(
                f"the {other.name} run repeats a step, but the {run.name} does not{where}: it "
                "ended early, or needs more steps"
            )
    olds, news = (list((run.loops or run.as_whole).values()) for run in (old, new))
    count = max(len(olds), len(news))
    sources = [_paired(old, a, new, b) for a, b in islice(zip(cycle(olds), cycle(news)), count)]
    is_one_loop = bool(old.loops) and all(len(pairs) == 1 for pairs in sources)
    result = Alignment("iteration" if is_one_loop else "run", {}, {})
    for pairs in sources:
        for before, after in pairs:
            repeats = _iterations_in_a_step(old, before, new, after)
            # Several loops count as often as the first run went through each.
            weight = (1 if is_one_loop else len(before.wall_ms) / repeats[0]) / count
            result.before[before] = result.before.get(before, 0) + weight * repeats[0]
            result.after[after] = result.after.get(after, 0) + weight * repeats[1]
            result.notes += _remarks(before, after, repeats)
            if repeats == (1, 1) and pairs is sources[0]:  # the other ranks run the same program
                counts = before.count, after.count
                result.notes += doubts_about_passes(before.pause_ms, after.pause_ms, counts)
    if not old.loops:
        result.notes.append("No step repeats in these logs, so the whole runs are compared.")
    return result


def unaligned(old: Run, new: Run) -> Alignment:
    """Takes each run by its own steps, so that its problems can still be listed."""

    def weights(run: Run) -> Weights:
        sources = (run.loops or run.as_whole).values()
        return {steps: 1 / len(sources) for loops in sources for steps in loops}

    return Alignment("iteration" if old.loops or new.loops else "run", weights(old), weights(new))


def require_success(run: Run) -> None:
    if run.failure is not None:
        raise NotComparable(f"the program of the {run.name} log failed with status {run.failure}")


def _require_calls(run: Run) -> None:
    require_success(run)
    if not run.exec_ms and not run.trace.selection and run.trace.whole.steps.height:
        raise NotComparable(
            f"the {run.name} run never calls oneDNN, and the other has no recorded steps. "
            "Record both with `dnntool run -- CMD`"
        )
    if not run.exec_ms:
        cause = "(record with ONEDNN_VERBOSE=1 or more)"
        if run.trace.selection:
            cause = "that pass the filters"
        raise NotComparable(f"the {run.name} log has no timed exec lines {cause}")


def _paired(old: Run, olds: list[Steps], new: Run, news: list[Steps]) -> list[tuple[Steps, Steps]]:
    """Pairs the loops of two sources in order. Short extra loops at the start are warm-up."""
    _require_a_whole_step(new, news, old, olds)
    _require_a_whole_step(old, olds, new, news)
    count = min(len(olds), len(news))
    if any(steps.count >= loops[-1].count for loops in (olds, news) for steps in loops[:-count]):
        raise NotComparable(
            f"the first run has {counted(len(olds), 'loop')} and the second {len(news)}; "
            "choose one with --since and --until"
        )
    pairs = list(zip(olds[-count:], news[-count:], strict=True))
    if not all(_are_related(old.computed(a.sigs), new.computed(b.sigs)) for a, b in pairs):
        raise NotComparable(
            "the runs have no layer in common, so they seem to be different programs"
        )
    return pairs


def _require_a_whole_step(run: Run, loops: list[Steps], other: Run, others: list[Steps]) -> None:
    """Raises if `run` stopped before it had done twice what `other` does in its last loop."""
    last = others[-1]
    calls, other_calls = run.calls[loops[0].source], other.calls[last.source]
    needed = bisect_left(other_calls["line"], last.first_line) + 2 * len(last.sigs)
    is_short = False
    # Reorders aside, a log that long has got further, and need not be looked at.
    if calls.height < 4 * needed:
        expected = other.computed(other_calls["sig"].slice(0, needed))["layer"]
        done = run.computed(calls["sig"])["layer"]
        is_short = len(done) < len(expected) and done.equals(expected.slice(0, len(done)))
    if not is_short and last.order != "whole" and loops[-1].count < last.count:
        # What repeats in a run that ended early may be a block of the model, and not its step.
        looped = run.weighted(pl.concat([steps.sigs for steps in loops]))
        unrepeated = run.weighted(calls["sig"]) - looped
        is_ordered = "interleaved" not in (last.order, loops[-1].order)
        is_short = is_ordered and bool(unrepeated & other.weighted(last.sigs))
    if is_short:
        raise NotComparable(
            f"the {run.name} run ends early, after {counted(calls.height, 'call')}: it does not "
            f"get through the {'calls' if last.order == 'whole' else 'steps'} of the {other.name}"
        )


def _are_related(old: pl.DataFrame, new: pl.DataFrame) -> bool:
    """Tests whether two steps share a layer, or have the same kinds of layer in other sizes."""
    a, b = (rows["layer"].zip_with(rows["has_weights"], rows["sized"]) for rows in (old, new))
    return not set(a.to_list()).isdisjoint(b.to_list()) or Counter(old["kind"]) == Counter(
        new["kind"]
    )


def _iterations_in_a_step(old: Run, before: Steps, new: Run, after: Steps) -> tuple[float, float]:
    """Returns how many iterations of each loop make one step. Usually each is a step.

    If a log shows nothing but a model's equal blocks, its iteration is one block.
    """
    orders = {before.order, after.order}
    if "whole" in orders:
        return 1, 1
    if "interleaved" in orders:
        return 1, _by_counts(old, before, new, after)
    if before.count == after.count:
        return 1, 1
    olds, news = old.computed(before.sigs), new.computed(after.sigs)
    same_sizes = orders == {"exact"} and olds["sized"].is_in(news["sized"].implode()).any()
    column = "sized" if same_sizes else "layer"
    letters = {name: chr(n) for n, name in enumerate(set(olds[column]) & set(news[column]))}
    a, b = ("".join(letters.get(name, "") for name in rows[column]) for rows in (olds, news))
    repeats = max(_occurrences(a, b), 1), max(_occurrences(b, a), 1)
    if repeats != (1, 1):
        return repeats
    return by_pauses(before.pause_ms, after.pause_ms, (before.count, after.count))


def _occurrences(part: str, whole: str) -> int:
    """Counts `part` in `whole`, which is one turn of a loop and may begin anywhere."""
    return min((whole + whole[: len(part) - 1]).count(part), len(whole) // len(part)) if part else 0


def _by_counts(old: Run, before: Steps, new: Run, after: Steps) -> float:
    """Returns the second run's iterations in a step of the first, by how often their layers ran."""

    def calls_an_iteration(run: Run, steps: Steps) -> pl.DataFrame:
        steady = pl.col("line").is_between(steps.lines[0], steps.lines[-1], closed="right")
        rows = run.layers[run.calls[steps.source].filter(steady)["sig"]]
        return rows.group_by("layer").agg(calls=pl.len() / len(steps.wall_ms))

    both = calls_an_iteration(old, before).join(calls_an_iteration(new, after), on="layer")
    both = both.filter(pl.min_horizontal("calls", "calls_right") >= 0.1)  # not the occasional ones
    if both.is_empty():
        return 1
    a, b = pl.col("calls"), pl.col("calls_right")
    # The rarest layer runs once a step. Most layers agree on a less noisy figure, unless the
    # step now repeats them.
    rarest, usual = both.select(rarest=a.min() / b.min(), usual=(a / b).median()).row(0)
    return usual if 1 / _CHANCE < usual / rarest < _CHANCE else rarest


def by_pauses(before: pl.Series, after: pl.Series, counts: tuple[int, int]) -> tuple[int, int]:
    """Tells a step that repeats its calls from more steps, by the longer pause between steps."""
    (a, a_pause, a_floor), (b, b_pause, b_floor) = _rhythm(before), _rhythm(after)
    is_borne_out = counts[0] * b == counts[1] * a and a_pause >= b_floor and b_pause >= a_floor
    return (a, b) if is_borne_out else (1, 1)


def _rhythm(pause_ms: pl.Series) -> tuple[int, float, float]:
    """Returns n if every nth pause is long (or 1), that pause, and the least that is still long."""
    pauses = pause_ms.tail(_RHYTHM_STEPS).drop_nulls().clip(0).reverse().to_list()
    for period in range(2, min(_LONGEST_RHYTHM, len(pauses) // _LEAST_BEATS) + 1):
        long = sorted(pauses[period - 1 :: period])
        short = sorted(ms for n, ms in enumerate(pauses, 1) if n % period)
        if long[len(long) // 10] > 1.5 * short[-1 - len(short) // (4 * period)]:
            usual = long[len(long) // 2]
            return period, usual, math.sqrt(usual * short[len(short) // 2])
    return 1, sorted(pauses)[len(pauses) // 2] if pauses else 0.0, 0.0


def _remarks(before: Steps, after: Steps, repeats: tuple[float, float]) -> list[str]:
    notes = []
    for name, steps, count in (("first", before, repeats[0]), ("second", after, repeats[1])):
        if steps.order == "interleaved":
            notes.append(
                f"The calls of the {name} log come in no fixed order, so its steps are estimated "
                "from how often each layer ran."
            )
        elif count >= 2:
            notes.append(f"The {name} run goes through its loop {count:g} times in one step.")
        if steps.is_cut:
            notes.append(f"The {name} log ends in the middle of a step, which is left out.")
    return notes


def doubts_about_passes(before: pl.Series, after: pl.Series, counts: tuple[int, int]) -> list[str]:
    """Returns a note if several steps of one run could be one, given the pauses before each."""
    advice = "Mark the step with `dnntool.scope`, and record both runs with `dnntool run`."
    beats = _rhythm(before)[0], _rhythm(after)[0]
    if beats[0] != beats[1]:
        name, more = ("second", "more") if beats[1] > beats[0] else ("first", "less")
        return [
            f"The {name} run pauses longer after every {max(beats)} steps, and the other does not. "
            f"If those are one step, the second run's takes {more} time than shown, by a factor of "
            f"{max(beats) / min(beats):.3g}. {advice}"
        ]
    if counts[1] <= counts[0] or counts[1] % counts[0]:
        return []
    times = counts[1] // counts[0]
    return [
        f"The second run has {times} times the steps. If instead each of its steps repeats the "
        f"same calls, it takes {times} times as long as shown, and the log cannot tell. {advice}"
    ]
