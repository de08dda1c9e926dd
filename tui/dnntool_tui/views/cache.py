"""The Cache view shows the hits, misses and evictions of the primitive cache."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl
from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.widgets import Static

from dnntool.analysis.cache import DEFAULT_CAPACITY, SIMULATED, CacheUse, cache_use
from dnntool.report import charts
from dnntool.report.style import counted, duration, percent
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow
from dnntool_tui.views.call_view import CallView, Describe
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.title import set_title

_HOW_TO_RECORD = (
    "This log has no create line with a cache state. Record them with `dnntool run -- CMD`, or "
    "with ONEDNN_VERBOSE=profile (2 before oneDNN 3.2)."
)
_NO_PRIMITIVE = (
    "No oneDNN primitive has been created in this recording, so there is no use of its cache. "
    "3 shows where the operators went."
)
_SERIES = {
    "hits": ("hits", "green"),
    "first_misses": ("first misses", "yellow"),
    "evictions": ("evictions", "red"),
}
_LABEL = 14
_CAPACITIES = [
    col.number("capacity", style="bold"),
    col.number("misses", width=6),
    col.number("hit_rate", "hits", percent, width=6),
    col.share_bar(20, lambda row: "green", "hit_rate", drop=1),
    col.time("ms", "to build"),
]
_PRIMITIVES = [
    col.ID,
    col.KIND.but(drop=2),
    col.DESCRIBED.but(width=10),
    col.number("hits", width=4, drop=3, style="green"),
    col.number("misses", width=4, style="yellow"),
    col.number("evictions", "evicted", drop=1, style="red"),
    col.time("miss_ms", "to build", style="bold"),
]


class Usage(NamedTuple):
    of_period: CacheUse
    of_run: CacheUse  # a cache cannot be simulated from the middle of a run
    primitives: pl.DataFrame  # only those that pass the query


class CacheView(CallView[Usage]):
    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._headline = Static(classes="lead")
        self._primitives = Grid("Primitives", id="primitives")
        self._capacities = Grid(id="capacities")
        set_title(self.detail, "Over time")

    def panes(self) -> ComposeResult:
        yield from (self._headline, self.detail)
        yield Container(self._primitives, self._capacities, classes="side-by-side")

    def on_mount(self) -> None:
        self._last_focused = self._primitives

    def compute(self, scene: Scene) -> Usage:
        # What is evicted depends on all that is created, so the query narrows only the list.
        use = whole = scene.per_trace("cache", lambda: cache_use(scene.whole))
        if not scene.is_whole_period:
            use = scene.per_period("cache", lambda: cache_use(scene.period))
        if use.creates.is_empty():
            why = scene.why_empty("creations", _HOW_TO_RECORD)
            lacking = _NO_PRIMITIVE if scene.is_recorded else _HOW_TO_RECORD
            raise NothingToShow(lacking if whole.creates.is_empty() else why)
        _ = whole.capacities  # simulated here, off the UI's thread
        signatures, rows = scene.whole.signatures, use.primitives
        rows = rows.filter(scene.selected[rows["sig"]])
        rows = rows.with_columns(signatures["kind", "impl", "problem"][rows["sig"]])
        rows = rows.with_columns(scene.described[rows["sig"]])
        return Usage(use, whole, rows.rename({"sig": "id"}))

    def fill(self, content: Usage, place: Mapping[str, Any]) -> None:
        use, whole, rows = content
        self._headline.update(_headline(use, whole))
        title = "What each capacity would give" if use is whole else "Capacities, for the whole run"
        set_title(self._capacities, title)
        self._primitives.show(Sheet(rows, _PRIMITIVES, ["id"], "None matches the filter."))
        self._capacities.show(Sheet(whole.capacities, _CAPACITIES, ["capacity"]))

    @property
    def target(self) -> str:
        row = self._primitives.row
        return f"id={row['id']}" if row and not self._capacities.has_focus else ""

    def describe(self) -> Describe | None:
        content, (width, height) = self.content, self.detail.room
        return (lambda: _chart_over_time(content.of_period, width, height)) if content else None

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        if event.grid is self._primitives:
            self.jump("hotspots", self.target, op="create")
        else:
            setting = f"ONEDNN_PRIMITIVE_CACHE_CAPACITY={event.row['capacity']}"
            self.app.copy_to_clipboard(setting)
            self.notify(f"Copied {setting}")


def _headline(use: CacheUse, whole: CacheUse) -> Text:
    sampled = f"; other capacities are judged by the first {SIMULATED:,} creations"
    return Text.assemble(
        (counted(use.hits, "hit"), "bold green"),
        f" ({percent(use.hit_rate)})   ",
        (counted(use.misses, "miss", "misses"), "bold yellow"),
        f" ({duration(use.miss_ms)})   of those, ",
        (counted(use.evictions, "eviction"), "bold red" if use.evictions else "bold"),
        f" ({duration(use.eviction_ms)})" if use.evictions else "",
        f"\n{counted(whole.distinct, 'distinct primitive')}; ",
        f"a capacity of {whole.needed_capacity:,} evicts none (default {DEFAULT_CAPACITY:,})",
        sampled if whole.sampled else "",
    )


def _chart_over_time(use: CacheUse, width: int, height: int) -> RenderableType:
    room = max(width - _LABEL, 1)
    buckets = use.timeline(room)
    top = max(buckets.select(pl.max_horizontal(*_SERIES).max()).item(), 1)
    lines: list[Text] = []
    for name, (label, colour) in _SERIES.items():
        drawn = charts.columns(buckets[name].to_list(), top, max((height - 1) // len(_SERIES), 1))
        for number, line in enumerate(reversed(drawn)):
            base = Text(line.replace(" ", "·")) if number == 0 else Text(line)
            base.stylize(colour)
            base.highlight_regex("·+", "bright_black")
            shown = Text.assemble((label if number == 0 else "").ljust(_LABEL), base)
            lines.insert(len(lines) - number, shown)
    if buckets["start"][0] is None:
        ends = f"line {buckets['line'][0]:,}", f"line {buckets['line'][-1]:,}"
    else:
        ends = "first creation", f"{duration(buckets['start'][-1])} later"
    scale = f"peak {top:,}".ljust(_LABEL)
    return Text("\n", no_wrap=True).join([*lines, Text(scale + charts.axis(ends, room), "dim")])
