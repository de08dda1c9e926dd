"""Builds the Modules view of a recorded run: the unfolded rows of its tree, and their detail."""

from __future__ import annotations

import polars as pl
from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.analysis.steps.parts import LIBRARIES
from dnntool.analysis.summary.step_tree import step_tree
from dnntool.errors import DnntoolError
from dnntool.report import charts
from dnntool.report.style import duration, percent, plain
from dnntool.report.text.steps import LIBRARY_COLOURS, LIBRARY_NAMES
from dnntool_tui.panels.detail import problem_detail
from dnntool_tui.scene import Scene
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet

_OPEN_SHARE = 0.2  # a row with this much of its step starts unfolded


def selected_tree(scene: Scene) -> pl.DataFrame:
    """Returns the `step_tree` of the selection. Words that select no call may be in names."""
    if not (query := scene.query):
        tree = scene.per_period("step tree", lambda: step_tree(scene.period))
    elif (tree := step_tree(scene.narrowed)).is_empty():
        tree = step_tree(scene.period, named=query)
    if tree.is_empty():
        raise DnntoolError(scene.why_empty("steps", "No sampled step has finished yet."))
    return tree


class Outline:
    """Remembers which rows of the tree the user has folded or unfolded."""

    def __init__(self) -> None:
        self._is_open: dict[str, bool] = {}

    def _opens(self, node: str, share: float) -> bool:
        return self._is_open.get(node, share >= _OPEN_SHARE)

    def toggle(self, row: col.Row) -> None:
        self._is_open[row["node"]] = not self._opens(row["node"], row["share"])

    def unfold(self, rows: pl.DataFrame) -> None:
        self._is_open |= dict.fromkeys(rows["node"], True)

    def sheet(self, tree: pl.DataFrame, grid: Grid) -> Sheet:
        shown, folded_at = [], None
        for at, (node, share, depth) in enumerate(tree["node", "share", "depth"].iter_rows()):
            if folded_at is None or depth <= folded_at:
                shown.append(at)
                folded_at = None if self._opens(node, share) else depth

        def name(row: col.Row) -> col.Cell:
            own = {"step": "bold", "module": "", "rest": "dim"}
            style = own.get(row["level"], col.colour_of_library(row))
            if grid.order:
                named = None if row["level"] == "module" else row["name"]
                return " ".join(filter(None, [row["module"], named])), style
            mark = "▾" if self._opens(row["node"], row["share"]) else "▸"
            is_named_as_model = row["level"] == "step" and " " not in row["name"]
            label = f"Step of {row['name']}" if is_named_as_model else row["name"]
            return f"{' ' * row['depth']}{mark if row['descendants'] else ' '} {label}", style

        def part(library: str, drop: int) -> col.Column:
            def cell(row: col.Row) -> col.Cell:
                return duration(row[library]) if row[library] else "", LIBRARY_COLOURS[library]

            return col.time(library, col.LIBRARY_TITLES[library], drop).but(cell=cell)

        columns = [
            col.text("name", least=26).but(cell=name, widest=60),
            col.time("ms", "a step", style="bold"),
            col.SHARE,
            col.share_bar(20, col.colour_of_library, drop=col.DROP_EARLY),
            *(part(library, drop) for drop, library in enumerate(LIBRARIES, 1)),
        ]
        return Sheet(tree[shown], columns, ["node"])


def describe(scene: Scene, rows: pl.DataFrame, size: tuple[int, int]) -> RenderableType:
    """Returns the detail of a `subtree`: its libraries, and a flame graph or its kernel."""
    top, (width, height) = rows.row(0, named=True), size
    shares = (
        Text.assemble(
            ("■ ", LIBRARY_COLOURS[library]),
            f"{(LIBRARY_NAMES if width > 110 else col.LIBRARY_TITLES)[library]} ",
            (percent(top[library] / top["ms"]), "bold"),
        )
        for library in LIBRARIES
        if top[library]
    )
    parts: list[RenderableType] = [Text("   ").join(shares)]
    if top["path"]:
        parts.append(plain(f"{top['module'] or top['step']}: {top['path']}", "dim"))
    if top["id"] is not None:
        parts.append(problem_detail(scene.whole, top["id"]))
    if top["descendants"]:
        parts.append(charts.flame(rows, (width, height - len(parts)), LIBRARY_COLOURS))
    return Group(*parts)
