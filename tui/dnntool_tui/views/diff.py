"""The Diff view compares this run with another."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import polars as pl
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from dnntool.analysis.diff import Diff, diff
from dnntool.analysis.select import select, selected_signatures
from dnntool.report import words
from dnntool.report.style import counted, duration, plain
from dnntool.report.text.diff import STATUS_STYLES, causes, headlines
from dnntool.trace import Selection, Trace
from dnntool.trace.read.follow import LogFeed
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow
from dnntool_tui.views.call_view import CallView, Describe
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.dialogs import Prompt
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.title import set_title

_NO_SECOND_RUN = (
    "There is no second run.\nPress O to open one, or start with "
    "`dnntool before.log --diff after.log`."
)
_SIDES = ("before", "after")


def _status_style(row: col.Row) -> str:
    return STATUS_STYLES[row["status"]]


def _effect(row: col.Row) -> col.Cell:
    sign = "+" if row["delta_ms"] > 0 else ""
    return sign + duration(row["delta_ms"]), _status_style(row)


def _impl_style(row: col.Row) -> str:
    return "bold" if row["impl_changed"] else "dim"


_COLUMNS = [
    col.text("status", least=7, style=_status_style),
    col.Column("delta_ms", "effect", _effect, 9),
    col.KIND,
    col.PROBLEM.but(width=16),
    col.time("ms_before", "before"),
    col.time("ms_after", "after"),
    col.number("ratio", show="{:,.2f}×".format, drop=1),
    col.text("impl_before", "impl before", 20, drop=3, style=_impl_style),
    col.text("impl_after", "impl after", 20, drop=2, style=_impl_style),
]


_CAUSE_COLUMNS = [
    *_COLUMNS[:2],
    col.text("by", "of", 8),
    col.text("name", "name", 40),
    col.time("ms_before", "before"),
    col.time("ms_after", "after"),
]


class Comparison(NamedTuple):
    result: Diff
    changes: pl.DataFrame  # only those that pass the query
    traces: tuple[Trace, Trace]  # before and after
    own_side: str


class DiffView(CallView[Comparison]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("O", "open", "other run", tooltip="Open a run to compare with"),
        Binding("X", "swap", "swap", tooltip="Swap before and after"),
        Binding(
            "B",
            "level",
            "problems/operators",
            tooltip="Show operators and modules, or oneDNN's problems",
        ),
    ]

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._headline = Static(classes="lead")
        self._grid = Grid(id="rows", classes="main")
        self._is_swapped = False
        self._wants_problems = False

    def panes(self) -> ComposeResult:
        yield from (self._headline, self._grid, self.detail)

    def compute(self, scene: Scene) -> Comparison:
        feed, is_swapped = self.session.other, self._is_swapped
        if not feed:
            raise NothingToShow(_NO_SECOND_RUN)

        def compare() -> tuple[Diff, tuple[Trace, Trace]]:
            own, other = scene.period, select(feed.wait(), Selection(steady=scene.selection.steady))
            traces = (other, own) if is_swapped else (own, other)
            return diff(*traces), traces

        result, traces = scene.per_period((feed, is_swapped), compare)
        changes, own_side = result.changes, "after" if is_swapped else "before"
        if query := scene.query:
            # Each run numbers its own signatures, and the other views show this run's.
            has_id = any(term.field == "id" for term in query.terms)
            passes = (
                selected_signatures(trace, query)[changes[f"sig_{side}"]].fill_null(False)
                for side, trace in zip(_SIDES, traces, strict=True)
                if side == own_side or not has_id
            )
            changes = changes.filter(pl.any_horizontal(*passes))
        if changes.is_empty() and result.explanation.is_empty():
            raise NothingToShow(scene.why_empty("problems", "Neither run has an execution."))
        return Comparison(result, changes, traces, own_side)

    def fill(self, content: Comparison, place: Mapping[str, Any]) -> None:
        result = content.result
        first, *rest = headlines(result)
        notes = [plain(note, "dim") for note in result.notes]
        if self.scene.selection.span:
            notes.append(Text(f"The time range narrows only “{content.own_side}”.", "yellow"))
        if self.scene.query:
            notes.append(Text("The filter narrows the list, not the time above.", "yellow"))
        verdict = plain(first, "bold red" if result.incomparable else "bold")
        self._headline.update(Text("\n").join([verdict, *map(plain, rest), *notes]))
        names = (os.path.basename(side.name) for side in (result.before, result.after))
        title = " → ".join(names)
        self.refresh_bindings()
        is_of_problems = self._wants_problems or self.scene.query
        shows_causes = result.explanation.height and not (is_of_problems and content.changes.height)
        if shows_causes and self.can_step_back:
            self.step_back()
        self.detail.display = not shows_causes  # only a problem has a detail
        if shows_causes:
            if self.detail.has_focus:
                self.take_focus()
            set_title(self._grid, f"Libraries, operators, modules · {title}")
            rows = causes(result).sort(pl.col("status") == "same", maintain_order=True)
            self._grid.show(Sheet(rows, _CAUSE_COLUMNS, ["by", "name"]))
            return
        set_title(self._grid, f"{counted(content.changes.height, 'problem')} · {title}")
        self._grid.show(Sheet(content.changes, _COLUMNS, ["sig_before", "sig_after"]))

    @property
    def _row(self) -> col.Row | None:
        is_current = self.content and self._grid.is_showing(self.content.changes)
        return self._grid.row if is_current else None

    @property
    def target(self) -> str:
        sig = self._row[f"sig_{self.content.own_side}"] if self._row and self.content else None
        return "" if sig is None else f"id={sig}"

    def describe(self) -> Describe | None:
        row, content = self._row, self.content
        return partial(_both_sides, row, content) if row and content else None

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        self.action_enlarge()

    def action_open(self) -> None:
        def compare_with(path: str | None) -> None:
            if path and path != "-":
                self.session.other = LogFeed([os.path.expanduser(path)])
                self.reload()

        self.app.push_screen(Prompt("Compare with", "A log, or a folder of logs"), compare_with)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "level":
            content = self.content
            return bool(content and content.result.explanation.height and content.changes.height)
        return super().check_action(action, parameters)

    def action_level(self) -> None:
        self._wants_problems = not self._wants_problems
        self.reload()

    def action_swap(self) -> None:
        self._is_swapped = not self._is_swapped
        self.reload()


def _both_sides(row: col.Row, comparison: Comparison) -> RenderableType:
    sides: list[dict[str, str]] = []
    for side, trace in zip(_SIDES, comparison.traces, strict=True):
        if (sig := row[f"sig_{side}"]) is None:
            sides.append({"kernel": "not in this run"})
            continue
        problem = trace.problem(sig)
        calls = f"{round(row[f'calls_{side}'], 2):,.10g} per {comparison.result.unit}"
        facts = {
            "kernel": row[f"impl_{side}"],
            "time": f"{duration(row[f'ms_{side}'])} a call, {calls}",
        }
        facts |= {name: " ".join(rest[:3]) for name, *rest in words.tensors_in_words(problem)}
        sides.append(facts | dict(words.attributes_in_words(problem)))
    table = Table.grid(padding=(0, 2))
    for label in sides[0] | sides[1]:
        before, after = (facts.get(label, "") for facts in sides)
        style = "" if before == after else "yellow"
        arrow = "=" if before == after else "→"
        table.add_row(
            plain(label, "dim"), plain(before, style), Text(arrow, "dim"), plain(after, style)
        )
    return Group(plain(words.shape_in_words(problem), "bold"), table)
