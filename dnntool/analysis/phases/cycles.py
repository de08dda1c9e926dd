"""Finds the loops in the order of one source's calls, before their times are looked at."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from dnntool.analysis.identity import layer_key
from dnntool.analysis.phases.repeats import Repeat, repeats

INTERLEAVED = "interleaved"
_TELLING_CALLS = 12
_COMPARED_CHANGES = 2000


class Cycle(NamedTuple):
    """A loop, placed by the positions of its calls."""

    order: str  # as in `phases.Loop`
    period: int
    begin: int
    end: int
    iterations: int
    warmup: int  # iterations with calls that have not run before
    unbroken: int = 0  # iterations before the first interruption
    settled: int = 0  # if interleaved, the position by which each call has run once


class CycleFinder:
    """Searches one source after another. Ranks mostly make the same calls, and share a search."""

    def __init__(self, signatures: pl.DataFrame) -> None:
        self._signatures = signatures
        self._latest: dict[tuple[int, int | None], tuple[pl.Series, list[Cycle]]] = {}

    def cycles(self, sigs: pl.Series, likely_period: int | None) -> list[Cycle]:
        key = len(sigs), likely_period
        if key not in self._latest or not self._latest[key][0].equals(sigs):
            self._latest[key] = sigs, self._search(sigs, likely_period)
        return self._latest[key][1]

    @cached_property
    def _layers(self) -> pl.Series:
        return self._signatures.select(layer_key().rank("dense")).to_series()

    def _search(self, sigs: pl.Series, likely_period: int | None) -> list[Cycle]:
        def share(found: list[Repeat]) -> float:
            return sum(repeat.covered for repeat in found) / len(sigs)

        order, found = "exact", repeats(sigs, likely_period)
        if len(sigs) > 2:  # one call made twice among others is two equal layers
            found = [repeat for repeat in found if repeat.covered > 2]
        if share(found) < 0.8:
            varying = [each for each in repeats(self._layers[sigs]) if _is_telling(each)]
            if share(varying) > max(share(found) + 0.1, 0.8):
                order, found = "shapes vary", [_whole_passes(sigs, repeat) for repeat in varying]
        if share(found) < 0.5:
            return _interleaved(sigs)
        return [_cycle(sigs, repeat, order) for repeat in found]


def _is_telling(repeat: Repeat) -> bool:
    """Tests whether like calls recur too often to be mere neighbours in a single pass."""
    return repeat.covered >= min(3 * repeat.period, _TELLING_CALLS)


def _whole_passes(sigs: pl.Series, repeat: Repeat) -> Repeat:
    """Lengthens a period of one layer to a whole pass, going by where the shapes change."""
    period = repeat.period
    run = sigs.slice(repeat.begin, repeat.runs[0][1] - repeat.begin)
    differs = run.slice(period) != run.slice(0, len(run) - period)
    changes = (differs.arg_true() // period + 1).unique()
    layers = math.gcd(*changes.head(_COMPARED_CHANGES), len(run) // period)
    return replace(repeat, period=period * layers) if len(changes) >= 3 else repeat


def _cycle(sigs: pl.Series, repeat: Repeat, order: str) -> Cycle:
    period, (begin, end) = repeat.period, repeat.runs[0]
    # A first iteration that also packs weights repeats only in part, so count back from the end.
    begin += (end - begin) % period if begin else 0
    earlier = set(sigs.slice(0, begin).unique().to_list())
    return Cycle(
        order,
        period,
        begin,
        end=repeat.end - ((repeat.end - begin) % period if len(repeat.runs) == 1 else 0),
        iterations=sum((stop - start) // period for start, stop in repeat.runs),
        warmup=0 if earlier.issuperset(sigs.slice(begin, period).to_list()) else 1,
        unbroken=(end - begin) // period,
    )


def _interleaved(sigs: pl.Series) -> list[Cycle]:
    """Finds a loop among calls in no fixed order. Its warm-up ends when each call has run once."""
    calls = sigs.to_frame("sig").lazy().with_row_index()
    seen = calls.group_by("sig").agg(pl.len(), pl.col("index").min())
    recurring = seen.filter(pl.col("len") >= 3).collect()
    if recurring["len"].sum() < 0.8 * len(sigs):
        return []
    settled, usual = recurring.select(pl.max("index") + 1, pl.col("len").quantile(0.1)).row(0)
    if settled > len(sigs) / 2:
        return []
    period = round(recurring["len"].sum() / int(usual))
    warmup = math.ceil(settled / period)
    return [Cycle(INTERLEAVED, period, 0, len(sigs), int(usual), warmup, settled=settled)]
