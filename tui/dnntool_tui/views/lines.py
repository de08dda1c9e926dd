"""The Lines view lists every line of the log."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import polars as pl
from rich.console import Group, RenderableType
from textual.app import ComposeResult

from dnntool.analysis.summary.lines import among_events, log_lines, matching, spelled_out
from dnntool.report.lines import line_text
from dnntool.report.style import counted
from dnntool.trace import Trace
from dnntool_tui.look import kind_colour
from dnntool_tui.panels import detail
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow
from dnntool_tui.views.call_view import CallView, Describe
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.title import set_title

_STYLES = {"exec": "", "create": "red", "dispatch": "dim", "info": "dim", "debug": "dim"}
_STYLES |= {"mkl": "magenta", "mkl_parallel": "dim", "step": "bold green"}
_BRIEF = ("kind", "impl", "problem")
_ANY_WIDTH = 1000


class LinesView(CallView[tuple[Trace, Sheet]]):
    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._grid = Grid(id="rows", classes="main")

    def panes(self) -> ComposeResult:
        yield from (self._grid, self.detail)

    def compute(self, scene: Scene) -> tuple[Trace, Sheet]:
        trace = scene.period

        def in_period() -> pl.DataFrame:
            if span := scene.selection.span:
                return among_events(log_lines(trace), *(trace.origin + ms for ms in span))
            return log_lines(trace)

        rows = matching(trace, scene.per_period("lines", in_period), scene.query)
        if rows.is_empty():
            raise NothingToShow(scene.why_empty("lines", "The log has no line of oneDNN or MKL."))
        is_live = self.session.feed.is_live
        return trace, Sheet(rows, _columns(trace), ["source", "line"], follows_tail=is_live)

    def fill(self, content: tuple[Trace, Sheet], place: Mapping[str, Any]) -> None:
        note = " · MKL in sampled steps only · a step follows its calls"
        title = counted(content[1].height, "line")
        set_title(self._grid, title + note if content[0].steps.height else title)
        self._grid.show(content[1], place)

    @property
    def target(self) -> str:
        row = self._grid.row
        return f"id={row['sig']}" if row and row["sig"] is not None else ""

    def describe(self) -> Describe | None:
        row = self._grid.row
        if not (row and self.content and self._grid.is_showing(self.content[1].rows)):
            return None
        trace = self.content[0]

        def compute() -> RenderableType:
            what = [] if row["sig"] is None else [detail.problem_detail(trace, row["sig"])]
            return Group(detail.logged_line(trace, row), *what)

        return compute

    def exported(self) -> Callable[[], pl.DataFrame]:
        assert self.content
        return partial(spelled_out, self.content[0], self._grid.sheet.rows)

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        if self.target:
            self.jump("hotspots", self.target, op=event.row["what"])
        else:
            self.action_enlarge()


def _columns(trace: Trace) -> list[col.Column]:
    def operation(row: col.Row) -> col.Cell:
        state = (row["cache"] or "").removeprefix("cache_")
        return f"{row['what']} {state}", _STYLES.get(row["what"], "yellow")

    def source(row: col.Row) -> col.Cell:
        return trace.sources[row["source"]].name, "dim"

    def time(row: col.Row) -> col.Cell:
        return ("", "") if row["ms"] is None else col.TOTAL.cell(row)

    longest = max(len(each.name) for each in trace.sources)
    sources = [col.Column("source", "source", source, 8, longest, is_text=True)]
    return [
        *(sources if len(trace.sources) > 1 else []),
        col.number("line", show=str, width=4, style="dim"),
        col.Column("what", "operation", operation, 11, 13, is_text=True),
        col.TOTAL.but(title="time", cell=time),
        col.Column("brief", "", partial(_brief, trace), 20, _ANY_WIDTH, True, is_sortable=False),
    ]


def _brief(trace: Trace, row: col.Row) -> col.Cell:
    if row["sig"] is not None:
        signature = trace.signature(row["sig"])
        return "  ".join(signature[field] for field in _BRIEF), kind_colour(signature["kind"])
    if row["reason"] is not None:
        reason = trace.reasons.row(row["reason"], named=True)
        return "  ".join(filter(None, [reason["label"], reason["impl"], reason["text"]])), "dim"
    return line_text(trace, row).partition(",")[2], _STYLES.get(row["what"], "yellow")
