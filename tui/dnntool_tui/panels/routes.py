"""Builds the upper level of the Dispatch view: where PyTorch sent each operator, and why."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl
from rich.text import Text

from dnntool.analysis.dispatch.operators import Route, operator_routes
from dnntool.analysis.steps.cuts import PATH_SEPARATOR
from dnntool.analysis.steps.parts import has_operators
from dnntool.analysis.summary.whole_step import selected_parts
from dnntool.report.style import plain
from dnntool.report.text.routes import describe
from dnntool_tui.scene import Scene
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.sheet import Sheet

_SHOWN = ("step", "route", "library", "phase", "tensors", "options", "ms", "share", "reason")
_ROUTE = 38  # columns
_KEY = ["step", "route", "phase", "tensors", "options"]


def selected_routes(scene: Scene) -> list[Route]:
    """Returns the routes that make a selected call, or that the filter names."""
    if not has_operators(scene.whole):
        return []
    routes = list(scene.per_period("routes", lambda: operator_routes(scene.period)).routes)
    if not (query := scene.query):
        return routes
    parts = selected_parts(scene.narrowed)
    calls = set(parts["step", "sig"].drop_nulls().rows())
    paths = parts.select("step", pl.col("path").str.split(PATH_SEPARATOR))
    operators = set(paths.explode("path").unique().rows())
    texts = pl.Series([f"{route.route} {route.tensors}" for route in routes], dtype=pl.String)

    def is_selected(route: Route) -> bool:
        if route.signatures:
            return any((route.step, sig) in calls for sig in route.signatures)
        return (route.step, route.operator) in operators

    is_named = query.found_in(texts)
    return [
        each for each, named in zip(routes, is_named, strict=True) if named or is_selected(each)
    ]


def _with_its_end(route: str) -> str:
    """Shortens a route in the middle, since its end names the library."""
    start, arrow, end = route.rpartition(PATH_SEPARATOR)
    room = _ROUTE - len(arrow + end)
    return route if len(start) <= room else f"{start[: room - 1]}…{arrow}{end}"


def routes_sheet(routes: Sequence[Route]) -> Sheet:
    rows = pl.DataFrame({name: [getattr(route, name) for route in routes] for name in _SHOWN})
    steps = [col.text("step", drop=3, style="dim")] if rows["step"].n_unique() > 1 else []
    columns = [
        *steps,
        col.text("route", least=_ROUTE, style=col.colour_of_library).but(shorten=_with_its_end),
        col.text("tensors", "inputs", least=16, drop=1, style="dim"),
        col.time("ms", "a step", style="bold"),
        col.SHARE,
        col.text("reason", "why not oneDNN", least=30, drop=col.DROP_EARLY),
    ]
    return Sheet(rows.with_row_index("index"), columns, _KEY)


def route_detail(route: Route) -> Text:
    lines = [plain(route.route, "bold"), plain(f"{describe(route)}; step {route.step}", "dim")]
    if route.reason:
        style = "yellow" if route.cause == "unknown" else ""
        lines.append(Text.assemble(("Why not oneDNN: ", "bold"), plain(route.reason, style)))
    return Text("\n").join(lines)
