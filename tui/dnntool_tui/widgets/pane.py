"""A scrolling pane for Rich renderables."""

from __future__ import annotations

from typing import ClassVar

from rich.console import RenderableType
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from dnntool_tui.widgets.title import set_title


class Pane(ScrollView, can_focus=True):
    """Shows a renderable. Unlike Textual's Static, it updates without a new screen layout."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "scroll_down", show=False),
        Binding("up,k", "scroll_up", show=False),
        Binding("home,g", "scroll_home", show=False),
        Binding("end,G", "scroll_end", show=False),
    ]

    class Resized(Message):
        pass

    def __init__(self, title: str = "", *, id: str | None = None) -> None:
        super().__init__(id=id)
        set_title(self, title)
        self._content: RenderableType = ""
        self._lines: list[Strip] = []

    @property
    def room(self) -> Size:
        return self.scrollable_content_region.size

    def show(self, content: RenderableType, *, from_top: bool = False) -> None:
        self._content = content
        self._draw()
        if from_top:
            self.scroll_to(y=0, animate=False, force=True)

    def _draw(self) -> None:
        width = self.room.width
        console = self.app.console
        options = console.options.update(width=max(width, 10), markup=False, highlight=False)
        lines = console.render_lines(self._content, options, pad=False) if width else []
        self._lines = [Strip(line) for line in lines]
        self.virtual_size = Size(0, len(lines))
        self.refresh()

    def on_resize(self) -> None:
        self._draw()
        self.post_message(self.Resized())

    def render_line(self, y: int) -> Strip:
        index = int(self.scroll_y) + y
        line = self._lines[index] if index < len(self._lines) else Strip([])
        style = self.rich_style
        return line.apply_style(style).adjust_cell_length(self.size.width, style)
