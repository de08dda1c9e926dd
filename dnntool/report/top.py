"""A ranked breakdown as a table."""

from collections.abc import Callable
from typing import Any

import polars as pl
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from dnntool.analysis.breakdown import RATES, Breakdown
from dnntool.report.text import counted, duration, percent, plain, rate, table

_NUMBERS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "id": ("id", str),
    "calls": ("calls", "{:,}".format),
    "count": ("count", "{:,}".format),
    "primitives": ("primitives", "{:,}".format),
    "ms": ("total", duration),
    "share": ("share", percent),
    "mean_ms": ("mean", duration),
    "median_ms": ("median", duration),
    "p95_ms": ("p95", duration),
    "max_ms": ("max", duration),
    "gflops": ("GFLOP/s", rate),
    "gbps": ("GB/s", rate),
    "intensity": ("FLOP/B", rate),
}


def frame_table(rows: pl.DataFrame) -> Table:
    """Columns with the names that analyses use get their units."""
    headers = [f">{_NUMBERS[name][0]}" if name in _NUMBERS else name for name in rows.columns]
    formats = [_NUMBERS[name][1] if name in _NUMBERS else str for name in rows.columns]
    cells = ([show(v) for show, v in zip(formats, row, strict=True)] for row in rows.iter_rows())
    return table(headers, cells)


class _Fitted:
    """Leaves out the less telling columns where the text would otherwise be folded to shreds."""

    _DROPPED_FIRST = ("intensity", "gbps", "gflops", "dtype", "max_ms", "p95_ms")

    def __init__(self, rows: pl.DataFrame, by: tuple[str, ...]) -> None:
        self._rows, self._by = rows, by

    def __rich_console__(self, console: Any, options: Any) -> Any:
        rows = self._rows
        for name in self._DROPPED_FIRST:
            texts = rows.select(pl.col(pl.String).str.len_chars().max().clip(upper_bound=28))
            text_width = sum(filter(None, texts.row(0))) if texts.width else 0
            if text_width + texts.width + 8 * (rows.width - texts.width) <= options.max_width:
                break
            if name not in self._by or len(self._by) > 3:
                rows = rows.drop(name, strict=False)
        yield frame_table(rows)


def render(result: Breakdown, limit: int = 200) -> RenderableType:
    if not result.groups:
        return Text("No such calls: the log has none, or the filters leave none.")
    rows = result.rows.head(limit).drop("mean_ms")
    rows = rows.drop(name for name in RATES if rows[name].null_count() == rows.height)
    shown = f"{rows.height:,} of " if rows.height < result.groups else ""
    total = f"{counted(result.calls, 'call')}, {duration(result.ms)}"
    footer = plain(f"{shown}{counted(result.groups, 'row')}; in all {total}", "dim")
    return Group(_Fitted(rows, result.by), footer)
