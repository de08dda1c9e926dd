"""Defines how a table's columns format their cells and share the available width."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.cells import cell_len, set_cell_size

from dnntool.model.impl import is_reference
from dnntool.report.style import duration, percent, rate, visible
from dnntool.report.text.steps import LIBRARY_COLOURS
from dnntool.report.text.top import brief
from dnntool_tui.look import kind_colour

Row = Mapping[str, Any]
Cell = tuple[str, str]  # text and style
StyleOf = Callable[[Row], str]

GAP = 2
DROP_EARLY = 6  # a column with this `drop` or more is dropped before text is cut much
LIBRARY_TITLES = {"onednn": "oneDNN", "mkl": "MKL", "framework": "PyTorch", "outside": "outside"}
_COMFORTABLE = 38


@dataclass(frozen=True)
class Column:
    name: str  # the frame's column, used for sorting
    title: str
    cell: Callable[[Row], Cell]
    width: int  # the smallest useful width
    widest: int = 0  # how wide a text column may grow; 0 means that it is measured
    is_text: bool = False
    drop: int = 0  # when room is short, the highest is dropped first; 0 is never dropped
    is_sortable: bool = True
    is_bar: bool = False  # draws the share in `name` as a bar; `cell` gives only its style
    full: float | None = 1.0  # the share that fills the bar; None for the largest in the table
    shorten: Callable[[str], str] = str  # applied to all cells if the widest does not fit

    def but(self, **changes: Any) -> Column:
        return replace(self, **changes)


def text(
    name: str, title: str = "", least: int = 12, drop: int = 0, style: str | StyleOf = ""
) -> Column:
    def cell(row: Row) -> Cell:
        return str(row[name] or ""), style if isinstance(style, str) else style(row)

    title = title or name
    return Column(name, title, cell, max(least, len(title)), is_text=True, drop=drop)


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


def share_bar(width: int, colour: StyleOf, name: str = "share", drop: int = 0) -> Column:
    column = Column(name, "", lambda row: ("", colour(row)), width, width, drop=drop)
    return replace(column, is_sortable=False, is_bar=True)


def wide_bar(colour: StyleOf) -> Column:
    """Returns a bar column that takes the width left over by the other columns."""
    return share_bar(4, colour).but(is_text=True, widest=200)


def colour_of_kind(row: Row) -> str:
    return kind_colour(row["kind"]) if row.get("kind") else colour_of_library(row)


def colour_of_library(row: Row) -> str:
    return LIBRARY_COLOURS.get(row.get("library") or "", "blue")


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
    """Returns the columns that fit, with their widths. The one named `keep` is never dropped."""
    shown = list(columns)

    def least(column: Column) -> int:
        return min(column.width, column.widest) if column.is_text else column.width

    def spare() -> int:
        return room - sum(map(least, shown)) - GAP * (len(shown) - 1)

    comfort = sum(max(min(c.widest, _COMFORTABLE) - least(c), 0) for c in shown if c.is_text)
    for column in sorted(columns, key=lambda column: -column.drop):
        is_short = spare() < (comfort if column.drop >= DROP_EARLY else 0)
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
    """Returns a bar that is lower than its line, so that bars in adjacent rows do not touch."""
    cells = min(share, 1) * width
    return ("▏" if 0.1 < cells <= 0.5 else "▆" * round(cells)).ljust(width)


def padded(text: str, width: int, is_left: bool) -> str:
    shown = visible(text[: width + 1]).replace("\t", " ").replace("\n", " ")
    spare = width - cell_len(shown)
    if spare < 0:
        return set_cell_size(shown, width - 1) + "…"
    return shown + " " * spare if is_left else " " * spare + shown
