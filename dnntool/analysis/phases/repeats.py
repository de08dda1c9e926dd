"""Finds the stretches of a sequence of numbers that repeat."""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

WINDOW = 1 << 17  # periods are looked for in this many items, and then checked on all
_MIN_SHARE = 0.25  # of the sequence; below it lie the repeated blocks of a single forward pass
_ANCHORS = 5
_SHORT = 10_000  # Python searches fewer items sooner than Polars starts its queries

Items = pl.Series | list[int]


@dataclass(frozen=True)
class Repeat:
    period: int
    runs: list[tuple[int, int]]  # begin and end; each holds at least two periods
    covered: int

    @property
    def begin(self) -> int:
        return self.runs[0][0]

    @property
    def end(self) -> int:
        return self.runs[-1][1]


def repeats(sequence: pl.Series, likely_period: int | None = None) -> list[Repeat]:
    """Returns the repeats that cover a large part of `sequence`, in order and without overlap."""
    items = sequence.to_list() if len(sequence) < _SHORT else sequence
    if likely_period and likely_period < len(items):
        likely = _with_period(items, likely_period)
        if len(likely.runs) == 1 and likely.covered > (1 - _MIN_SHARE) * len(items):
            return [likely]
    return _search(items, 0, max(2, len(items) * _MIN_SHARE))


def _search(items: Items, offset: int, least: float) -> list[Repeat]:
    if len(items) < least:
        return []
    window = items[max(0, len(items) - WINDOW) // 2 :][:WINDOW]
    tried = [_with_period(window, period) for period in _candidates(_listed(window))]
    most = max((repeat.covered for repeat in tried), default=0)
    if not most:
        return []
    # The layers of a model repeat too, but with a break in every iteration.
    good = (repeat for repeat in tried if repeat.covered >= 0.97 * most)
    best = min(good, key=lambda repeat: (len(repeat.runs), repeat.period))
    if len(window) < len(items):
        best = _with_period(items, best.period)
    if best.covered < least:
        return []
    return [
        *_search(items[: best.begin], offset, least),
        replace(best, runs=[(begin + offset, end + offset) for begin, end in best.runs]),
        *_search(items[best.end :], offset + best.end, least),
    ]


def _listed(items: Items) -> list[int]:
    return items if isinstance(items, list) else items.to_list()


def _candidates(items: list[int]) -> set[int]:
    """Returns likely periods: the distances at which the 1, 2, 4... items at a few places recur."""
    codes = items if max(items) <= sys.maxunicode else [item % sys.maxunicode for item in items]
    text = "".join(map(chr, codes))
    periods = set()
    for sequence in (text, text[::-1]):
        for anchor in range(_ANCHORS):
            at, length = anchor * len(text) // (2 * _ANCHORS), 1
            again = at + 1
            while (again := sequence.find(sequence[at : at + length], again)) > 0:
                periods.add(again - at)
                length *= 2
                if at + length > len(text):
                    break
    return {period for period in periods if 2 * period <= len(text)}


def _with_period(items: Items, period: int) -> Repeat:
    runs = _runs(items, period)
    if len(runs) > 1:  # other loops may have the same period
        longest = max(runs, key=lambda run: run[1] - run[0])[0]
        body, begins = set(_listed(items[longest : longest + period])), [run[0] for run in runs]
        firsts = [items[at] for at in begins] if isinstance(items, list) else _listed(items[begins])
        runs = [run for run, first in zip(runs, firsts, strict=True) if first in body]
    runs = [(max(begin, before), end) for (_, before), (begin, end) in pairwise([(0, 0), *runs])]
    return Repeat(period, runs, sum(end - begin for begin, end in runs))


def _runs(items: Items, period: int) -> list[tuple[int, int]]:
    """Returns the stretches of two periods or more in which each item comes again after one."""
    if isinstance(items, list):
        is_same = bytes(map(operator.eq, items, items[period:])) + b"\0"
        runs, end = [], 0
        while (begin := is_same.find(b"\1" * period, end)) >= 0:
            end = is_same.index(0, begin)
            runs.append((begin, end + period))
        return runs
    count = len(items) - period
    differs = (items.head(count) != items.tail(count)).arg_true().cast(pl.Int64)
    begins = pl.concat([pl.Series([0]), differs + 1])
    ends = pl.concat([differs, pl.Series([count])]) + period
    return pl.DataFrame({"begin": begins, "end": ends}).filter(ends - begins >= 2 * period).rows()
