"""The pane that shows what a recorded program prints."""

from __future__ import annotations

import re

from rich.segment import Segment
from textual.geometry import Size
from textual.strip import Strip

from dnntool.capture.program import ProgramFeed
from dnntool.report.style import visible
from dnntool_tui.widgets.pane import Pane

_COLOURS_AND_MOVES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Output(Pane):
    """Shows the last lines of output, and follows new ones unless the user has scrolled up."""

    def __init__(self, feed: ProgramFeed) -> None:
        super().__init__("Output", id="output")
        self._feed = feed
        self._printed: list[str] = []
        self._count = 0
        self._follows = True

    def poll(self) -> None:
        if self._feed.output_count != self._count:
            self._follows = self.scroll_y >= self.max_scroll_y
            self._count, self._printed = self._feed.output_count, list(self._feed.output.copy())
            self._draw()

    def _draw(self) -> None:
        self.virtual_size = Size(0, len(self._printed))
        if self._follows:
            self.scroll_to(y=len(self._printed), animate=False, force=True)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index = int(self.scroll_y) + y
        text = self._printed[index] if index < len(self._printed) else ""
        if not self._printed and y == 0:
            text = "The program has printed nothing."
        shown = visible(_COLOURS_AND_MOVES.sub("", text)).expandtabs()
        strip = Strip([Segment(shown, self.rich_style)])
        return strip.adjust_cell_length(self.size.width, self.rich_style)
