"""The Hotspots view ranks time, grouped by any fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dnntool.analysis.steps.parts import has_operators
from dnntool.analysis.summary.breakdown import RATES
from dnntool.analysis.summary.hotspots import Hotspots
from dnntool.report.style import counted, rate
from dnntool.trace import tables
from dnntool.trace.fields import EVENT_FIELDS
from dnntool.trace.selection import query_for
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.operations import OPERATIONS, titled
from dnntool_tui.panels import detail
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow
from dnntool_tui.views.call_view import CallView, Describe
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.dialogs import MultipleChoice
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Order, Sheet
from dnntool_tui.widgets.title import set_title

FIELDS = {
    "id": "each primitive on its own",
    "kind": "convolution, matmul, reorder, ...",
    "impl": "the implementation's name",
    "operator": "PyTorch's operator; covers the whole step",
    "library": "onednn, mkl, framework or outside",
    "module": "the module or scope",
    "step": "the kind of step",
    "family": "brgemm, jit, gemm, reference, ...",
    "isa": "the kernel's instruction set",
    "dtype": "data types",
    "layout": "format tags",
    "problem": "the shape",
    "prop": "forward or backward",
    "alg": "the algorithm",
    "attrs": "post-ops, scales and other attributes",
    "source": "the file, rank or process",
    "cache": "hit or miss, of creations",
    "engine": "cpu or gpu",
    "mds": "memory descriptors",
    "aux": "auxiliary values",
}
BY_ID = ("id", "kind", "prop", "impl", "dtype", "problem", "layout")
BY_OPERATOR = ("operator", "library")
_NO_CALL = "(in no call of oneDNN or MKL)"
_DIRECTIONS = {
    "": "",
    "undef": "",
    "backward": "bwd",
    "backward_data": "bwd d",
    "backward_weights": "bwd w",
}
_FIELD_COLUMNS = {"id": col.ID, "kind": col.KIND, "impl": col.IMPL, "problem": col.PROBLEM}
_FIELD_COLUMNS["library"] = col.text("library", least=9, style=col.colour_of_library)
_FIGURES = [
    col.CALLS,
    col.TOTAL,
    col.SHARE,
    col.share_bar(10, col.colour_of_kind, drop=4).but(full=None),
    col.time("mean_ms", "mean", drop=9),
    col.time("median_ms", "median", drop=2),
    col.time("p95_ms", "p95", drop=6),
    col.time("max_ms", "max", drop=7),
    col.GFLOPS.but(drop=3),
    col.number("gbps", "GB/s", rate, width=6, drop=8),
]


class HotspotsView(CallView[tuple[Hotspots, Sheet]]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("b", "group", "group by", tooltip="Group by fields"),
        Binding("v", "operation", "operation", tooltip="Executions, creations or graph calls"),
    ]

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._fields: tuple[str, ...] = BY_ID
        self._op = "exec"
        self._rates_worker = BackgroundWorker(self, self._show_notice)
        self._grid = Grid(id="rows", order=Order("ms"), classes="main")

    def panes(self) -> ComposeResult:
        yield from (self._grid, self.detail)

    def settings(self) -> Mapping[str, Any]:
        at = self._grid.sheet.key_of(self._grid.cursor) if self._grid.row else None
        return {"fields": self._fields, "op": self._op, "at": at}

    def go_to(self, place: Mapping[str, Any]) -> None:
        self._fields, self._op = place.get("fields", BY_ID), place.get("op", self._op)
        super().go_to(place)

    def compute(self, scene: Scene) -> tuple[Hotspots, Sheet]:
        fields, op = self._fields, self._op
        found = scene.hotspots(fields, op)
        if found.rows.is_empty() and op == "exec" and fields == BY_ID and not scene.query:
            # A run that calls neither oneDNN nor MKL still has its operators.
            found = scene.hotspots(BY_OPERATOR, op) if has_operators(scene.whole) else found
        if found.rows.is_empty():
            others = [OPERATIONS[other] for other in _logged_operations(scene) if other != op]
            hint = f"v shows its {', '.join(others)}." if others else "9 shows its lines."
            lacking = f"The log has no {OPERATIONS[op]}. {hint}"
            raise NothingToShow(scene.why_empty(OPERATIONS[op], lacking))
        return found, _sheet(found, scene)

    def fill(self, content: tuple[Hotspots, Sheet], place: Mapping[str, Any]) -> None:
        self._grid.show(content[1], place.get("at"))

    def on_grid_moved(self, event: Grid.Moved) -> None:
        if not self.content:
            return
        found, sheet = self.content
        by = "" if "id" in found.fields else f" by {', '.join(found.fields)}"
        what = "Calls of oneDNN and MKL" if found.has_mkl else titled(found.op)
        what = "Time in steps" if found.covers_steps else what
        title = f"{what}{by} · {counted(sheet.height, 'row')}"
        if found.is_estimated:
            title += " · from samples" if found.covers_steps else " · MKL's from samples"
        order = self._grid.order
        if order and order.column in RATES and sheet.sort_key and not found.can_rate_at_once:
            title += " · the costliest are sorted; rating the rest…"
            self._rates_worker.run(found.rate_all, lambda _: self._grid.sort(self._grid.order))
        set_title(self._grid, title)

    @property
    def target(self) -> str:
        sheet, row = self._grid.sheet, self._grid.row
        if not row:
            return ""
        values = {field: row[field] for field in sheet.key}
        if values.get("id") is not None:
            return query_for(values)
        own = query_for({field: value for field, value in values.items() if field != "id"})
        if "id" in values:
            own += " library=framework,outside"
        return f"{self.scene.selection.query} {own.strip()}".strip()

    def describe(self) -> Describe | None:
        row, size = self._grid.row, self.detail.room
        if not (row and self.content and self._grid.is_showing(self.content[1].rows)):
            return None
        found = self.content[0]

        def compute() -> RenderableType:
            calls = found.calls_of(row)
            sigs = [row["id"]] if "id" in row else calls["sig"].unique().to_list()
            if sigs[1:]:
                what = detail.group_title(row, found.fields, len(sigs))
            elif sigs[0] is not None:
                what = detail.problem_detail(found.trace, sigs[0])
            elif "id" in row:
                what = Text("PyTorch's own code, and time outside any operator", "bold")
            else:
                what = detail.group_title(row, found.fields, None)
            is_sampled = found.is_sampled(calls)
            return detail.calls_detail(found.trace, calls, row, what, size, is_sampled=is_sampled)

        return compute

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        if "id" in event.row:
            self.action_enlarge()
        else:
            self.jump("hotspots", self.target)

    def action_group(self) -> None:
        def regroup(fields: list[str] | None) -> None:
            if fields:
                others = [field for field in fields if field not in BY_ID]
                self._fields = (*BY_ID, *others) if "id" in fields else tuple(fields)
                self.reload()

        self.app.push_screen(MultipleChoice("Group by", FIELDS), regroup)

    def action_operation(self) -> None:
        present = _logged_operations(self.scene)
        ops = [op for op in tables.Op.categories if op in present or op in ("exec", self._op)]
        self._op = ops[(ops.index(self._op) + 1) % len(ops)]
        self.reload()


def _logged_operations(scene: Scene) -> list[str]:
    return scene.per_trace("ops", lambda: scene.whole.events["op"].unique().sort().to_list())


def _direction(row: col.Row) -> col.Cell:
    return _DIRECTIONS.get(row["prop"], "fwd"), "dim"


def _sheet(found: Hotspots, scene: Scene) -> Sheet:
    fields, is_by_id = found.fields, "id" in found.fields
    names = {name: _FIELD_COLUMNS.get(name) or col.text(name) for name in fields}
    has_rates = "create" not in found.op and (is_by_id or not found.covers_steps)
    figures = [c for c in _FIGURES if c.name not in RATES or has_rates]
    if not is_by_id:
        return Sheet(found.rated(found.rows), [*names.values(), *figures], fields)
    names["dtype"] = col.text("dtype", least=4, drop=5, style="magenta")
    names["prop"] = col.Column("prop", "pass", _direction, 5, 5, is_text=True, drop=1)
    if not found.rows["prop"].str.starts_with("backward").any():
        del names["prop"]
    names["problem"] = col.DESCRIBED
    del names["layout"]
    return Sheet(
        found.rows.with_columns(scene.described[found.rows["id"]].fill_null(_NO_CALL)),
        [*names.values(), *figures],
        [name for name in fields if name == "id" or name in EVENT_FIELDS],
        complete=found.rated,
        sort_key=lambda name: found.rated(found.rows)[name],
    )
