"""The picture in the Timeline view, with its keyboard and mouse handling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import clamp
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from dnntool.analysis.timeline import MIN_SPAN_MS, Span
from dnntool_tui.widgets.timeline_picture import Picture, columns_in, label_width

_ZOOM = 2.0
_WHEEL_ZOOM = 1.4


class Lanes(Widget, can_focus=True):
    """Shows the timeline. Positions are stored as times, so they survive zooming and resizing."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"lanes--cursor", "lanes--range"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("plus,equals_sign", f"zoom({1 / _ZOOM})", "in", tooltip="Zoom in"),
        Binding("minus", f"zoom({_ZOOM})", "out", tooltip="Zoom out"),
        Binding("0", "show_all", show=False, tooltip="Show the whole run"),
        Binding("right,l", "step(1)", show=False),
        Binding("left,h", "step(-1)", show=False),
        Binding("shift+right", "step(10)", show=False),
        Binding("shift+left", "step(-10)", show=False),
        Binding("right_square_bracket,pagedown", "pan(0.5)", "pan", key_display="[ ]"),
        Binding("left_square_bracket,pageup", "pan(-0.5)", show=False),
        Binding("home,g", "pan(-1e12)", show=False),
        Binding("end,G", "pan(1e12)", show=False),
        Binding("down,j", "lane(1)", show=False),
        Binding("up,k", "lane(-1)", show=False),
        Binding("space", "mark", "range", tooltip="Begin or end a time range"),
        Binding("enter", "select", "select", tooltip="Select the range, or all in sight"),
    ]

    @dataclass
    class Changed(Message):
        needs_picture: bool  # otherwise only the cursor moved

    @dataclass
    class Selected(Message):
        span: Span

    class Left(Message):
        """Posted when the cursor is moved down past the last lane."""

    def __init__(self) -> None:
        super().__init__(id="lanes")
        self.zoomed: Span | None = None  # None shows the whole run, even as it grows
        self.cursor_ms = 0.0
        self.mark_ms: float | None = None
        self.lane = 0
        self.selected: Span | None = None
        self._end = MIN_SPAN_MS
        self._sources: Sequence[int] = ()
        self._picture: Picture | None = None
        self._pressed_at: int | None = None

    @property
    def span(self) -> Span:
        return self.zoomed or (0.0, self._end)

    @property
    def columns(self) -> int:
        return columns_in(self.size.width)

    @property
    def marked(self) -> Span:
        """The time range that the user is marking, or else that of the cursor's column."""
        ends = [self._column_at(ms) for ms in (self.cursor_ms, self.mark_ms) if ms is not None]
        return self._time_at(min(ends)), self._time_at(max(ends) + 1)

    def show(self, picture: Picture, end: float, sources: Sequence[int]) -> None:
        self._picture, self._end, self._sources = picture, end, sources
        self.refresh()

    def _time_at(self, column: float) -> float:
        start, end = self.span
        return start + (end - start) * column / self.columns

    def _column_at(self, ms: float) -> int:
        start, end = self.span
        return int((ms - start) * self.columns // (end - start))

    def _look_at(self, start: float, length: float) -> None:
        length = clamp(length, MIN_SPAN_MS, self._end)
        start = clamp(start, 0.0, self._end - length)
        self.zoomed = None if length >= self._end else (start, start + length)
        first, last = self._time_at(0.5), self._time_at(self.columns - 0.5)
        self.cursor_ms = clamp(self.cursor_ms, first, last)
        self.post_message(self.Changed(needs_picture=True))

    def _put_cursor(self, column: int) -> None:
        self.cursor_ms = self._time_at(clamp(column, 0, self.columns - 1) + 0.5)
        self.refresh()
        self.post_message(self.Changed(needs_picture=False))

    def action_zoom(self, factor: float) -> None:
        start, end = self.span
        factor = max(factor, MIN_SPAN_MS / (end - start))
        self._look_at(self.cursor_ms - (self.cursor_ms - start) * factor, (end - start) * factor)

    def action_show_all(self) -> None:
        self._look_at(0, self._end)

    def action_pan(self, screens: float) -> None:
        start, end = self.span
        self.cursor_ms += screens * (end - start)
        self._look_at(start + screens * (end - start), end - start)

    def action_step(self, columns: int) -> None:
        column = self._column_at(self.cursor_ms) + columns
        if 0 <= column < self.columns or not self.zoomed:
            self._put_cursor(column)
        else:
            self.action_pan(columns / self.columns)

    def action_lane(self, step: int) -> None:
        if self.lane + step >= len(self._sources):
            self.post_message(self.Left())
        elif self.lane + step >= 0:
            self.lane += step
            self.post_message(self.Changed(needs_picture=True))

    def action_mark(self) -> None:
        if self.mark_ms is None:
            self.mark_ms = self.cursor_ms
            self.refresh()
        else:
            self.action_select()

    def action_select(self) -> None:
        self.post_message(self.Selected(self.span if self.mark_ms is None else self.marked))
        self.mark_ms = None

    def _column_under(self, event: events.MouseEvent) -> int:
        return event.get_content_offset_capture(self).x - label_width(self.size.width)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._pressed_at, self.mark_ms = self._column_under(event), None
        self._put_cursor(self._pressed_at)
        self.capture_mouse()
        y = event.get_content_offset_capture(self).y
        if self._picture and (lane := self._picture.lane_at.get(y, self.lane)) != self.lane:
            self.action_lane(lane - self.lane)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._pressed_at is not None and self._column_under(event) != self._pressed_at:
            self.mark_ms = self._time_at(clamp(self._pressed_at, 0, self.columns - 1) + 0.5)
            self._put_cursor(self._column_under(event))

    def on_mouse_up(self, event: events.MouseUp) -> None:
        self.on_mouse_move(event)  # type: ignore[arg-type]
        self.release_mouse()
        if self._pressed_at is not None and self.mark_ms is not None:
            self.action_select()
        self._pressed_at = None

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._put_cursor(self._column_under(event))
        self.action_zoom(1 / _WHEEL_ZOOM)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._put_cursor(self._column_under(event))
        self.action_zoom(_WHEEL_ZOOM)

    def on_resize(self) -> None:
        self.post_message(self.Changed(needs_picture=True))

    def render_line(self, y: int) -> Strip:
        lines = self._picture.lines if self._picture else ()
        width, base = self.size.width, self.rich_style
        line = (lines[y] if y < len(lines) else Strip([])).adjust_cell_length(width)
        span = self.selected if self.mark_ms is None else self.marked
        if span:
            start, end = self.span
            edges = [round((ms - start) * self.columns / (end - start)) for ms in span]
            line = self._tinted(line, y, edges[0], max(edges[1], edges[0] + 1), "range", "━")
        cursor = self._column_at(self.cursor_ms)
        return self._tinted(line, y, cursor, cursor + 1, "cursor", "▼").apply_style(base)

    def _tinted(self, line: Strip, y: int, first: int, end: int, part: str, mark: str) -> Strip:
        """Highlights columns of a line. The ruler gets `mark`, which shows without colour."""
        left = label_width(self.size.width)
        first, end = (left + clamp(column, 0, self.columns) for column in (first, end))
        if first == end or y == 0:
            return line
        style = self.get_component_rich_style(f"lanes--{part}")
        middle = line.crop(first, end).apply_style(Style(bgcolor=style.bgcolor))
        if y == 1:
            middle = Strip([Segment(mark * (end - first), Style(color=style.color))])
        return Strip.join([line.crop(0, first), middle, line.crop(end)])
