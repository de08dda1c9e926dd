"""The Dispatch view shows why each implementation was chosen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import polars as pl
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dnntool.analysis.dispatch import HOW_TO_RECORD, Dispatch, why
from dnntool.report.style import counted
from dnntool.report.text.dispatch_tree import render_tree
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow
from dnntool_tui.views.call_view import CallView, Describe
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.title import set_title


def _chosen(row: col.Row) -> col.Cell:
    return ("none", "yellow") if row["impl"] is None else col.IMPL.cell(row)


def _to_try(row: col.Row) -> col.Cell:
    return ("routine", "dim") if row["is_routine"] else (row["action"] or "", "")


_PRIMITIVES = [
    col.ID,
    col.KIND,
    col.IMPL.but(title="chosen", cell=_chosen),
    col.text("dtype", least=4, drop=3, style="magenta"),
    col.DESCRIBED,
    col.CALLS.but(drop=2),
    col.TOTAL,
    col.number("rejections", "rejected", drop=1, style="dim"),
    col.number("actionable", "fixable", lambda count: str(count or ""), style="yellow"),
]
_REASONS = [
    col.text("reason", least=30, style=lambda row: "dim" if row["is_routine"] else "yellow"),
    col.number("primitives"),
    col.TOTAL,
    col.text("action", "what to try", least=20).but(cell=_to_try),
]


class DispatchView(CallView[tuple[Dispatch, pl.DataFrame]]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "fold", "routine", tooltip="Fold or unfold routine rejections"),
    ]

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._primitives = Grid(id="primitives", classes="main")
        self._reasons = Grid("Reasons, by the time of the primitives that met them", id="reasons")
        self._is_folded = True
        self._reason: col.Row | None = None  # if set, only primitives with this reason are listed
        set_title(self.detail, "Candidates, in the order tried")

    def panes(self) -> ComposeResult:
        yield from (self._primitives, self.detail, self._reasons)

    def settings(self) -> Mapping[str, Any]:
        row = self._primitives.row
        return {"reason": self._reason, "at": row and {"id": row["id"]}}

    def go_to(self, place: Mapping[str, Any]) -> None:
        self._reason = place.get("reason")
        super().go_to(place)

    def compute(self, scene: Scene) -> tuple[Dispatch, pl.DataFrame]:
        if scene.whole.rejections.is_empty():
            raise NothingToShow(HOW_TO_RECORD)
        whole = scene.per_trace("why", lambda: why(scene.whole))
        found = scene.per_period("why", lambda: whole.within(scene.period))
        if query := scene.query:
            if not query.keeps_whole_signatures:
                found = whole.within(scene.narrowed)
            passes = query.matches(found.table.rename({"id": "sig"}).fill_null(""))
            found = replace(found, table=found.table.filter(passes))
        if found.table.is_empty():
            raise NothingToShow(scene.why_empty("primitives", "The log has no primitive."))
        reasons = found.reasons
        if self._reason is not None:
            ids = found.rejections.filter(**self._reason)["id"].implode()
            found = replace(found, table=found.table.filter(pl.col("id").is_in(ids)))
        # A search that chose nothing has an id past those of the signatures.
        is_known = pl.col("id") < len(scene.described)
        described = pl.lit(scene.described).gather(pl.when(is_known).then("id"))
        table = found.table.with_columns(described=described.fill_null(pl.col("problem")))
        return replace(found, table=table), reasons

    def fill(self, content: tuple[Dispatch, pl.DataFrame], place: Mapping[str, Any]) -> None:
        found, reasons = content
        met = ", slow and fixable ones first"
        if self._reason:
            met = f" that met “{self._reason['reason']}”"
        set_title(self._primitives, counted(found.table.height, "primitive") + met)
        none = "None of the selected primitives met this reason."
        self._primitives.show(Sheet(found.table, _PRIMITIVES, ["id"], none), place.get("at"))
        none = "No rejection was logged for these primitives."
        self._reasons.show(Sheet(reasons, _REASONS, ["reason", "is_routine"], none))
        if place.get("reason"):
            self.screen.set_focus(self._primitives)

    @property
    def target(self) -> str:
        row = self._primitives.row
        return f"id={row['id']}" if row and row["impl"] is not None else ""

    def describe(self) -> Describe | None:
        row, is_folded = self._primitives.row, self._is_folded
        if not (row and self.content and self._primitives.is_showing(self.content[0].table)):
            return None
        found = self.content[0]
        return lambda: render_tree(found.decision(row["id"]), fold_routine=is_folded)

    def action_fold(self) -> None:
        self._is_folded = not self._is_folded
        self.update_detail()

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        if event.grid is self._reasons:
            reason = {name: event.row[name] for name in self._reasons.sheet.key}
            self.jump("dispatch", self.scene.selection.query, reason=reason)
        else:
            self.action_enlarge()
