"""The Modules view divides a step into modules, operators and kernels.

Of a log that has scopes and no steps, it shows each scope's wall time beside its time in oneDNN.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import polars as pl
from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dnntool.analysis.select import select
from dnntool.analysis.steps.modules import has_scopes, module_tree
from dnntool.analysis.steps.open_scopes import AMBIGUOUS
from dnntool.analysis.steps.parts import has_operators, has_steps
from dnntool.analysis.summary.breakdown import top
from dnntool.analysis.summary.step_tree import query_of, subtree
from dnntool.report.style import percent
from dnntool.report.text.top import brief, frame_table
from dnntool.trace import Selection
from dnntool_tui.panels import step_outline
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow
from dnntool_tui.views.call_view import CallView, Describe
from dnntool_tui.views.hotspots import BY_OPERATOR
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.title import set_title

_HOW_TO_RECORD = (
    "This log names no modules. To record them, run `dnntool run -- python script.py`, "
    "or use `dnntool.profile(model)` or `dnntool.scope(name)` in Python."
)
_NO_STEP = "No step has finished in this recording, and no module has run."
_WHY_AMBIGUOUS = Text("Several threads were in a scope, and oneDNN logs no thread.", "dim")
_CALLS_LISTED = 8
_BAR = 20


class ModulesView(CallView[pl.DataFrame]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "fold", "fold", tooltip="Fold or unfold the row"),
        Binding("a", "unfold_all", "all", tooltip="Unfold all within the row"),
    ]

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._grid = Grid("Modules, in the order first run", id="rows", classes="main")
        self._folded: set[str] = set()
        self._outline = step_outline.Outline()

    def panes(self) -> ComposeResult:
        yield from (self._grid, self.detail)

    def compute(self, scene: Scene) -> pl.DataFrame:
        if has_operators(scene.whole):
            return step_outline.selected_tree(scene)
        if not has_scopes(scene.whole):
            raise NothingToShow(_NO_STEP if scene.is_recorded else _HOW_TO_RECORD)
        rows = module_tree(scene.narrowed)
        if query := scene.query:  # a word may name a module, or select calls
            whole = scene.per_period("modules", lambda: module_tree(scene.period))
            named = whole.filter(query.found_in(whole["module"]))
            rows = rows.filter(pl.col("calls") > 0) if scene.narrowed.events.height else named
        if rows.is_empty():
            raise NothingToShow(scene.why_empty("modules", _HOW_TO_RECORD))
        has_children = (pl.col("depth").shift(-1) > pl.col("depth")).fill_null(False)
        inside = pl.when(pl.col("wall_ms") > 0).then(pl.col("ms") / pl.col("wall_ms"))
        return rows.with_columns(has_children=has_children, inside=inside)

    def fill(self, content: pl.DataFrame, place: Mapping[str, Any]) -> None:
        self.set_class("node" in content, "-stepped")
        if "node" in content:
            set_title(self._grid, "One median step, by module, operator and kernel")
            self._grid.show(self._outline.sheet(content, self._grid), place.get("at"))
            return
        if has_steps(self.scene.whole):
            set_title(self._grid, "Modules · no operator has been sampled")
        hidden = (pl.col("module").str.starts_with(f"{name}.") for name in self._folded)
        longest = content.select(pl.max_horizontal("wall_ms", "ms").max()).item() or 1

        def name(row: col.Row) -> col.Cell:
            if self._grid.order:
                return row["module"], ""
            mark = "▸" if row["module"] in self._folded else "▾" if row["has_children"] else " "
            own = row["module"].rpartition(".")[2]
            return f"{'  ' * row['depth']}{mark} {own}", "" if row["calls"] else "yellow"

        def times(row: col.Row) -> col.Cell:
            inside = round(min(row["ms"] / longest, 1) * _BAR)
            wall = round((row["wall_ms"] or 0) / longest * _BAR)
            return ("▆" * inside).ljust(wall, "▁").ljust(_BAR), "blue"

        columns = [
            col.text("module", least=24).but(cell=name, widest=48),
            col.time("wall_ms", "wall", style="bold"),
            col.time("ms", "oneDNN", style="bold"),
            col.number("inside", show=percent, width=6),
            col.Column("bars", "▆ oneDNN  ▁ outside ", times, _BAR, drop=1, is_sortable=False),
            col.time("self_ms", "own", drop=3),
            col.CALLS.but(drop=2),
            col.number("entries", "entered", drop=4),
        ]
        rows = content.filter(~pl.any_horizontal(False, *hidden))
        self._grid.show(Sheet(rows, columns, ["module"]))

    @property
    def target(self) -> str:
        row = self._grid.row
        if row and "node" in row:
            return query_of(rows) if (rows := self._subtree()).height else ""
        return Selection.of(module=[row["module"]]).query if row and row["calls"] else ""

    def _subtree(self) -> pl.DataFrame:
        row, tree = self._grid.row, self.content
        if row and "node" in row and tree is not None and "node" in tree:
            return subtree(tree, row["node"])
        return pl.DataFrame()

    def describe(self) -> Describe | None:
        row, scene, target = self._grid.row, self.scene, self.target
        if not row:
            return None
        if "node" in row:
            rows, size = self._subtree(), self.detail.room
            set_title(self.detail, "Flame graph" if row["descendants"] else "Detail")
            return (lambda: step_outline.describe(scene, rows, size)) if rows.height else None
        set_title(self.detail, f"oneDNN calls of {row['module']}")

        def compute() -> RenderableType:
            if not target:
                return Text("It makes no oneDNN call: its time is spent elsewhere.")
            calls = select(scene.narrowed, Selection(target))
            rows = top(calls, limit=_CALLS_LISTED).rows
            shapes = pl.Series(map(brief, scene.described[rows["id"]]), dtype=pl.String)
            rows = rows.select("id", "kind", "impl", shapes.alias("problem"), "calls", "ms")
            table = frame_table(rows)
            table.box = None  # the pane may have only three lines
            return Group(_WHY_AMBIGUOUS, table) if row["module"] == AMBIGUOUS else table

        return compute

    def action_fold(self) -> None:
        row = self._grid.row
        if not row or self.content is None:
            return
        if "node" in row:
            self._outline.toggle(row)
        elif row["has_children"]:
            self._folded ^= {row["module"]}
        self.fill(self.content, {})

    def action_unfold_all(self) -> None:
        self._folded.clear()
        if (rows := self._subtree()).height:
            self._outline.unfold(rows)
        if self.content is not None:
            self.fill(self.content, {})

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        if event.row.get("level") in ("step", "module", "rest"):
            self.jump("hotspots", self.target, op="exec", fields=BY_OPERATOR)
        elif self.target:
            self.jump("hotspots", self.target, op="exec")
