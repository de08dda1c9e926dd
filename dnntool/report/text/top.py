"""Renders a ranked breakdown as a table."""

import re
from collections.abc import Callable
from typing import Any

import polars as pl
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from dnntool.analysis.summary.breakdown import Breakdown
from dnntool.report.style import counted, duration, percent, plain, rate, table

_NUMBERS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "id": ("id", lambda id: "" if id is None else str(id)),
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
_DETAILS = ("mean_ms", "p95_ms", "max_ms", "gbps", "intensity")  # left to JSON and CSV


def frame_table(rows: pl.DataFrame) -> Table:
    """Returns a frame as a table. Known numeric columns get their titles and units."""
    headers = [f">{_NUMBERS[name][0]}" if name in _NUMBERS else name for name in rows.columns]
    formats = [_NUMBERS[name][1] if name in _NUMBERS else str for name in rows.columns]
    cells = ([show(v) for show, v in zip(formats, row, strict=True)] for row in rows.iter_rows())
    return table(headers, cells)


class Fitted:
    """A table that shortens shapes and drops columns when the terminal is too narrow."""

    _DROPPED_FIRST = ("gflops", "dtype")

    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows = rows

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = self._rows
        if "problem" in rows and _width(rows) > options.max_width:
            shapes = pl.Series(map(brief, rows["problem"]), dtype=pl.String)
            rows = rows.with_columns(problem=shapes)
        for name in self._DROPPED_FIRST:
            is_grouped_by = name == "dtype" and "id" not in rows
            if _width(rows, widest_text=30) > options.max_width and not is_grouped_by:
                rows = rows.drop(name, strict=False)
        yield frame_table(rows)
        if dropped := [_NUMBERS.get(n, [n])[0] for n in self._rows.columns if n not in rows]:
            yield Text(f"A wider terminal also shows {', '.join(map(str, dropped))}.", "dim")


def _width(rows: pl.DataFrame, widest_text: int = 1000) -> int:
    texts = [rows[name].to_list() for name, dtype in rows.schema.items() if dtype == pl.String]
    widths = [min(max(map(len, column), default=0), widest_text) + 2 for column in texts]
    return sum(widths) + 8 * (rows.width - len(texts))


def brief(problem: str) -> str:
    """Returns a shape without default strides and padding, or a width equal to the height."""
    problem = re.sub(r"(?<=\d)(s[dhw]1|[dp][dhw]0)(?!\d)", "", problem)
    *start, height, width = ["", *problem.split("_")]
    is_square = height.startswith("ih") and height.replace("h", "w") == width
    return "_".join([*start[1:], height]) if is_square else problem


def render(result: Breakdown, limit: int = 200, sort: str = "ms") -> RenderableType:
    """Renders the main columns, and the one that the rows are sorted by."""
    if not result.groups:
        return Text("No such calls: the log has none, or the filters leave none.")
    rows = result.rows.head(limit).drop(name for name in _DETAILS if name != sort)
    if rows["gflops"].null_count() == rows.height:
        rows = rows.drop("gflops")
    shown = f"{rows.height:,} of " if rows.height < result.groups else ""
    total = f"{counted(result.calls, 'call')}, {duration(result.ms)}"
    footer = plain(f"{shown}{counted(result.groups, 'row')}; in all {total}.", "dim")
    if result.covers == "steps":
        footer.append(" This is all the time in steps, estimated from the sampled ones.")
    elif result.is_estimated:
        footer.append(" Calls that only sampled steps log are scaled to all steps.")
    footer.append(" --csv and --json have more columns.")
    return Group(Fitted(rows), footer)
