"""The Findings view lists the findings of `doctor` and of checks started from the UI."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import polars as pl
from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dnntool.analysis.doctor import Diagnosis
from dnntool.checks.findings import CheckFinding
from dnntool.model import Finding
from dnntool.report.style import counted, duration, percent, plain
from dnntool.report.text import check, doctor
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.optimizing import Request, invitation, open_optimize
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow
from dnntool_tui.views.call_view import CallView, Describe
from dnntool_tui.widgets import columns as col
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet
from dnntool_tui.widgets.title import set_title

_NOTHING_TO_FIX = "Nothing to fix was found."
_SCHEMA = {"rule": str, "cost_ms": float, "share": float, "message": str, "remedy": str}
_SCHEMA |= {"check": bool}
Content = tuple[Diagnosis, list[Finding], Sheet]
_EVIDENCE = [col.text("where", least=10, style="yellow"), col.text("text", least=30)]


def _signatures(finding: Finding) -> list[int]:
    return list(dict.fromkeys(e.signature for e in finding.evidence if e.signature is not None))


def listed_findings(scene: Scene, checked: Sequence[Finding]) -> list[Finding]:
    """Returns the findings that contain the query's words or cite a call that it selects."""
    findings, query = [*checked, *scene.diagnosis.findings], scene.query
    if not query:
        return findings
    selected = set(scene.selected.arg_true())
    found = query.found_in(pl.Series([f"{f.rule} {f.message}" for f in findings], dtype=pl.String))
    return [
        finding
        for finding, has_words in zip(findings, found, strict=True)
        if has_words or selected.intersection(_signatures(finding))
    ]


def findings_sheet(scene: Scene, findings: Sequence[Finding]) -> Sheet:
    steps = scene.diagnosis.steps

    def stake(finding: Finding) -> float | None:
        return (finding.details.get("step_ms") if steps else finding.cost_ms) or None

    rows = pl.DataFrame(
        [
            (f.rule, stake(f), f.share, f.message, f.remedy, isinstance(f, CheckFinding))
            for f in findings
        ],
        _SCHEMA,
        orient="row",
    )
    rows = rows.with_row_index("index").with_columns(nth=pl.int_range(pl.len()).over("rule"))

    def colour(row: col.Row) -> str:
        is_major = row["check"] or doctor.is_major(findings[row["index"]])
        return "bold red" if is_major else "bold yellow"

    columns = [
        col.text("rule", least=20, style=colour),
        col.time("cost_ms", "a step" if steps else "at stake", style="bold"),
        col.number("share", show=lambda share: percent(share) if share else "", width=6),
        col.text("message", least=20),
    ]
    return Sheet(rows, columns, ["rule", "nth"], _why_none(scene).partition("\n")[0])


def _why_none(scene: Scene) -> str:
    return doctor.nothing_judged(scene.diagnosis) or scene.why_empty("findings", _NOTHING_TO_FIX)


