"""Sets the title in the border above a pane."""

from textual.content import Content
from textual.widget import Widget

from dnntool.report.style import visible


def set_title(pane: Widget, title: str) -> None:
    """Shows `title` literally, because it may hold text from a log."""
    pane.border_title = Content(f" {visible(title)} " if title else "")
