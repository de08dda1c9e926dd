"""Finds the stretches of a sequence of numbers that repeat."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace

import polars as pl

WINDOW = 1 << 17  # periods are looked for in this many items, and then checked on all
_MIN_SHARE = 0.25  # of the sequence; below it lie the repeated blocks of a single forward pass
_ANCHORS = 5


@dataclass(frozen=True)
class Repeat:
    period: int
    runs: pl.DataFrame  # begin, end: each holds at least two periods
    covered: int

    @property
    def begin(self) -> int:
        return self.runs["begin"][0]

    @property
    def end(self) -> int:
        return self.runs["end"][-1]


def repeats(items: pl.Series, likely_period: int | None = None) -> list[Repeat]:
    """Returns the repeats that cover a large part of `items`, in order and without overlap."""
    if likely_period and likely_period < len(items):
        likely = _with_period(items, likely_period)
        if likely.runs.height == 1 and likely.covered > (1 - _MIN_SHARE) * len(items):
            return [likely]
    return _search(items, 0, max(2, len(items) * _MIN_SHARE))


def _search(items: pl.Series, offset: int, least: float) -> list[Repeat]:
    if len(items) < least:
        return []
    window = items.slice(max(0, len(items) - WINDOW) // 2, WINDOW)
    tried = [_with_period(window, period) for period in _candidates(window)]
    most = max((repeat.covered for repeat in tried), default=0)
    if not most:
        return []
    # The layers of a model repeat too, but with a break in every iteration.
    good = (repeat for repeat in tried if repeat.covered >= 0.97 * most)
    best = min(good, key=lambda repeat: (repeat.runs.height, repeat.period))
    if len(window) < len(items):
        best = _with_period(items, best.period)
    if best.covered < least:
        return []
    return [
        *_search(items.head(best.begin), offset, least),
        replace(best, runs=best.runs.select(pl.all() + offset)),
        *_search(items.slice(best.end), offset + best.end, least),
    ]


def _candidates(items: pl.Series) -> set[int]:
    """Returns likely periods: the distances at which the 1, 2, 4... items at a few places recur."""
    text = "".join(map(chr, (items % sys.maxunicode).to_list()))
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


def _with_period(items: pl.Series, period: int) -> Repeat:
    count = len(items) - period
    differs = (items.head(count) != items.tail(count)).arg_true().cast(pl.Int64)
    begin = pl.concat([pl.Series([0]), differs + 1])
    end = pl.concat([differs, pl.Series([count])]) + period
    whole = end - begin >= 2 * period
    begin, end = begin.filter(whole), end.filter(whole)
    if len(begin) > 1:  # other loops may have the same period
        body = items.slice(begin[(end - begin).arg_max() or 0], period)
        same = items.gather(begin).is_in(body.implode())
        begin, end = begin.filter(same), end.filter(same)
    begin = begin.clip(lower_bound=end.shift(fill_value=0))
    return Repeat(period, pl.DataFrame({"begin": begin, "end": end}), int((end - begin).sum()))
