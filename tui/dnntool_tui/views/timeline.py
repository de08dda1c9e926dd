"""What ran when."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
from textual.app import ComposeResult

from dnntool.analysis.timeline import Timeline
from dnntool_tui.latest import Latest
from dnntool_tui.look import kind_colour
from dnntool_tui.scene import Scene
from dnntool_tui.selection import Select, span_text
from dnntool_tui.session import Session
from dnntool_tui.timeline_picture import Picture, draw
from dnntool_tui.views.acting import ActingView, Describe
from dnntool_tui.views.base import Empty
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.frame import entitle
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.lanes import Lanes
from dnntool_tui.widgets.sheet import Sheet

_COLUMNS = [
    col.ID,
    col.text("activity", "kind", least=11, style=lambda row: kind_colour(row["activity"])),
    col.IMPL,
    col.PROBLEM,
    col.CALLS,
    col.TOTAL,
    col.SHARE,
]


class TimelineView(ActingView[Timeline]):
    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._lanes = Lanes()
        self._grid = Grid(id="under-cursor")
        self._grid.at_edge = lambda step: step < 0 and self._lanes.focus()
        self._painter, self._lister = Latest(self, self._say), Latest(self, self._say)
        self.detail.display = False  # until an action has an outcome to show

    def panes(self) -> ComposeResult:
        yield from (self._lanes, self._grid, self.detail)

    def work_out(self, scene: Scene) -> Timeline:
        timeline = scene.timeline
        if timeline.is_empty:
            unranged = scene.under(replace(scene.selection, span=None))
            raise Empty(unranged.why_empty("calls", "The log has no exec or create line."))
        return timeline

    def fill(self, content: Timeline, place: Mapping[str, Any]) -> None:
        self._lanes.selected = self.scene.selection.span
        self._lanes.lane = min(self._lanes.lane, len(content.sources) - 1)
        self._paint(content)

    def on_lanes_changed(self, event: Lanes.Changed) -> None:
        if self.content:
            (self._paint if event.needs_picture else self._list_calls)(self.content)

    def _paint(self, timeline: Timeline) -> None:
        lanes, trace = self._lanes, self.scene.whole
        span, columns, lane, size = (
            lanes.zoomed or (0, timeline.end),
            lanes.columns,
            lanes.lane,
            lanes.size,
        )

        def work_out() -> Picture:
            window = timeline.window(span, columns)
            return draw(trace, window, timeline, lane, size)

        def show(picture: Picture) -> None:
            untimed = (
                "" if trace.has_timestamps else " · no timestamps, so calls are laid end to end"
            )
            entitle(lanes, f"{span_text(span)}{untimed}")
            lanes.show(picture, timeline.end, timeline.sources)
            self._list_calls(timeline)

        self._painter.run(work_out, show)

    def _list_calls(self, timeline: Timeline) -> None:
        span, trace = self._lanes.marked, self.scene.whole
        source = timeline.sources[min(self._lanes.lane, len(timeline.sources) - 1)]
        where = f" in {trace.sources[source].name}" if len(timeline.sources) > 1 else ""
        what = "At the cursor" if self._lanes.mark_ms is None else "In the range"
        entitle(self._grid, f"{what}{where}: {span_text(span)}")

        def work_out() -> Sheet:
            rows = timeline.calls_in(span, source)
            rows = rows.with_columns(trace.signatures["kind", "impl", "problem"][rows["sig"]])
            why = "A gap: no selected call runs here."
            return Sheet(rows.rename({"sig": "id"}), _COLUMNS, ["id", "activity"], why)

        self._lister.run(work_out, self._grid.show)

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
        self.detail.display = bool(self.session.jobs.outcomes(self.target))
        return lambda: ""

    def exported(self) -> Callable[[], pl.DataFrame]:
        """Every call in sight."""
        assert self.content
        return partial(self.content.calls, self._lanes.span, self.scene.whole)

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        op = "create" if event.row["activity"] == "create" else "exec"
        self.jump("hotspots", self.target, op=op)
