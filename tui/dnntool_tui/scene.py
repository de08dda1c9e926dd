"""A snapshot of a trace and a selection, with a cache of the results computed from them."""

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
from dnntool.analysis.steps.parts import has_steps
from dnntool.analysis.summary.hotspots import Hotspots
from dnntool.analysis.summary.whole_step import covers_whole_steps
from dnntool.analysis.timeline import MIN_SPAN_MS, Timeline, is_timed, with_offsets
from dnntool.trace import Selection, Trace
from dnntool.trace.fields import with_derived
from dnntool.trace.selection import Span

T = TypeVar("T")


class Memo:
    """A cache that computes each value once, even when several threads ask for it."""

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
    """A Scene is cheap to create, but its properties may be slow: read them in a worker."""

    whole: Trace
    selection: Selection
    per_trace: Memo = field(default_factory=Memo)
    per_period: Memo = field(default_factory=Memo)  # kept when only the query changes
    per_scene: Memo = field(default_factory=Memo)

    def with_selection(self, selection: Selection) -> Scene:
        if selection == self.selection:
            return self
        same_period = replace(selection, query="") == replace(self.selection, query="")
        per_period = self.per_period if same_period else Memo()
        return replace(self, selection=selection, per_period=per_period, per_scene=Memo())

    @property
    def query(self) -> Selection:
        """The selection's filter text alone, without the time range and the warm-up switch."""
        return Selection(self.selection.query)

    @property
    def span(self) -> Span | None:
        """The selected time range, ending no later than the run."""
        span = self.selection.span
        return span and (span[0], min(span[1], max(self.timeline.end, span[0] + MIN_SPAN_MS)))

    @property
    def selected(self) -> pl.Series:
        """Whether each signature passes the query, with at least one call if that matters."""
        return self.per_scene("selected", lambda: selected_signatures(self.period, self.query))

    @property
    def described(self) -> pl.Series:
        """The problem of each signature as text. A reorder's text includes its layouts."""
        return self.per_trace("described", lambda: _described(self.whole.signatures))

    @property
    def is_whole_period(self) -> bool:
        return not (self.selection.steady or self.selection.span)

    @property
    def phases(self) -> Phases:
        return self.per_trace("phases", lambda: phases(self.whole))

    @property
    def placed(self) -> Trace:
        """The run, less the warm-up if that is off, with each event's offset from the start."""
        key = ("placed", self.selection.steady)
        return self.per_trace(key, lambda: self._steady(with_offsets(self.whole)))

    @property
    def period(self) -> Trace:
        """The calls left by the time range and the warm-up switch. The query is not applied."""
        if span := self.selection.span:
            return self.per_period("period", lambda: select(self.placed, Selection(span=span)))
        return self.per_period("period", lambda: self._steady(self.whole))

    @property
    def narrowed(self) -> Trace:
        return self.per_scene("narrowed", lambda: select(self.period, self.query))

    @property
    def diagnosis(self) -> Diagnosis:
        """The doctor's findings for `period`. The query is ignored: rules need adjacent calls."""
        return self.per_period("doctor", lambda: doctor(self.period))

    @property
    def timeline(self) -> Timeline:
        """The timeline of the calls that pass the query. It ignores the selected time range."""
        whole = self.per_trace(("timeline", self.selection.steady), lambda: Timeline(self.placed))
        return self.per_scene("timeline", lambda: whole.matching(self.query))

    @property
    def idle_track(self) -> str | None:
        """The label of the timeline's track for idle time, or None without timestamps."""
        if not is_timed(self.whole):
            return None
        hides_calls = self.query or self.selection.steady or has_steps(self.whole)
        return "the rest" if hides_calls else "gaps"

    @property
    def is_recorded(self) -> bool:
        """Whether dnntool recorded a PyTorch program, even if no step has finished yet."""
        return has_steps(self.whole) or any(s.header.framework for s in self.whole.sources)

    def hotspots(self, fields: tuple[str, ...], op: str) -> Hotspots:
        """Returns the selected time by `fields`. Rows by id are filtered without regrouping."""
        is_by_id = "id" in fields and not covers_whole_steps(self.period, fields, op)
        if self.query and not (is_by_id and self.query.keeps_whole_signatures):
            return Hotspots(self.narrowed, fields, op)
        whole = self.per_period((fields, op), lambda: Hotspots(self.period, fields, op))
        return whole.matching(self.query)

    def _steady(self, trace: Trace) -> Trace:
        steady = self.selection.steady
        return select(trace, Selection(steady=True), self.phases) if steady else trace

    def why_empty(self, what: str, otherwise: str) -> str:
        """Returns a message that blames the selection for no `what`, or else `otherwise`."""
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
