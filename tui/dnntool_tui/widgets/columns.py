"""The columns of a table: how each shows a row, and how they share the width."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.cells import cell_len, set_cell_size

from dnntool.model.impl import is_reference
from dnntool.report.style import duration, percent, rate, visible
from dnntool.report.text.top import brief
from dnntool_tui.look import kind_colour

Row = Mapping[str, Any]
Cell = tuple[str, str]  # text and style

GAP = 2
LUXURY = 6  # a column with this `drop` or more goes before any text is cut much
_COMFORTABLE = 38


@dataclass(frozen=True)
class Column:
    name: str  # in the frame, which is sorted by it
    title: str
    cell: Callable[[Row], Cell]
    width: int  # the least that is of use
    widest: int = 0  # for text, which takes what room is left; 0 to have it measured
    is_text: bool = False
    drop: int = 0  # where room is short, the highest goes first; 0 stays
    is_sortable: bool = True
    is_bar: bool = False  # of the share in `name`; `cell` gives only its style
    full: float | None = 1.0  # the share that fills the bar; None for the largest in the table
    shorten: Callable[[str], str] = str  # for all cells, where the widest does not fit

    def but(self, **changes: Any) -> Column:
        return replace(self, **changes)


def text(
    name: str,
    title: str = "",
    least: int = 12,
    drop: int = 0,
    style: str | Callable[[Row], str] = "",
) -> Column:
    def cell(row: Row) -> Cell:
        return str(row[name] or ""), style if isinstance(style, str) else style(row)

    return Column(
        name, title or name, cell, max(least, len(title or name)), is_text=True, drop=drop
    )


def number(
    name: str,
    title: str = "",
    show: Callable[[Any], str] = "{:,}".format,
    width: int = 7,
    drop: int = 0,
    style: str = "",
) -> Column:
    def cell(row: Row) -> Cell:
        return ("-", "dim") if row.get(name) is None else (show(row[name]), style)

    return Column(name, title or name, cell, max(width, len(title or name)), drop=drop)


def time(name: str, title: str, drop: int = 0, style: str = "") -> Column:
    return number(name, title, duration, 8, drop, style)


def share_bar(
    width: int, colour: Callable[[Row], str], name: str = "share", drop: int = 0
) -> Column:
    return Column(
        name,
        "",
        lambda row: ("", colour(row)),
        width,
        width,
        drop=drop,
        is_sortable=False,
        is_bar=True,
    )


def wide_bar(colour: Callable[[Row], str]) -> Column:
    """It takes the room that is left."""
    return share_bar(4, colour).but(is_text=True, widest=200)


def colour_of_kind(row: Row) -> str:
    return kind_colour(row["kind"]) if row.get("kind") else "blue"


def _colour_of_impl(row: Row) -> str:
    return "bold red" if is_reference(row.get("kind") or "", row["impl"] or "") else ""


ID = number("id", show=str, width=2, style="dim")
KIND = text("kind", least=11, style=colour_of_kind)
IMPL = text("impl", least=14, style=_colour_of_impl)
PROBLEM = text("problem", least=18).but(shorten=brief)
DESCRIBED = text("described", "problem", least=18).but(shorten=brief)  # see Scene.described
CALLS = number("calls", width=5)
TOTAL = time("ms", "total", style="bold")
SHARE = number("share", show=percent, width=6)
GFLOPS = number("gflops", "GFLOP/s", rate)


def fit(columns: Sequence[Column], room: int, keep: str | None) -> list[tuple[Column, int]]:
    """The columns that fit, each with its width. The one named `keep` is not dropped."""
    shown = list(columns)

    def least(column: Column) -> int:
        return min(column.width, column.widest) if column.is_text else column.width

    def spare() -> int:
        return room - sum(map(least, shown)) - GAP * (len(shown) - 1)

    comfort = sum(max(min(c.widest, _COMFORTABLE) - least(c), 0) for c in shown if c.is_text)
    for column in sorted(columns, key=lambda column: -column.drop):
        is_short = spare() < (comfort if column.drop >= LUXURY else 0)
        if column.drop and is_short and not (column.name == keep and column.is_sortable):
            shown.remove(column)
    widths, left = [least(column) for column in shown], spare()
    texts = [i for i, column in enumerate(shown) if column.is_text]
    while left < 0 and (giving := [i for i in texts if widths[i] > 3]):
        widths[max(giving, key=widths.__getitem__)] -= 1
        left += 1
    while left > 0 and (taking := [i for i in texts if widths[i] < shown[i].widest]):
        widths[min(taking, key=widths.__getitem__)] += 1
        left -= 1
    return list(zip(shown, widths, strict=True))


def bar(share: float, width: int) -> str:
    """Lower than its line, so that bars do not run into each other."""
    cells = min(share, 1) * width
    return ("▆" * round(cells) or "▏" * (cells > 0.1)).ljust(width)


def padded(text: str, width: int, is_left: bool) -> str:
    shown = visible(text[: width + 1]).replace("\t", " ").replace("\n", " ")
    spare = width - cell_len(shown)
    if spare < 0:
        return set_cell_size(shown, width - 1) + "…"
    return shown + " " * spare if is_left else " " * spare + shown