class FindingsView(CallView[Content]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("O", "optimize", "optimize", tooltip="Try the remedy on your model"),
    ]

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._list = Grid(id="list", classes="main")
        self._evidence = Grid("Evidence", id="evidence", has_header=False)
        self._proofs_worker = BackgroundWorker(self)
        self._proven: tuple[Diagnosis, Diagnosis] | None = None  # before and after probing

    def panes(self) -> ComposeResult:
        yield from (self._list, self.detail, self._evidence)

    def compute(self, scene: Scene) -> Content:
        findings = listed_findings(scene, self.session.jobs.findings)
        if not findings:
            remarks = "".join(f"\n\n{remark}" for remark in _remarks(scene.diagnosis))
            raise NothingToShow(_why_none(scene) + remarks)
        return scene.diagnosis, findings, findings_sheet(scene, findings)

    def fill(self, content: Content, place: Mapping[str, Any]) -> None:
        diagnosis, findings, sheet = content
        title = counted(len(findings), "finding")
        # The sum is of all findings, so it would not fit a list that the filter has shortened.
        stake, total = doctor.at_stake(diagnosis)
        if stake and all(finding in findings for finding in diagnosis.findings):
            whole = duration(total)
            if steps := diagnosis.steps:
                whole = f"{'a mean' if len(steps.names) > 1 else 'a'} step of {whole}"
            title += f" · {duration(stake)} of {whole} at stake"
        set_title(self._list, title)
        self._list.show(sheet, place)
        self._prove(diagnosis)

    def _prove(self, diagnosis: Diagnosis) -> None:
        """Asks a real library for the fixes that `doctor` gives, once the log has ended."""
        is_done = self._proven is not None and self._proven[0] is diagnosis
        if is_done or not (self.session.probes and self.session.feed.finished.is_set()):
            return
        scene, lib = self.scene, self.session.jobs.engine.lib

        def probe() -> Diagnosis:
            from dnntool.lab.probe import with_proofs

            return scene.per_period("proofs", lambda: with_proofs(scene.period, diagnosis, lib=lib))

        def show(proven: Diagnosis) -> None:
            self._proven = diagnosis, proven
            self.update_detail()

        self._proofs_worker.run(probe, show)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "optimize":
            return Request.of(self._finding) is not None
        return super().check_action(action, parameters)

    def action_optimize(self) -> None:
        if request := Request.of(self._finding):
            open_optimize(self.app, self.session, request)

    @property
    def _finding(self) -> Finding | None:
        row = self._list.row
        is_current = self.content and self._list.is_showing(self.content[2].rows)
        return self.content[1][row["index"]] if row and self.content and is_current else None

    @property
    def target(self) -> str:
        finding, evidence = self._finding, self._evidence.row
        ids = _signatures(finding) if finding else []
        if self._evidence.has_focus and evidence:
            ids = [] if evidence["id"] is None else [evidence["id"]]
        return f"id={','.join(map(str, ids))}" if ids else ""

    def outcomes(self) -> list[RenderableType]:
        """Returns the row's action results, less check findings, which have their own rows."""
        request = Request.of(self._finding)
        lead = [invitation(self.session, request)] if request else []
        return lead + self.session.jobs.outcomes(self.target, with_findings=False)

    def describe(self) -> Describe | None:
        finding = self._finding
        if not (finding and self.content):
            return None
        diagnosis = self.content[0]
        if self._proven and self._proven[0] is diagnosis and finding in diagnosis.findings:
            finding = self._proven[1].findings[diagnosis.findings.index(finding)]
            diagnosis = self._proven[1]

        def compute() -> RenderableType:
            if isinstance(finding, CheckFinding):
                return check.render_finding(replace(finding, evidence=()))
            texts = filter(None, [doctor.nothing_judged(diagnosis), *_remarks(diagnosis)])
            remarks = (plain(remark, "dim") for remark in texts)
            shown = doctor.render_finding(replace(finding, evidence=()), diagnosis)
            return Group(shown, Text(), *remarks)

        return compute

    def on_grid_moved(self, event: Grid.Moved) -> None:
        if event.grid is self._list and (finding := self._finding):
            sources = self.scene.whole.sources
            rows = []
            for item in finding.evidence:
                name = sources[item.source].name if item.source is not None and sources[1:] else ""
                where = " ".join(filter(None, [name, f"line {item.line}" if item.line else ""]))
                rows.append((where, item.text, item.signature, item.source, item.line))
            schema = {"where": str, "text": str, "id": int, "source": int, "line": int}
            frame = pl.DataFrame(rows, schema, orient="row")
            columns = _EVIDENCE if any(frame["where"]) else _EVIDENCE[1:]
            self._evidence.show(Sheet(frame, columns, ["text"], "It is about the whole run."))

    def on_grid_chosen(self, event: Grid.Chosen) -> None:
        first = event.row if event.grid is self._evidence else self._evidence.row
        if event.grid is self._list and self.target:
            executed = self.scene.whole.events.filter(op="exec")["sig"]
            op = "exec" if self._finding and _signatures(self._finding)[0] in executed else "create"
            self.jump("hotspots", self.target, op=op)
        elif first and first["line"] is not None:
            self.jump("lines", "", source=first["source"] or 0, line=first["line"])
        elif self.target:
            self.jump("hotspots", self.target, op="exec")
        else:
            self.jump("timeline", "")


def _remarks(diagnosis: Diagnosis) -> list[str]:
    trivial = ", ".join(finding.rule for finding in diagnosis.folded)
    failed = (f"Rule failed: {failure}" for failure in diagnosis.broken)
    return [*([f"Too small to list: {trivial}."] if trivial else []), *diagnosis.notes, *failed]
