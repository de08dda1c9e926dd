"""The top of the Overview of a recorded run: a step's libraries and operators, and its kinds."""

from __future__ import annotations

from dataclasses import replace

import polars as pl
from textual.app import ComposeResult
from textual.containers import Container

from dnntool.analysis.steps.overview import StepKind, Steps
from dnntool.analysis.steps.parts import NO_OPERATOR
from dnntool.report.style import counted, duration
from dnntool.report.text.steps import basis, library_rows
from dnntool.trace import Selection
from dnntool.trace.selection import query_for
from dnntool_tui.navigation import Jump
from dnntool_tui.views.hotspots import BY_OPERATOR
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.title import set_title


def _by_its_end(step: str) -> str:
    """Shortens a title such as `GPT2LMHeadModel decode`, whose last words tell kinds apart."""
    model, _, rest = step.partition(" ")
    return f"{model[:8]}… {rest}" if rest and len(model) > 9 else step


_LIBRARIES = [
    col.text("name", least=21, style=col.colour_of_library),
    col.wide_bar(col.colour_of_library),
    col.SHARE,
    col.TOTAL,
]
_OPERATORS = [
    col.text("operator", least=16, style=col.colour_of_library).but(
        shorten=lambda name: name.removeprefix("aten::")
    ),
    col.text("library", least=7, drop=2).but(
        cell=lambda row: (col.LIBRARY_TITLES[row["library"]], "dim")
    ),
    col.wide_bar(col.colour_of_library).but(drop=col.DROP_EARLY, full=None),
    col.SHARE,
    col.TOTAL.but(drop=1),
]
_KINDS = [
    col.text("step", least=12).but(shorten=_by_its_end),
    col.number("count", show="×{:,}".format, width=4, style="dim"),
    col.time("median_ms", "median", style="bold"),
]


class StepPanes(Container):
    """Divides the kind of step that the cursor is on in the list of kinds."""

    def __init__(self) -> None:
        super().__init__()
        self._libraries = Grid(id="libraries", has_header=False)
        self._operators = Grid("Costliest operators", id="operators", has_header=False)
        self._kinds = Grid("Kinds of step", id="steps", has_header=False)
        self.grids = (self._libraries, self._operators, self._kinds)
        self._steps: Steps | None = None
        self._is_filtered = False

    def compose(self) -> ComposeResult:
        yield self._libraries
        yield Container(self._operators, self._kinds, classes="side-by-side")

    def show(self, steps: Steps | None, *, is_filtered: bool) -> None:
        self._steps, self._is_filtered = steps, is_filtered
        if steps:
            rows = [(kind.name, kind.count, kind.median_ms) for kind in steps.kinds]
            frame = pl.DataFrame(rows, ["step", "count", "median_ms"], orient="row")
            self._kinds.display = len(rows) > 1
            more = f" · {steps.more_kinds:,} more" if steps.more_kinds else ""
            set_title(self._kinds, f"Kinds of step{more}")
            self._kinds.show(Sheet(frame, _KINDS, ["step"]))

    @property
    def _kind(self) -> StepKind | None:
        row = self._kinds.row
        kinds = self._steps.kinds if self._steps else ()
        return next((kind for kind in kinds if row and kind.name == row["step"]), None)

    def on_grid_moved(self, event: Grid.Moved) -> None:
        if event.grid is not self._kinds or not (kind := self._kind):
            return
        each = f" in each of {kind.processes:,} processes" if kind.processes > 1 else ""
        note = " · with what the filter hides" if self._is_filtered else ""
        title = (
            f"Step {duration(kind.median_ms)}, median of {kind.count:,}{each} · {kind.name}{note}"
        )
        set_title(self._libraries, title)
        rows = [(*row, row[2] * kind.median_ms) for row in library_rows(kind)]
        frame = pl.DataFrame(rows, ["library", "name", "share", "ms"], orient="row")
        self._libraries.show(Sheet(frame, _LIBRARIES, ["library"]))
        sampled = "a warm-up step" if kind.is_cold else counted(kind.sampled, "sample")
        set_title(
            self._operators, f"Top operators, from {sampled}" if kind.sampled else "Operators"
        )
        operators = kind.operators.filter(pl.col("operator") != NO_OPERATOR)
        why = "No operator runs in this step." if kind.sampled else basis(kind)
        self._operators.show(Sheet(operators, _OPERATORS, ["operator"], why))

    def jump(self, grid: Grid, row: col.Row, selection: Selection) -> Jump:
        """Returns where Enter on a row of one of `grids` leads."""
        values = {field: row[field] for field in grid.sheet.key}
        if self._kinds.display and self._kind:
            values = {"step": self._kind.name} | values
        narrowed = replace(selection, query=f"{selection.query} {query_for(values)}".strip())
        if grid is self._kinds:
            return Jump("modules", narrowed)
        if grid is self._operators:
            return Jump("hotspots", narrowed, {"op": "exec"})
        fields = ("module",) if row["library"] == "outside" else BY_OPERATOR
        return Jump("hotspots", narrowed, {"op": "exec", "fields": fields})
