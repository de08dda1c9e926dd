"""Pairs the recorded steps of two runs kind by kind."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from dnntool.analysis.diff.align import (
    NotComparable,
    by_pauses,
    doubts_about_passes,
    require_success,
)
from dnntool.analysis.diff.runs import Run
from dnntool.analysis.steps.overview import StepKind, steps
from dnntool.analysis.steps.parts import anatomy
from dnntool.analysis.steps.recorded import selected_steps
from dnntool.analysis.units import counted

_SIZES = r"\b[0-9]+(?:x[0-9]+)+"


@dataclass(frozen=True, eq=False)
class Recorded:
    """One kind of step in one run."""

    kind: StepKind  # its parts also have source and thread
    # All its steps, with `is_timed` (neither sampled nor warm-up, where such steps exist) and a
    # `gap_ms` that is null where sampling or start-up is in it; `pause_ms` never is.
    rows: pl.DataFrame

    @property
    def timed(self) -> pl.DataFrame:
        return self.rows.filter("is_timed")


@dataclass(frozen=True)
class Pair:
    before: Recorded
    after: Recorded
    weights: tuple[float, float]  # how many steps of each make up one unit of the diff

    @property
    def has_gaps(self) -> bool:
        return all(side.timed["gap_ms"].count() for side in (self.before, self.after))


def recorded_kinds(run: Run) -> list[Recorded]:
    """Returns the kinds of step of a run, or none if it is a plain log."""
    found = steps(run.selected)
    if found is None:
        return []
    follows_sample = pl.col("is_sampled").shift(fill_value=True).over("source", "thread")
    is_clean = ~(follows_sample | pl.col("is_sampled") | pl.col("is_warm_up"))
    rows = anatomy(run.selected).steps.with_columns(
        pl.when(is_clean).then("gap_ms"), pause_ms="gap_ms"
    )
    rows = selected_steps(run.selected, rows)
    kinds = []
    for kind in found.kinds:
        timed = kind.timed.select("source", "line", is_timed=True)
        own = rows.filter(step=kind.name).join(
            timed, on=["source", "line"], how="left", maintain_order="left"
        )
        places = anatomy(run.selected).pieces["source", "thread"][kind.parts["piece"]]
        placed = replace(kind, parts=kind.parts.hstack(places))
        kinds.append(Recorded(placed, own.with_columns(pl.col("is_timed").fill_null(False))))
    return kinds


def pair_kinds(
    runs: tuple[Run, Run], olds: list[Recorded], news: list[Recorded]
) -> tuple[list[Pair], list[str]]:
    """Returns the kinds that stand for the same thing, and notes on them. Raises if none do."""
    for run in reversed(runs):
        require_success(run)
    _require_repeats(runs[0], olds, runs[1], news)
    _require_repeats(runs[1], news, runs[0], olds)
    given, notes = (olds, news), []
    olds, news = _without_single_steps(olds), _without_single_steps(news)
    olds, news = _without_set_up(olds, len(news)), _without_set_up(news, len(olds))
    for run, before, kept in zip(runs, given, (olds, news), strict=True):
        if left_out := [each for each in before if each not in kept]:
            notes.append(f"Left out of the {run.name} run as set-up: {_listed(left_out)}.")
    matched = _matched(olds, news)
    if len(matched) > 1:
        return [Pair(a, b, (a.kind.count, a.kind.count)) for a, b in matched], notes
    ((old, new),) = matched
    gaps = [side.rows.filter(~pl.col("is_warm_up"))["pause_ms"] for side in (old, new)]
    counts = old.kind.count, new.kind.count
    repeats = (1, 1)
    if old.kind.kind == "model":  # others are as the program marks them
        repeats = by_pauses(gaps[0], gaps[1], counts) if counts[0] != counts[1] else repeats
        notes += doubts_about_passes(gaps[0], gaps[1], counts) if repeats == (1, 1) else []
    for run, count in zip(runs, repeats, strict=True):
        if count > 1:
            notes.append(f"The {run.name} run calls its model {count} times in one step.")
    if counts == (1, 1):
        notes.append("Each run has a single step, so its set-up counts too.")
    return [Pair(old, new, repeats)], notes


def _require_repeats(run: Run, kinds: list[Recorded], other: Run, others: list[Recorded]) -> None:
    """Raises if a run or one of its ranks has only a cold step, and the other has warm ones."""
    main = kinds[0].rows
    fewest = main.group_by("source", "process").len().select(pl.min("len")).item()
    if fewest == 1 and others[0].kind.count > 1:
        where = " in all of its processes" if kinds[0].kind.count > 1 else ""
        raise NotComparable(
            f"the {other.name} run repeats a step, but the {run.name} does not{where}: it "
            "ended early, or needs more steps"
        )


def _without_single_steps(kinds: list[Recorded]) -> list[Recorded]:
    if kinds[0].kind.count == 1:
        return kinds
    return [each for each in kinds if each.kind.count > 1 or each.kind.kind == "prefill"]


def _without_set_up(kinds: list[Recorded], wanted: int) -> list[Recorded]:
    """Drops extra kinds that are over before a longer one begins, as when a model is traced."""

    def is_set_up(each: Recorded) -> bool:
        end = each.rows.select(pl.max("end")).item()
        later = (other for other in kinds if other.rows.select(pl.min("start")).item() >= end)
        return each.kind.kind != "prefill" and any(o.kind.count > each.kind.count for o in later)

    extra = sorted(filter(is_set_up, kinds), key=lambda each: each.kind.count)
    return [each for each in kinds if each not in extra[: max(len(kinds) - wanted, 0)]]


def _matched(olds: list[Recorded], news: list[Recorded]) -> list[tuple[Recorded, Recorded]]:
    """Pairs kinds by name, and the rest in the order in which they first ran."""
    by_name = {each.kind.name: each for each in news}
    pairs = {old: by_name.pop(old.kind.name) for old in olds if old.kind.name in by_name}
    old_rest, new_rest = (
        sorted(rest, key=lambda each: each.rows["start"][0])
        for rest in ([old for old in olds if old not in pairs], by_name.values())
    )
    is_unlike = _sorts(old_rest) != _sorts(new_rest)
    if is_unlike and not (len(olds) == len(news) == 1 and "scope" in _sorts(olds + news)):
        raise NotComparable(
            f"the first run has {_listed(olds)}, and the second {_listed(news)}; mark the same "
            "step in both with `dnntool.scope`, or choose one with --since and --until"
        )
    for old, new in zip(old_rest, new_rest, strict=True):
        sizes = [set(e.kind.parts["tensors"].str.extract_all(_SIZES).explode()) for e in (old, new)]
        if all(each - {None} for each in sizes) and not sizes[0] & sizes[1] - {None}:
            raise NotComparable(
                f"{old.kind.name} and {new.kind.name} have no tensor shape in common, so they "
                "seem to be different programs"
            )
        pairs[old] = new
    return [(old, pairs[old]) for old in olds]


def _sorts(kinds: list[Recorded]) -> list[str]:
    return [each.kind.kind for each in kinds]


def _listed(kinds: list[Recorded]) -> str:
    return ", ".join(f"{counted(each.kind.count, 'step')} of {each.kind.name}" for each in kinds)
