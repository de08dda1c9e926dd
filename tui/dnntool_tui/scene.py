"""One snapshot of a trace under one selection, with what has been worked out about it."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import polars as pl

from dnntool.analysis.doctor import Diagnosis, doctor
from dnntool.analysis.phases import Phases, phases
from dnntool.analysis.select import select, selected_signatures
from dnntool.analysis.steps.timeline import MIN_SPAN_MS, Timeline, with_offsets
from dnntool.trace import Selection, Trace
from dnntool.trace.fields import with_derived
from dnntool.trace.selection import Span

T = TypeVar("T")


class Memo:
    """Each value is made once, also when several threads ask for it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def __call__(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._locks[key]:
            if key not in self._values:
                self._values[key] = make()
            return self._values[key]


@dataclass(frozen=True, eq=False)
class Scene:
    """Making one costs nothing. Its properties may take long: use them in a worker."""

    whole: Trace
    selection: Selection
    per_trace: Memo = field(default_factory=Memo)
    per_period: Memo = field(default_factory=Memo)  # lasts while only the query changes
    per_scene: Memo = field(default_factory=Memo)

    def under(self, selection: Selection) -> Scene:
        if selection == self.selection:
            return self
        same_period = replace(selection, query="") == replace(self.selection, query="")
        per_period = self.per_period if same_period else Memo()
        return replace(self, selection=selection, per_period=per_period, per_scene=Memo())

    @property
    def query(self) -> Selection:
        """The typed part of the selection."""
        return Selection(self.selection.query)

    @property
    def span(self) -> Span | None:
        """The selected time range, ending no later than the run."""
        span = self.selection.span
        return span and (span[0], min(span[1], max(self.timeline.end, span[0] + MIN_SPAN_MS)))

    @property
    def matches(self) -> pl.Series:
        """For each signature, whether the query lets it pass."""
        return self.per_scene("matches", lambda: self.query.matches(self.whole.signatures))

    @property
    def selected(self) -> pl.Series:
        """The same, but terms about single calls count too: one of its calls must pass them."""
        if self.query.keeps_whole_signatures:
            return self.matches
        return self.per_scene("selected", lambda: selected_signatures(self.period, self.query))

    @property
    def described(self) -> pl.Series:
        """For each signature, its problem. Reorders of one shape are told apart by layouts."""
        return self.per_trace("described", lambda: _described(self.whole.signatures))

    @property
    def is_whole_period(self) -> bool:
        return not (self.selection.steady or self.selection.span)

    @property
    def phases(self) -> Phases:
        return self.per_trace("phases", lambda: phases(self.whole))

    @property
    def placed(self) -> Trace:
        """All times of the run, with the offset of each event."""
        key = ("placed", self.selection.steady)
        return self.per_trace(key, lambda: self._steady(with_offsets(self.whole)))

    @property
    def period(self) -> Trace:
        """The calls in the selected time, whatever the query says."""
        if span := self.selection.span:
            return self.per_period("period", lambda: select(self.placed, Selection(span=span)))
        return self.per_period("period", lambda: self._steady(self.whole))

    @property
    def narrowed(self) -> Trace:
        return self.per_scene("narrowed", lambda: select(self.period, self.query))

    @property
    def diagnosis(self) -> Diagnosis:
        """Rules judge calls by their neighbours, so the query must not hide any from them."""
        return self.per_period("doctor", lambda: doctor(self.period))

    @property
    def timeline(self) -> Timeline:
        """Of the whole run, whatever range is selected."""
        whole = self.per_trace(("timeline", self.selection.steady), lambda: Timeline(self.placed))
        return self.per_scene("timeline", lambda: whole.matching(self.query))

    @property
    def idle_track(self) -> str | None:
        """The timeline's name for the time that its calls leave free. None if it is not known."""
        if not self.whole.has_timestamps:
            return None
        hides_calls = self.query or self.selection.steady
        return "the rest" if hides_calls else "gaps"

    def _steady(self, trace: Trace) -> Trace:
        return (
            select(trace, Selection(steady=True), self.phases) if self.selection.steady else trace
        )

    def why_empty(self, what: str, otherwise: str) -> str:
        """Why there are no `what`: the selection, if there is one, else `otherwise`."""
        selection = self.selection
        causes = [
            f"match the filter “{selection.query.strip()}”" if selection.query.strip() else "",
            "lie in the selected time range" if selection.span else "",
            "come after the warm-up" if selection.steady else "",
        ]
        if not any(causes):
            return otherwise
        undo = "Esc widens the selection." if any(causes[:2]) else "w shows it."
        return f"No {what} {' and '.join(filter(None, causes))}.\n{undo}"


def _described(signatures: pl.DataFrame) -> pl.Series:
    reorders = with_derived(signatures.filter(kind="reorder"), ["layout"])
    told = reorders["problem"] + " " + reorders["layout"].str.replace(" ", "→")
    return signatures["problem"].clone().scatter(reorders["sig"], told).alias("described")
