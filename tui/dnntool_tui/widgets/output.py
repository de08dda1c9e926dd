"""The pane that shows what a recorded program prints."""

from __future__ import annotations

import re

from rich.segment import Segment
from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip

from dnntool.capture.program import ProgramFeed
from dnntool.report.style import visible
from dnntool_tui.widgets.pane import Pane
from dnntool_tui.widgets.title import set_title

_COLOURS_AND_MOVES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TITLE = "Output · i types to the program"
_TITLE_WHILE_TYPING = "Output · keys go to the program · Esc leaves"
_KEYS = {"enter": "\r", "backspace": "\x7f", "tab": "\t"}
_KEYS |= {"ctrl+d": "\x04", "ctrl+u": "\x15", "ctrl+w": "\x17"}
_KEYS |= {"up": "\x1b[A", "down": "\x1b[B", "right": "\x1b[C", "left": "\x1b[D"}


class Output(Pane):
    """Shows the last lines of output, and follows new ones unless the user has scrolled up."""

    class TypingEnded(Message):
        pass

    def __init__(self, feed: ProgramFeed) -> None:
        super().__init__(_TITLE, id="output")
        self._feed = feed
        self._printed: list[str] = []
        self._version = 0
        self.is_typing, self._program_runs = False, True
        self._follows = True

    def poll(self) -> None:
        output = self._feed.output
        if output and output.version != self._version:
            self._follows = self.is_typing or self.scroll_y >= self.max_scroll_y
            self._version, self._printed = output.version, output.last_lines()
            self._draw()
        if self._feed.returncode is not None and self._program_runs:
            self._program_runs = False
            self._end_typing()

    def begin_typing(self) -> None:
        """Sends keys to the program's terminal, which echoes them unless it wants a password."""
        self.is_typing = True
        set_title(self, _TITLE_WHILE_TYPING)
        self.screen.set_focus(self)

    def _end_typing(self) -> None:
        set_title(self, _TITLE if self._program_runs else "Output")
        if self.is_typing:
            self.is_typing = False
            self.post_message(self.TypingEnded())

    def on_key(self, event: events.Key) -> None:
        keys = event.character if event.is_printable else _KEYS.get(event.key)
        if self.is_typing and (keys or event.key == "escape"):
            event.stop()
            event.prevent_default()
            if keys:
                self._feed.type(keys.encode())
            else:
                self._end_typing()

    def on_paste(self, event: events.Paste) -> None:
        if self.is_typing:
            self._feed.type(event.text.encode())

    def on_blur(self) -> None:
        if self.app.app_focus:  # not if the user has only gone to another window
            self._end_typing()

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
