"""Renders findings as text."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from dnntool.analysis.case import Claim, TimeOutside
from dnntool.analysis.doctor import UNTRUSTED, Diagnosis
from dnntool.model import Finding
from dnntool.report.style import counted, duration, percent, plain
from dnntool.report.text.phases import describe


def stake(finding: Finding) -> str:
    if not finding.cost_ms:
        return ""
    whole = "the run" if isinstance(finding, TimeOutside) else "oneDNN time"
    return f"{duration(finding.cost_ms)}, {percent(finding.share)} of {whole}"


def is_major(finding: Finding) -> bool:
    return finding.share >= 0.2 or finding.rule in ("failed-create", UNTRUSTED)


def render_finding(finding: Finding, diagnosis: Diagnosis | None = None) -> RenderableType:
    colour = "red" if is_major(finding) else "yellow"
    title = Text("  ").join([plain(finding.rule, f"bold {colour}"), plain(stake(finding), "bold")])
    body = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for item in finding.evidence:
        text = plain(item.text)
        if diagnosis and item.line and len(set(diagnosis.paths)) > 1:
            text += plain(f" ({diagnosis.where(item)})", "dim")
        body.add_row(plain(f"line {item.line}" if item.line else ""), text)
    if isinstance(finding, Claim) and (overlap := finding.overlap_ms):
        body.add_row("", plain(f"{duration(overlap)} more is counted under another finding", "dim"))
    for index, line in enumerate(finding.remedy.splitlines()):
        body.add_row(plain("" if index else "remedy", "not dim green"), plain(line))
    return Group(title, Padding(Group(plain(finding.message), body), (0, 0, 0, 2), expand=False))


def nothing_judged(diagnosis: Diagnosis) -> str:
    """Returns why the log's execution could not be judged, or "" if it could."""
    lead = "Execution was not judged" if diagnosis.findings else "Nothing to judge"
    return f"{lead}: {diagnosis.unjudged}" if diagnosis.unjudged else ""


def render(diagnosis: Diagnosis, limit: int | None = None) -> RenderableType:
    total, count = duration(diagnosis.total_ms), len(diagnosis)
    found = counted(count, "finding") if count else "Nothing to fix"
    verdict = f"{found} in {total} of oneDNN time"
    if count and diagnosis.at_stake_ms >= 0.01 * diagnosis.total_ms > 0:
        verdict += f", of which {duration(diagnosis.at_stake_ms)} is at stake"
    parts: list[RenderableType] = []
    if count or not diagnosis.unjudged:
        parts.append(plain(f"{verdict}.", "bold" if count else "bold green"))
    if diagnosis.unjudged:
        parts.append(plain(nothing_judged(diagnosis), "bold yellow"))
    if diagnosis.phases.found:
        parts.append(plain(describe(diagnosis.phases), "dim"))
    shown = diagnosis.findings[:limit]
    for finding in shown:
        parts += ["", render_finding(finding, diagnosis)]
    remarks = list(diagnosis.notes)
    for title, hidden in (
        ("Also", diagnosis.findings[len(shown) :]),
        ("Trivial", diagnosis.folded),
    ):
        if hidden:
            names = (f"{f.rule} ({duration(f.cost_ms)})" if f.cost_ms else f.rule for f in hidden)
            remarks.insert(0, f"{title}: {', '.join(names)}.")
    footer = [plain(remark, "dim") for remark in remarks]
    footer += [plain(f"Rule failed: {failure}", "red") for failure in diagnosis.broken]
    return Group(*parts, *([""] if footer else []), *footer)
