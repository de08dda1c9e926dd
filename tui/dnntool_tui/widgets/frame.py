"""The line over each pane."""

from textual.content import Content
from textual.widget import Widget

from dnntool.report.style import visible


def entitle(pane: Widget, title: str) -> None:
    """The title may hold text from a log."""
    pane.border_title = Content(f" {visible(title)} " if title else "")
