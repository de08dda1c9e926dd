"""A table of a Polars frame that draws only the rows in sight."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import polars as pl
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.cache import LRUCache
from textual.geometry import Size, clamp
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from dnntool_tui.background import BackgroundWorker
from dnntool_tui.widgets.columns import GAP, Column, Row, bar, fit, padded
from dnntool_tui.widgets.dialogs import Choice
from dnntool_tui.widgets.sheet import Order, Sheet
from dnntool_tui.widgets.title import set_title

_GUTTER = 1


class Grid(ScrollView, can_focus=True):
    """A table whose cursor stays on its row, found by `Sheet.key`, when the rows change."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"grid--cursor", "grid--header", "grid--sorted"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False),
        Binding("up,k", "move(-1)", show=False),
        Binding("pagedown,ctrl+d,ctrl+f", "page(1)", show=False),
        Binding("pageup,ctrl+u,ctrl+b", "page(-1)", show=False),
        Binding("home,g", "end(False)", show=False),
        Binding("end,G", "end(True)", show=False),
        Binding("enter", "choose", "open", tooltip="Open the row"),
        Binding("s", "pick_sort", "sort", tooltip="Sort by a column"),
        Binding("S", "reverse", show=False, tooltip="Reverse the order"),
        Binding("greater_than_sign", "step_sort(1)", show=False),
        Binding("less_than_sign", "step_sort(-1)", show=False),
    ]

    @dataclass
    class Moved(Message):
        """Posted when the cursor moves to another row, or the rows are replaced."""

        grid: Grid

    @dataclass
    class Chosen(Message):
        grid: Grid
        row: Row

    def __init__(
        self,
        title: str = "",
        *,
        id: str,
        classes: str = "",
        order: Order | None = None,
        has_header: bool = True,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self._top = int(has_header)  # the line of the first row
        set_title(self, title)
        self.order = order  # None keeps the rows in their given order
        self.sheet = Sheet(pl.DataFrame(), ())
        self.cursor = 0
        self.at_edge: Callable[[int], object] | None = None  # called on a move past either end
        self._given = self.sheet
        self._adopted = self.sheet.rows
        self._wanted: Row | None = None  # the key of the row for the cursor; None for the first
        self._sort_worker = BackgroundWorker(self)
        self._layout_of: tuple[int, list[tuple[Column, int]]] | None = None
        self._strips: LRUCache[tuple[int, bool], Strip] = LRUCache(512)

    @property
    def row(self) -> Row | None:
        return self.sheet.row(self.cursor) if self.sheet.height else None

    def is_showing(self, rows: pl.DataFrame) -> bool:
        """Whether `rows` are on the screen. This is false while they are still being sorted."""
        return self._adopted is rows

    def show(self, sheet: Sheet, at: Row | None = None) -> None:
        """Sorts and shows `sheet`. The cursor goes to the row that has the values in `at`."""
        self._given, self._wanted = sheet, at or self._wanted
        order, wanted = self.order, self._wanted

        def arrange() -> tuple[Sheet, Row | None, int | None]:
            arranged = sheet.arranged(order)
            return arranged, wanted, arranged.find(wanted) if wanted else 0

        self._sort_worker.run(arrange, lambda result: self._adopt(*result))

    def _adopt(self, sheet: Sheet, wanted: Row | None, found: int | None) -> None:
        if wanted is not self._wanted:  # the cursor moved meanwhile
            found = sheet.find(self._wanted) if self._wanted else 0
        was_at_tail = sheet.follows_tail and 0 < self.cursor == self.sheet.height - 1
        from_top = self.cursor - int(self.scroll_y)
        self.sheet, self._adopted = sheet, self._given.rows
        self.cursor = max(sheet.height - 1, 0) if was_at_tail else found or 0
        self.virtual_size = Size(0, sheet.height + self._top if sheet.height else 1)
        self._forget_drawing()
        self._scroll_to_row(self.cursor - from_top)
        self._keep_in_sight()
        self.refresh_bindings()
        self.post_message(self.Moved(self))

    def move_to(self, index: int) -> None:
        index = clamp(index, 0, max(self.sheet.height - 1, 0))
        if index != self.cursor:
            self.refresh_line(self.cursor + self._top)
            self.refresh_line(index + self._top)
            self.cursor = index
            self._wanted = self.sheet.key_of(index) if index else None
            self._keep_in_sight()
            self.post_message(self.Moved(self))

    def sort(self, order: Order | None) -> None:
        self.order, self._wanted, self.cursor = order, None, 0
        self.show(self._given)

    @property
    def _rows_in_sight(self) -> int:
        return max(self.size.height - self._top, 1)

    def _keep_in_sight(self) -> None:
        top = clamp(int(self.scroll_y), self.cursor - self._rows_in_sight + 1, self.cursor)
        self._scroll_to_row(top)

    def _scroll_to_row(self, top: int) -> None:
        self.scroll_to(y=max(top, 0), animate=False, force=True)

    def action_move(self, step: int) -> None:
        if self.at_edge and not 0 <= self.cursor + step < self.sheet.height:
            self.at_edge(step)
        self.move_to(self.cursor + step)

    def action_page(self, pages: int) -> None:
        self._scroll_to_row(int(self.scroll_y) + pages * self._rows_in_sight)
        self.move_to(self.cursor + pages * self._rows_in_sight)

    def action_end(self, last: bool) -> None:
        self.move_to(self.sheet.height if last else 0)

    def action_choose(self) -> None:
        if row := self.row:
            self.post_message(self.Chosen(self, row))

    def _sort_by(self, column: Column) -> None:
        is_again = self.order is not None and self.order.column == column.name
        descending = not self.order.descending if self.order and is_again else not column.is_text
        self.sort(Order(column.name, descending))

    def action_pick_sort(self) -> None:
        columns = {column.title: column for column in self.sheet.columns if column.is_sortable}
        now = next((t for t, c in columns.items() if self.order and c.name == self.order[0]), "")
        self.app.push_screen(
            Choice("Sort by", list(columns), now),
            lambda title: self._sort_by(columns[title]) if title else None,
        )

    def action_step_sort(self, step: int) -> None:
        columns = [column for column, _ in self._fitted() if column.is_sortable]
        names = [column.name for column in columns]
        at = names.index(self.order.column) if self.order and self.order.column in names else -1
        self._sort_by(columns[(at + step) % len(columns)])

    def action_reverse(self) -> None:
        if self.order:
            self.sort(Order(self.order.column, not self.order.descending))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if "sort" in action:
            return bool(self._top and self.sheet.height)
        return action != "choose" or bool(self.sheet.height)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None:
            return
        if offset.y < self._top:
            name = event.style.meta.get("column")
            for column in self.sheet.columns:
                if column.name == name and column.is_sortable:
                    self._sort_by(column)
        elif (index := int(self.scroll_y) + offset.y - self._top) < self.sheet.height:
            self.move_to(index)
            if event.chain == 2:
                self.action_choose()

    def on_resize(self) -> None:
        self._keep_in_sight()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()

    def _forget_drawing(self) -> None:
        self._layout_of = None
        self._strips.clear()
        self.refresh()

    def _fitted(self) -> list[tuple[Column, int]]:
        room = self.scrollable_content_region.width - _GUTTER - 1
        if self._layout_of is None or self._layout_of[0] != room:
            self._layout_of = room, fit(self.sheet.columns, room, self.order and self.order.column)
            self._strips.clear()
        return self._layout_of[1]

    def render_line(self, y: int) -> Strip:
        columns = self._fitted()
        index = int(self.scroll_y) + y - self._top if y >= self._top else -1
        if not self.sheet.height and y == 0:
            note = [Segment(f" {self.sheet.why_empty}", self.rich_style + Style(dim=True))]
            return Strip(note).adjust_cell_length(self.size.width, self.rich_style)
        if index >= self.sheet.height:
            return Strip.blank(self.size.width, self.rich_style)
        key = (index, index == self.cursor)
        if key not in self._strips:
            self._strips[key] = self._header(columns) if index < 0 else self._line(index, columns)
        return self._strips[key]

    def _header(self, columns: Sequence[tuple[Column, int]]) -> Strip:
        usual = self.get_component_rich_style("grid--header")
        segments = [Segment(" " * _GUTTER, usual)]
        for column, width in columns:
            style, arrow = usual, " "
            if self.order and self.order.column == column.name and column.is_sortable:
                style = self.get_component_rich_style("grid--sorted")
                arrow = "▾" if self.order.descending else "▴"
            if column.is_text:
                title = padded(column.title + arrow, width + 1, True)
            else:
                title = padded(column.title, width, False) + arrow
            segments.append(Segment(f"{title} ", style + Style(meta={"column": column.name})))
        return Strip(segments).adjust_cell_length(self.size.width, usual)

    def _line(self, index: int, columns: Sequence[tuple[Column, int]]) -> Strip:
        row, is_cursor = self.sheet.row(index), index == self.cursor
        cursor = self.get_component_rich_style("grid--cursor")
        base = self.rich_style + (cursor.background_style if is_cursor else None)
        segments = [
            Segment("▌", base + Style(color=cursor.color)) if is_cursor else Segment(" ", base)
        ]
        for column, width in columns:
            text, style = column.cell(row)
            if column.is_bar:
                text = bar((row[column.name] or 0) / (column.full or 1), width)
            elif column.widest > width:
                text = column.shorten(text)
            cell = padded(text, width, column.is_text) + " " * GAP
            segments.append(Segment(cell, base + Style.parse(style) if style else base))
        return Strip(segments).adjust_cell_length(self.size.width, base)
