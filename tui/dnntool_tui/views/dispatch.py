"""The Dispatch view shows where PyTorch sent each operator, and why oneDNN chose each kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import polars as pl
from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dnntool.analysis.dispatch import HOW_TO_RECORD, Dispatch, why
from dnntool.analysis.dispatch.operators import Route
from dnntool.analysis.steps.parts import has_steps
from dnntool.report.style import counted
from dnntool_tui.panels import routes
from dnntool_tui.panels.detail import problem_detail
from dnntool_tui.panels.proofs import Proofs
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


_NO_PRIMITIVE = "No oneDNN primitive has been created in this recording."
_TREES = 3  # shown below a route


class Primitives(NamedTuple):
    dispatch: Dispatch
    reasons: pl.DataFrame


class Operators(NamedTuple):
    routes: list[Route]
    sheet: Sheet


class DispatchView(CallView[Primitives | Operators]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "fold", "fold", tooltip="Fold or unfold routine rejections"),
        Binding("v", "level", "level", tooltip="PyTorch's operators or oneDNN's primitives"),
    ]

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._primitives = Grid(id="primitives", classes="main")
        self._reasons = Grid("Reasons, by the time of the primitives that met them", id="reasons")
        self._routes = Grid(id="routes", classes="main")
        self._wants_primitives = False  # also where the log has operators
        self._is_folded = True
        self._proofs = Proofs(self, session, self.update_detail)
        self._reason: col.Row | None = None  # if set, only primitives with this reason are listed

    def panes(self) -> ComposeResult:
        yield from (self._routes, self._primitives, self.detail, self._reasons)

    def settings(self) -> Mapping[str, Any]:
        grid = self._main
        at = grid.row and grid.sheet.key_of(grid.cursor)
        return {"reason": self._reason, "at": at, "primitives": self._wants_primitives}

    def go_to(self, place: Mapping[str, Any]) -> None:
        self._reason = place.get("reason")
        self._wants_primitives = bool(self._reason or place.get("primitives"))
        super().go_to(place)

    def compute(self, scene: Scene) -> Primitives | Operators:
        if not self._wants_primitives and (found := routes.selected_routes(scene)):
            return Operators(found, routes.routes_sheet(found))
        return self._selected_primitives(scene)

    def _selected_primitives(self, scene: Scene) -> Primitives:
        if scene.is_recorded and scene.whole.creates.is_empty() and scene.whole.execs.is_empty():
            if self._wants_primitives:
                raise NothingToShow(f"{_NO_PRIMITIVE} v shows where the operators went.")
            lacking = f"{_NO_PRIMITIVE} No step with sampled operators has finished."
            raise NothingToShow(scene.why_empty("operators", lacking))
        if scene.whole.rejections.is_empty() and not (scene.is_recorded or self.session.probes):
            raise NothingToShow(HOW_TO_RECORD)
        whole = _decisions(scene)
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
        return Primitives(replace(found, table=table), reasons)

    def fill(self, content: Primitives | Operators, place: Mapping[str, Any]) -> None:
        is_upper = isinstance(content, Operators)
        if self.has_class("-operators") != is_upper:
            self.remove_class("-enlarged").set_class(is_upper, "-operators")
            if self.display and not self.screen.has_class("-filtering"):
                self.take_focus()
        set_title(self.detail, "Why" if is_upper else "Candidates, in the order tried")
        if isinstance(content, Operators):
            set_title(self._routes, "Where PyTorch sent each operator · v: oneDNN's primitives")
            self._routes.show(content.sheet, place.get("at"))
            return
        found, reasons = content
        met = ", fixable fallbacks first and then by time"
        if self._reason:
            met = f" that met “{self._reason['reason']}”"
        set_title(self._primitives, counted(found.table.height, "primitive") + met)
        none = "None of the selected primitives met this reason."
        self._primitives.show(Sheet(found.table, _PRIMITIVES, ["id"], none), place.get("at"))
        none = "No rejection was logged for these primitives."
        if self.scene.whole.rejections.is_empty():
            none = "The log has no dispatch line. ONEDNN_VERBOSE=all or `dnntool run` gives them."
        self._reasons.show(Sheet(reasons, _REASONS, ["reason", "is_routine"], none))
        if place.get("reason"):
            self.screen.set_focus(self._primitives)

    @property
    def _main(self) -> Grid:
        return self._routes if self.has_class("-operators") else self._primitives

    @property
    def _route(self) -> Route | None:
        row, content = self._routes.row, self.content
        if row and isinstance(content, Operators) and self._routes.is_showing(content.sheet.rows):
            return content.routes[int(row["index"])]
        return None

    @property
    def target(self) -> str:
        if isinstance(self.content, Operators):
            ids = self._route.signatures if self._route else ()
            return f"id={','.join(map(str, ids))}" if ids else ""
        row = self._primitives.row
        return f"id={row['id']}" if row and row["impl"] is not None else ""

    def describe(self) -> Describe | None:
        row, is_folded = self._primitives.row, self._is_folded
        if route := self._route:
            scene, tree = self.scene, partial(self._proofs.tree, fold_routine=is_folded)
            if route.library == "onednn":
                self._proofs.ask(scene.whole, partial(_decisions, scene), route.signatures)
            return partial(_both_levels, scene, route, tree)
        if not (row and isinstance(self.content, Primitives)):
            return None
        found = self.content.dispatch
        if not self._primitives.is_showing(found.table):
            return None
        self._proofs.ask(self.scene.whole, partial(_decisions, self.scene), [row["id"]])
        return partial(self._proofs.tree, found, row["id"], is_folded)

    def action_level(self) -> None:
        self._wants_primitives, self._reason = not self._wants_primitives, None
        self.reload()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "level":
            return hasattr(self, "scene") and has_steps(self.scene.whole)
        return super().check_action(action, parameters)

    def action_fold(self) -> None:
        self._is_folded = not self._is_folded
        self.update_detail()

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        if event.grid is self._reasons:
            reason = {name: event.row[name] for name in self._reasons.sheet.key}
            self.jump("dispatch", self.scene.selection.query, reason=reason)
        elif self._route and self._route.library == "onednn":
            self.jump("dispatch", self.target, primitives=True)
        else:
            self.action_enlarge()

    def exported(self) -> Callable[[], pl.DataFrame]:
        if self._last_focused is self._reasons and self._reasons.display:
            return super().exported()
        rows = self._main.sheet.rows
        return lambda: rows


def _decisions(scene: Scene) -> Dispatch:
    return scene.per_trace("why", lambda: why(scene.whole))


def _both_levels(
    scene: Scene, route: Route, tree: Callable[[Dispatch, int], RenderableType]
) -> RenderableType:
    """Returns PyTorch's decision, and below it the calls of MKL or the decisions of oneDNN."""
    parts: list[RenderableType] = [routes.route_detail(route)]
    if route.library == "onednn":
        found = _decisions(scene)
        table = found.table.filter(pl.col("id").is_in(list(route.signatures)))
        ids = table.sort(pl.col("kind") == "reorder", maintain_order=True)["id"]
        for sig in ids.head(_TREES):
            parts += [Text(), tree(found, sig)]
        if more := len(ids[_TREES:]):
            parts.append(Text(f"{counted(more, 'more primitive')}; Enter lists them", "dim"))
    else:
        for sig in route.signatures[:_TREES]:
            parts += [Text(), problem_detail(scene.whole, sig)]
    return Group(*parts)
