"""What ran when."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
from textual.app import ComposeResult

from dnntool_tui.background import Latest
from dnntool_tui.look import kind_colour
from dnntool_tui.navigation import Select, span_text
from dnntool_tui.panels.timeline_picture import Picture, draw
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import Empty
from dnntool_tui.views.call_view import ActingView, Describe
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.frame import entitle
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.lanes import Lanes
from dnntool_tui.widgets.sheet import Sheet

_COLUMNS = [
    col.ID,
    col.text("activity", "kind", least=11, style=lambda row: kind_colour(row["activity"])),
    col.IMPL,
    col.DESCRIBED,
    col.CALLS,
    col.TOTAL,
    col.SHARE.but(title="fills"),
]


class TimelineView(ActingView[Scene]):
    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._lanes = Lanes()
        self._grid = Grid(id="under-cursor")
        self._grid.at_edge = lambda step: step < 0 and self._lanes.focus()
        self._painter, self._lister = Latest(self, self._say), Latest(self, self._say)
        self.detail.display = False  # until an action has an outcome to show

    def panes(self) -> ComposeResult:
        yield from (self._lanes, self._grid, self.detail)

    def work_out(self, scene: Scene) -> Scene:
        """The scene, whose timeline is then ready."""
        if scene.timeline.is_empty:
            unranged = scene.under(replace(scene.selection, span=None))
            raise Empty(unranged.why_empty("calls", "The log has no exec or create line."))
        return scene

    def fill(self, content: Scene, place: Mapping[str, Any]) -> None:
        self._lanes.selected = content.span
        self._lanes.lane = min(self._lanes.lane, len(content.timeline.sources) - 1)
        self._paint(content)

    def on_lanes_changed(self, event: Lanes.Changed) -> None:
        if self.content:
            (self._paint if event.needs_picture else self._list_calls)(self.content)

    def _paint(self, scene: Scene) -> None:
        lanes, trace, timeline = self._lanes, scene.whole, scene.timeline
        span = lanes.zoomed or (0, timeline.end)

        def show(picture: Picture) -> None:
            untimed = (
                "" if trace.has_timestamps else " · no timestamps, so calls are laid end to end"
            )
            entitle(lanes, f"{span_text(span)}{untimed}")
            lanes.show(picture, timeline.end, timeline.sources)
            self._list_calls(scene)

        self._painter.run(partial(draw, scene, span, lanes.lane, lanes.size), show)

    def _list_calls(self, scene: Scene) -> None:
        span, trace, timeline = self._lanes.marked, scene.whole, scene.timeline
        source = timeline.sources[min(self._lanes.lane, len(timeline.sources) - 1)]
        where = f" in {trace.sources[source].name}" if len(timeline.sources) > 1 else ""
        what = "At the cursor" if self._lanes.mark_ms is None else "In the range"
        entitle(self._grid, f"{what}{where}: {span_text(span)}")

        def work_out() -> Sheet:
            rows = timeline.calls_in(span, source)
            rows = rows.with_columns(trace.signatures["kind", "impl", "problem"][rows["sig"]])
            rows = rows.with_columns(scene.described[rows["sig"]])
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
        self.detail.display = bool(self.outcomes())
        if not self.detail.display and self.has_class("-enlarged"):
            self.remove_class("-enlarged")
            self.take_focus()
        return lambda: ""

    def exported(self) -> Callable[[], pl.DataFrame]:
        """Every call in sight."""
        assert self.content
        return partial(self.content.timeline.calls, self._lanes.span, self.content.whole)

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        op = "create" if event.row["activity"] == "create" else "exec"
        self.jump("hotspots", self.target, op=op)
