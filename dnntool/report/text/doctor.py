"""Renders findings as text."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from dnntool.analysis.case import Claim, TimeOutside
from dnntool.analysis.doctor import UNTRUSTED, Diagnosis
from dnntool.model import Evidence, Finding
from dnntool.report.style import counted, duration, percent, plain
from dnntool.report.text.phases import describe


def stake(finding: Finding) -> str:
    if not finding.cost_ms:
        return ""
    if finding.details.get("share_of") == "step":
        if not finding.share:
            return f"{duration(finding.cost_ms)}, in start-up and warm-up"
        return f"{duration(finding.details['step_ms'])} a step, {percent(finding.share)} of it"
    whole = "the run" if isinstance(finding, TimeOutside) else "oneDNN time"
    return f"{duration(finding.cost_ms)}, {percent(finding.share)} of {whole}"


def is_major(finding: Finding) -> bool:
    return finding.share >= 0.2 or finding.rule in ("failed-create", UNTRUSTED)


def _leading_evidence(finding: Finding) -> list[Evidence]:
    """Returns the evidence without the later examples. A reason that a line quotes is kept."""
    examples = 2 if is_major(finding) else 1
    if finding.details.get("recipe"):  # these cite nothing but examples
        return list(finding.evidence[:examples])
    cited = dict.fromkeys(item.signature for item in finding.evidence if item.signature is not None)
    later = list(cited)[examples:]
    return [item for item in finding.evidence if item.signature not in later]


def render_finding(
    finding: Finding, diagnosis: Diagnosis | None = None, *, all_evidence: bool = True
) -> RenderableType:
    colour = "red" if is_major(finding) else "yellow"
    title = Text("  ").join([plain(finding.rule, f"bold {colour}"), plain(stake(finding), "bold")])
    body = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    evidence = finding.evidence if all_evidence else _leading_evidence(finding)
    for item in evidence:
        text = plain(item.text)
        if diagnosis and item.line and len(set(diagnosis.paths)) > 1:
            text += plain(f" ({diagnosis.where(item)})", "dim")
        body.add_row(plain(f"line {item.line}" if item.line else ""), text)
    if more := len(finding.evidence) - len(evidence):
        body.add_row("", plain(f"and {more} more; see --all", "dim"))
    if isinstance(finding, Claim) and (overlap := finding.overlap_ms):
        body.add_row("", plain(f"{duration(overlap)} more is counted under another finding", "dim"))
    for index, line in enumerate(finding.remedy.splitlines()):
        body.add_row(plain("" if index else "remedy", "not dim green"), plain(line))
    return Group(title, Padding(Group(plain(finding.message), body), (0, 0, 0, 2), expand=False))


def nothing_judged(diagnosis: Diagnosis) -> str:
    """Returns why the log's execution could not be judged, or "" if it could."""
    lead = "Execution was not judged" if diagnosis.findings else "Nothing to judge"
    return f"{lead}: {diagnosis.unjudged}" if diagnosis.unjudged else ""


def at_stake(diagnosis: Diagnosis) -> tuple[float, float]:
    """Returns the ms at stake, and those that they are part of: a step's, or else oneDNN's."""
    if steps := diagnosis.steps:
        return steps.at_stake * steps.step_ms, steps.step_ms
    return diagnosis.at_stake_ms, diagnosis.total_ms


def verdict(diagnosis: Diagnosis) -> str:
    """Returns the headline, as in `1 finding in a step of 88 ms, of which 70 ms is at stake`."""
    (part, whole), count = at_stake(diagnosis), len(diagnosis)
    found = counted(count, "finding") if count else "Nothing to fix"
    text = f"{found} in {duration(whole)} of oneDNN time"
    if steps := diagnosis.steps:
        text = f"{found} in {'a mean' if len(steps.names) > 1 else 'a'} step of {duration(whole)}"
    if count and part >= 0.01 * whole > 0:
        text += f", of which {duration(part)} is at stake"
    return text


def render(
    diagnosis: Diagnosis, limit: int | None = None, *, all_evidence: bool = True
) -> RenderableType:
    count = len(diagnosis)
    parts: list[RenderableType] = []
    if count or not diagnosis.unjudged:
        parts.append(plain(f"{verdict(diagnosis)}.", "bold" if count else "bold green"))
    if diagnosis.unjudged:
        parts.append(plain(nothing_judged(diagnosis), "bold yellow"))
    if steps := diagnosis.steps:
        parts.append(plain(f"{counted(steps.count, 'step')}: {', '.join(steps.names)}.", "dim"))
    elif diagnosis.phases.found:
        parts.append(plain(describe(diagnosis.phases), "dim"))
    shown = diagnosis.findings[:limit]
    for finding in shown:
        parts += ["", render_finding(finding, diagnosis, all_evidence=all_evidence)]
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
