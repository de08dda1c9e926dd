"""Numbers and log text as people read them, and the table style that all reports share."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BLOCKS = " ▏▎▍▌▋▊▉█"


def visible(text: object) -> str:
    """With control characters spelled out, so that they cannot act on a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def plain(text: object, style: str = "") -> Text:
    """Text from a log: never markup."""
    return Text(visible(text), style)


def duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    for limit, scale, unit in ((0.9995, 1e3, "µs"), (999.5, 1, "ms"), (999_500, 1e-3, "s")):
        if abs(ms) < limit:
            return f"{ms * scale:.3g} {unit}" if ms else "0 ms"
    return f"{ms / 1e3:,.0f} s"


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def rate(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def bar(share: float, width: int = 12) -> str:
    whole, eighths = divmod(round(min(max(share, 0), 1) * width * 8), 8)
    return (_BLOCKS[-1] * whole + _BLOCKS[eighths].strip()).ljust(width)


def heading(title: str) -> Text:
    return plain(f"\n{title}", "bold")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header starting with `>` marks a column of numbers. Cells other than Text are escaped."""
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
