"""Formats numbers, log text and tables in the style that all reports share."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from dnntool.analysis.units import counted as counted
from dnntool.analysis.units import duration as duration
from dnntool.analysis.units import percent as percent

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BLOCKS = " ▏▎▍▌▋▊▉█"


def visible(text: object) -> str:
    """Returns the text with control characters escaped, so that they cannot act on a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def plain(text: object, style: str = "") -> Text:
    """Returns Rich text that is shown literally, never as markup. Use it for text from a log."""
    return Text(visible(text), style)


class Code(Text):
    """Lines for the user to copy. A page sets them apart, and never wraps them."""


def rate(value: float | None) -> str:
    if value is None:
        return "-"
    if 0 < value < 0.1:
        return f"{value:.3f}" if value >= 0.001 else "<0.001"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def bar(share: float, width: int = 12) -> str:
    whole, eighths = divmod(round(min(max(share, 0), 1) * width * 8), 8)
    return (_BLOCKS[-1] * whole + _BLOCKS[eighths].strip()).ljust(width)


def heading(title: str) -> Text:
    return plain(f"\n{title}", "bold")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Returns a table with escaped cells. A header starting with `>` marks a numeric column."""
    columns = [
        Column(plain(h[1:]), justify="right", no_wrap=True)
        if h.startswith(">")
        else Column(plain(h), overflow="fold")
        for h in headers
    ]
    result = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        cells: list[RenderableType] = [c if isinstance(c, Text) else plain(c) for c in row]
        result.add_row(*cells)
    return result
