"""Draws what changed the time of a step most: operators, or problems and the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl
from matplotlib.axes import Axes

from dnntool.report.plots.canvas import BLUE, GREEN, GREY, RED, axes_for, empty, label
from dnntool.report.style import duration
from dnntool.report.text.diff import causes, step_parts

if TYPE_CHECKING:
    from dnntool.analysis.diff import Diff

_COLOURS = {"slower": RED, "added": RED, "faster": GREEN, "removed": GREEN, "same": GREY}
_WORDS = {"same": "in the noise"}


def _bars(result: Diff) -> pl.DataFrame:
    if result.explanation.height:
        return causes(result).filter(by="operator").select("name", "delta_ms", "status")
    name = pl.concat_str("kind", "problem", separator=" ")
    rows = result.changes.select(name.alias("name"), "delta_ms", "status")
    # A part of the step is no kernel, so it gets no verdict.
    parts = [(f"({part})", new - old, "") for part, old, new in step_parts(result)]
    return rows.vstack(pl.DataFrame(parts, rows.schema, orient="row"))


def draw(result: Diff, limit: int, ax: Axes | None) -> Axes:
    if result.incomparable:
        return empty(ax, "These runs cannot be compared")
    rows = _bars(result)
    rows = rows.filter(pl.col("delta_ms").abs() > 1e-6)
    rows = rows.sort(pl.col("delta_ms").abs(), descending=True).head(limit)
    if rows.is_empty():
        return empty(ax, "No problem's time changed")
    ax = axes_for(ax, 0.7 + 0.3 * rows.height)
    deltas, statuses = rows["delta_ms"].to_list(), rows["status"].to_list()
    colours = [_COLOURS.get(status, BLUE) for status in statuses]
    drawn = ax.barh(range(rows.height), deltas, 0.68, color=colours)
    texts = [
        f"{'+' if ms > 0 else '−'}{duration(abs(ms))} {_WORDS.get(status, status)}"
        for ms, status in zip(deltas, statuses, strict=True)
    ]
    ax.bar_label(drawn, texts, padding=4, fontsize=9)
    ax.set_yticks(range(rows.height), [label(name, 48) for name in rows["name"]])
    low, high = min(0, *deltas), max(0, *deltas)
    room = (high - low) * (0.8 if low and high else 0.5)
    ax.set(xlim=(low and low - room, high and high + room), ylim=(rows.height - 0.45, -0.55))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(f"change in ms per {result.unit}")
    return ax
