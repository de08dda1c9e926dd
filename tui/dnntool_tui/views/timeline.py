"""The Timeline view shows when each call ran, and lets the user select a time range."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
from textual.app import ComposeResult

from dnntool.analysis.timeline import Timeline, is_timed
from dnntool.report.style import counted
from dnntool.trace import Trace
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.look import kind_colour
from dnntool_tui.navigation import Select, span_text
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow
from dnntool_tui.views.call_view import CallView, Describe
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.lanes import Lanes
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.timeline_picture import SAMPLED_STEPS, Picture, draw, step_label
from dnntool_tui.widgets.title import set_title

_NO_CALLS = "The log has no exec or create line, and no finished step."
_COLUMNS = [
    col.ID,
    col.text("activity", "kind", least=11, style=lambda row: kind_colour(row["activity"])),
    col.IMPL,
    col.DESCRIBED,
    col.CALLS,
    col.TOTAL,
    col.SHARE.but(title="fills"),
]


class TimelineView(CallView[Scene]):
    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._lanes = Lanes()
        self._grid = Grid(id="under-cursor")
        self._grid.at_edge = lambda step: step < 0 and self._lanes.focus()
        self._picture_worker = BackgroundWorker(self, self._show_notice)
        self._calls_worker = BackgroundWorker(self, self._show_notice)
        self.detail.display = False  # until an action has an outcome to show

    def panes(self) -> ComposeResult:
        yield from (self._lanes, self._grid, self.detail)

    def compute(self, scene: Scene) -> Scene:
        """Builds the scene's timeline, which the scene caches, and returns the scene."""
        if scene.timeline.is_empty:
            unranged = scene.with_selection(replace(scene.selection, span=None))
            raise NothingToShow(unranged.why_empty("calls", _NO_CALLS))
        return scene

    def fill(self, content: Scene, place: Mapping[str, Any]) -> None:
        self._lanes.selected = content.span
        self._lanes.lane = min(self._lanes.lane, len(content.timeline.sources) - 1)
        self._paint(content)

    def on_lanes_changed(self, event: Lanes.Changed) -> None:
        if self.content and event.needs_picture:
            self._paint(self.content)
        elif self.content:
            self._list_calls(self.content)

    def _paint(self, scene: Scene) -> None:
        lanes, trace, timeline = self._lanes, scene.whole, scene.timeline
        span = lanes.zoomed or (0, timeline.end)

        def show(picture: Picture) -> None:
            set_title(lanes, " · ".join([span_text(span), *_notes(trace, timeline)]))
            lanes.show(picture, timeline.end, timeline.sources)
            self._list_calls(scene)

        self._picture_worker.run(partial(draw, scene, span, lanes.lane, lanes.size), show)

    def _list_calls(self, scene: Scene) -> None:
        span, trace, timeline = self._lanes.marked, scene.whole, scene.timeline
        source = timeline.sources[min(self._lanes.lane, len(timeline.sources) - 1)]
        where = f" in {trace.sources[source].name}" if len(timeline.sources) > 1 else ""
        what = "At the cursor" if self._lanes.mark_ms is None else "In the range"
        title, is_range = f"{what}{where}: {span_text(span)}", self._lanes.mark_ms is not None

        def compute() -> tuple[Sheet, str]:
            rows = timeline.calls_in(span, source)
            rows = rows.with_columns(trace.signatures["kind", "impl", "problem"][rows["sig"]])
            rows = rows.with_columns(scene.described[rows["sig"]])
            why = "A gap: no selected call runs here."
            step = timeline.steps_at([sum(span) / 2], source).row(0, named=True)
            within = "" if is_range or step["ms"] is None else f" · {step_label(step)}"
            if within and step["is_sampled"]:
                why = (
                    "No selected call of oneDNN or MKL runs here. Modules (7) shows what else does."
                )
            elif within:
                why = "No selected call of oneDNN runs here. MKL is logged only in ● steps."
            sheet = Sheet(rows.rename({"sig": "id"}), _COLUMNS, ["id", "activity"], why)
            return sheet, title + within

        def show(found: tuple[Sheet, str]) -> None:
            self._grid.show(found[0])
            set_title(self._grid, found[1])

        self._calls_worker.run(compute, show)

    def on_lanes_selected(self, event: Lanes.Selected) -> None:
        self.post_message(Select(replace(self.scene.selection, span=event.span)))

    def on_lanes_left(self) -> None:
        self._grid.focus()

    def step_back(self) -> None:
        if self._lanes.mark_ms is None:
            super().step_back()
        self._lanes.mark_ms = None
        self._lanes.refresh()

    @property
    def can_step_back(self) -> bool:
        return self._lanes.mark_ms is not None or super().can_step_back

    @property
    def target(self) -> str:
        return f"id={self._grid.row['id']}" if self._grid.row else ""

    def describe(self) -> Describe | None:
        self.detail.display = bool(self.outcomes())
        if not self.detail.display and self.has_class("-enlarged"):
            self.remove_class("-enlarged")
            self.take_focus()
        return lambda: ""

    def exported(self) -> Callable[[], pl.DataFrame]:
        """Returns a function that gives every call in the visible time range."""
        assert self.content
        return partial(self.content.timeline.calls, self._lanes.span, self.content.whole)

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        op = "create" if event.row["activity"] == "create" else "exec"
        self.jump("hotspots", self.target, op=op)


def _notes(trace: Trace, timeline: Timeline) -> Iterator[str]:
    if not is_timed(trace):
        yield "no timestamps, so calls are laid end to end"
    if timeline.steps.height:
        yield SAMPLED_STEPS
        yield "warm-up is amber"
    if timeline.unplaced:
        yield f"{counted(timeline.unplaced, 'MKL call')} with no timestamp left out"
