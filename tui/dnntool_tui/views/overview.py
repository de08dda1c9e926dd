"""The Overview shows the step or the totals, the top findings and the costliest problems."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, replace
from typing import Any

import polars as pl
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.widget import Widget
from textual.widgets import Static

from dnntool.analysis.steps.overview import steps
from dnntool.analysis.summary import Summary, summary
from dnntool.analysis.summary.subtotals import subtotals, summary_of
from dnntool.report.style import counted, duration, plain
from dnntool.report.text.summary import describe_header
from dnntool.trace.selection import query_for
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.look import family_colour
from dnntool_tui.navigation import Jump
from dnntool_tui.operations import titled
from dnntool_tui.scene import Scene
from dnntool_tui.views.base import View
from dnntool_tui.views.findings import findings_sheet, listed_findings
from dnntool_tui.views.hotspots import BY_ID
from dnntool_tui.views.step_panes import StepPanes
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.preview import Preview
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.title import set_title

_MACHINES_SHOWN = 3
_LISTED = 10
_NOTED = {"error": "error", "warning": "warning", "damaged": "damaged line"}
_PLURALS = {"cache_miss": "cache misses"}
_TOTAL_COLOURS = {"exec": "blue", "create": "red", "inside": "green"}


class OverviewView(View[Summary]):
    def panes(self) -> ComposeResult:
        self._headline = Static(classes="lead")
        self._totals = Grid("Time", id="totals", has_header=False)
        self._kinds = Grid("By kind", id="kinds", has_header=False)
        self._families = Grid("By implementation family", id="families", has_header=False)
        self._findings = Grid("Top findings", id="top-findings", has_header=False)
        self._costliest = Grid(id="costliest", has_header=False)
        self._preview = Preview()
        self._findings_worker = BackgroundWorker(self, self._say_no_findings)
        self._step = StepPanes()
        others = (self._totals, self._kinds, self._families, self._findings, self._costliest)
        for grid in (*self._step.grids, *others):
            grid.at_edge = self._focus_next_pane
        self._say_no_findings("Looking…")
        yield from (self._headline, self._step, self._totals)
        yield Container(self._kinds, self._families, id="shares", classes="side-by-side")
        yield from (self._findings, self._costliest, self._preview)

    def compute(self, scene: Scene) -> Summary:
        result = _summary(scene)
        if "mkl" in scene.whole.signatures["component"]:
            costliest = scene.hotspots(BY_ID, "exec").rows.drop_nulls("id").head(_LISTED)
            result = replace(result, hotspots=costliest.select(result.hotspots.columns))
        if any(term.field in ("step", "source") for term in scene.query.terms):
            result = replace(result, steps=steps(scene.narrowed))
        described = scene.described[result.hotspots["id"]]
        return replace(result, hotspots=result.hotspots.with_columns(described))

    def fill(self, content: Summary, place: Mapping[str, Any]) -> None:
        scene, found = self.scene, self.session.jobs.findings
        why = scene.why_empty("executions", "The log has no exec line.").partition("\n")[0]
        self._headline.update(Text("\n").join(_headline(content, scene)))
        had_focus = self.has_focus_within or self.screen.focused is None
        if self.has_class("-stepped") != bool(content.steps):
            self.set_class(bool(content.steps), "-stepped")
            self._last_focused = None
            if had_focus and self.display:
                self.call_after_refresh(self.take_focus)
        in_all = ", in all steps together" if content.steps else ""
        set_title(self._costliest, f"Costliest problems{in_all}")
        self._step.show(content.steps, is_filtered=bool(scene.query))
        self._kinds.show(self._shares(content.by_kind, col.KIND, col.colour_of_kind, why))
        family = col.text("family", least=9, style=_colour_of_family)
        self._families.show(self._shares(content.by_family, family, _colour_of_family, why))
        self._costliest.show(Sheet(content.hotspots, _COSTLIEST, ["id"], why))
        self._totals.show(_totals(content, scene))
        self._preview.present(scene)
        self._findings_worker.run(
            lambda: findings_sheet(scene, listed_findings(scene, found)), self._findings.show
        )

    @property
    def focusable_panes(self) -> list[Widget]:
        def is_shown(pane: Widget) -> bool:
            return all(each.display for each in pane.ancestors if self in each.ancestors)

        return list(filter(is_shown, super().focusable_panes))

    def _say_no_findings(self, why: str) -> None:
        self._findings.show(Sheet(pl.DataFrame(), (), why_empty=why))

    def _shares(self, rows: pl.DataFrame, name: col.Column, colour: col.StyleOf, why: str) -> Sheet:
        calls = col.CALLS.but(cell=lambda row: (counted(row["calls"], "call"), "dim"), drop=1)
        columns = [name, col.wide_bar(colour), col.SHARE, col.TOTAL, calls]
        return Sheet(rows, columns, [name.name], why)

    def _focus_next_pane(self, step: int) -> None:
        panes = self.focusable_panes
        at = next(index for index, pane in enumerate(panes) if pane.has_focus) + step
        if 0 <= at < len(panes):
            self.screen.set_focus(panes[at])

    def exported(self) -> Callable[[], pl.DataFrame]:
        if self._last_focused in (None, self._totals, self._preview):
            if self.has_class("-stepped"):
                return lambda: self._step.grids[0].sheet.rows
            return lambda: self._kinds.sheet.rows
        return super().exported()

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        row, selection = event.row, self.scene.selection
        if event.grid in self._step.grids:
            jump = self._step.jump(event.grid, row, selection)
        elif event.grid is self._findings:
            jump = Jump("findings", selection, {"rule": row["rule"], "nth": row["nth"]})
        elif event.grid is self._costliest:
            jump = Jump("hotspots", selection, {"op": "exec", "at": {"id": row["id"]}})
        elif event.grid is not self._totals:
            [field] = event.grid.sheet.key
            query = f"{selection.query} {query_for({field: row[field]})}".strip()
            jump = Jump("hotspots", replace(selection, query=query), {"op": "exec"})
        elif row["what"] == "inside":
            jump = Jump("timeline", selection)
        else:
            jump = Jump("hotspots", selection, {"op": row["what"]})
        self.post_message(jump)


def _summary(scene: Scene) -> Summary:
    whole = scene.per_period("summary", lambda: summary(scene.period))
    if not (query := scene.query):
        return whole
    if not query.keeps_whole_signatures:
        return summary_of(subtotals(scene.narrowed), whole)
    rows = scene.per_period("subtotals", lambda: subtotals(scene.period))
    return summary_of(rows.filter(scene.selected[rows["id"]]), whole)


def _colour_of_family(row: col.Row) -> str:
    return family_colour(row["family"])


_COSTLIEST = [
    col.ID,
    col.KIND,
    col.IMPL.but(drop=1),
    col.text("dtype", least=4, drop=col.DROP_EARLY + 1, style="magenta"),
    col.DESCRIBED,
    col.share_bar(16, col.colour_of_kind, drop=col.DROP_EARLY).but(full=None),
    col.SHARE,
    col.TOTAL,
]


def _headline(result: Summary, scene: Scene) -> Iterator[Text]:
    headers = Counter(describe_header(source.header) for source in result.sources)
    for text, count in headers.most_common(_MACHINES_SHOWN):
        yield plain(f"{counted(count, 'source')}: {text}" if len(result.sources) > 1 else text)
    counts = result.line_counts
    notes = [counted(counts[level], noun) for level, noun in _NOTED.items() if counts.get(level)]
    if result.untimed_calls:
        notes.append(f"{counted(result.untimed_calls, 'call')} with no time")
    if notes:
        yield Text(f"{', '.join(notes)}; the Lines view has them", "yellow")
    if result.skipped:
        more = f" (and {len(result.skipped) - 1:,} more)" if result.skipped[1:] else ""
        yield plain(f"Skipped {result.skipped[0]}{more}", "yellow")
    if scene.is_recorded and not result.steps:
        lacking = "The recording has no finished step, so this is only the time in calls."
        yield plain(scene.why_empty("steps", lacking).partition("\n")[0], "yellow")


def _totals(result: Summary, scene: Scene) -> Sheet:
    both = result.exec_ms + result.create_ms
    states = [
        counted(total.calls, state.replace("_", " "), _PLURALS.get(state, ""))
        for state, total in result.by_cache.items()
    ]
    created = ", ".join(states) or counted(result.create_calls, "call")
    none = "none is logged" if scene.is_whole_period and not scene.query else "none is selected"
    rows: list[tuple[str, str, float | None, float | None, str]] = []
    for op, label, note in (
        ("exec", "Execute", counted(result.exec_calls, "call")),
        ("create", "Create", created),
    ):
        calls, ms = astuple(result.total(op))
        share = ms / both if both else None
        rows.append((op, label, share, ms, note) if calls else (op, label, None, None, none))
    if inside := result.coverage:
        whole = "wall time" if inside.basis == "wall" else "from first call to last"
        note = f"of {duration(inside.wall_ms)} {'without the filter' if scene.query else whole}"
        rows.append(("inside", "Inside oneDNN", inside.share, inside.inside_ms, note))
    else:
        why = none if scene.whole.has_timestamps else "not known: the log has no timestamps"
        rows.append(("inside", "Inside oneDNN", None, None, why))
    for op, total in result.by_op.items():
        if op not in ("exec", "create"):
            note = f"{counted(total.calls, 'call')}, not added above"
            rows.append((op, titled(op), None, total.ms, note))
    schema = {"what": str, "label": str, "share": float, "ms": float, "note": str}
    columns = [
        col.text("label", least=max(len(row[1]) for row in rows)),
        col.wide_bar(lambda row: _TOTAL_COLOURS.get(row["what"], "")).but(widest=60),
        col.SHARE,
        col.TOTAL,
        col.text("note", least=36, style="dim"),
    ]
    return Sheet(pl.DataFrame(rows, schema, orient="row"), columns, ["what"])
