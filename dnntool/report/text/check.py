"""Findings of `check`, laid out like AddressSanitizer's reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from dnntool.model import Finding
from dnntool.report.style import bar, counted, plain, table, visible

if TYPE_CHECKING:
    from dnntool.checks.results import CheckResult

_ROWS_SHOWN = 12
_NAMES_SHOWN = 5
_STACK_BAR = 32
_GUARD, _BUFFER = "░░░░░░", "████████████"


class _Command:
    """A shell command that can be pasted: on one line, or broken the way a shell allows."""

    def __init__(self, text: str, one_line: bool) -> None:
        self.text, self.one_line = visible(text), one_line

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        line, quote = "    ", ""
        for character in self.text:
            if not self.one_line and cell_len(line) >= options.max_width - 3:
                yield Segment(f"{line}{quote}\\\n")
                line = quote
            line += character
            if character in (quote or "'\""):
                quote = "" if quote else character
        yield Segment(f"{line}\n")


def render(result: CheckResult, *, one_line: bool = False) -> RenderableType:
    """With `one_line`, commands stay on one line; print that with `crop=False`."""
    parts: list[RenderableType] = []
    for case in result.failed:
        for finding in case.findings:
            parts += [render_finding(finding, one_line=one_line), Text()]
        if case.output.strip():
            parts += [Text("The kernel printed:", "dim"), plain(case.output.rstrip()), Text()]
    parts += _omissions(result)
    parts += [plain(f"Note: {note}", "yellow") for note in result.notes]
    return Group(*parts, *_totals(result))


def render_finding(finding: Finding, *, one_line: bool = False) -> RenderableType:
    details = finding.details
    facts = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, value in _facts(finding):
        facts.add_row(f"  {label}", value)
    parts: list[RenderableType] = [
        Text.assemble((f"ERROR: {finding.rule}: ", "bold red"), plain(finding.message, "bold")),
        facts,
    ]
    if command := details.get("reproduce"):
        parts += [Text("  reproduce", "dim"), _Command(command, one_line)]
    return Group(*parts)


def _facts(finding: Finding) -> Iterator[tuple[str, RenderableType]]:
    details = finding.details
    if details.get("impl"):
        yield "implementation", plain(f"{details['impl']} on {details.get('engine')}")
    if details.get("problem"):
        yield "problem", plain(details["problem"])
    for evidence in finding.evidence:
        yield "logged at", plain(evidence.text)
    if frames := details.get("frames"):
        yield "stack", plain("\n".join(f"#{depth} {frame}" for depth, frame in enumerate(frames)))
    if details.get("regions"):
        yield "memory", _memory_map(details)
    if "soft_limit" in details:
        yield "stack use", _stack_use(details)
    if worst := details.get("worst"):
        lines = (
            f"{p['index']}  got {_number(p['got'])}, expected {_number(p['expected'])}"
            for p in worst
        )
        yield "worst points", plain("\n".join(lines))
    if indices := details.get("indices"):
        more = " …" * (details["count"] > len(indices))
        yield "points", plain(" ".join(map(str, indices)) + more)
    if finding.remedy:
        yield "remedy", plain(finding.remedy)


def _number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.8g}"


def _memory_map(details: Mapping[str, Any]) -> RenderableType:
    """Each buffer between its guards, with a cross where the bad access landed."""

    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for region in details["regions"]:
        guard = _GUARD if region["guard"] else " " * len(_GUARD)
        picture = Text.assemble((guard, "dim"), (_BUFFER, "cyan"), (guard, "dim"))
        label = plain(f"{region['name']}: {region['kind']}, {counted(region['size'], 'byte')}")
        if (region["name"], region["kind"]) == (details["buffer"], details["kind"]):
            at = _position(details)
            picture = Text.assemble(picture[:at], ("X", "bold red"), picture[at + 1 :])
            label.append(f" ← {details['access']} at {details['offset']:,}", "bold red")
        grid.add_row(picture, label)
    return Group(grid, Text("░ guard pages  █ buffer", "dim"))


def _position(details: Mapping[str, Any]) -> int:
    """In a guard, each cell is sixteen times as far away as the one before."""
    if details["side"] == "inside":
        return len(_GUARD) + details["offset"] * len(_BUFFER) // details["size"]
    cells = min(max(int(details["distance"]).bit_length() - 1, 0) // 4, len(_GUARD) - 1)
    return len(_GUARD + _BUFFER) + cells if details["side"] == "after" else len(_GUARD) - 1 - cells


def _stack_use(details: Mapping[str, Any]) -> RenderableType:
    used, name = details["used"], details["limit"]
    limit = details[f"{name}_limit"]
    share = limit / used if used else 0.8
    return Group(
        Text.assemble((bar(1, _STACK_BAR), "red"), f" {used:,} used" if used else " overflowed"),
        Text.assemble((bar(share, _STACK_BAR), "cyan"), f" {limit:,} {name} limit"),
    )


def _omissions(result: CheckResult) -> Iterator[RenderableType]:
    """What was skipped, and what passed only with an allowance."""
    reasons = ((case.to_json()["reason"], case.problem) for case in result.skipped)
    yield from _section("Skipped", [">count", "why", "such as"], _grouped(reasons))
    partly = [(n, check, reason) for (check, reason), n in result.skipped_checks.most_common()]
    yield from _section("Checks that did not run", [">count", "check", "why"], partly)
    notes = _grouped((note, case.problem) for case in result.cases for note in case.notes)
    notes.sort(key=lambda row: "by norm" not in row[1])
    yield from _section("Notes", [">count", "note", "such as"], notes)


def _grouped(remarks: Iterable[tuple[str, str]]) -> list[tuple[int, str, str]]:
    """Each distinct remark with its count and its first problem, most frequent first."""
    problems: dict[str, list[str]] = {}
    for remark, problem in remarks:
        problems.setdefault(remark, []).append(problem)
    rows = [(len(each), remark, _brief(each[0])) for remark, each in problems.items()]
    return sorted(rows, key=lambda row: -row[0])


def _section(title: str, headers: list[str], rows: list[Any]) -> Iterator[RenderableType]:
    if not rows:
        return
    yield Text(title, "bold")
    yield table(headers, rows[:_ROWS_SHOWN])
    if len(rows) > _ROWS_SHOWN:
        yield Text(f"and {len(rows) - _ROWS_SHOWN:,} more; --json lists them all", "dim")
    yield Text()


def _brief(problem: str) -> str:
    fields = problem.split(",")
    return f"{fields[0]} {fields[-1]}" if len(fields) == 6 else problem


def _totals(result: CheckResult) -> Iterator[RenderableType]:
    for label, counts in (
        ("Implementations", Counter(case.impl for case in result.passed if case.impl)),
        ("Checks", Counter(check for case in result.passed for check in case.ran)),
    ):
        listed = [f"{name} ({count:,})" for name, count in counts.most_common(_NAMES_SHOWN)]
        more = f" and {len(counts) - len(listed):,} more" * (len(counts) > len(listed))
        if listed:
            yield plain(f"{label} passed: {', '.join(listed)}{more}", "dim")
    peaks = [(n, phase, case.impl) for case in result.cases for phase, n in case.stack.items()]
    if peaks:
        used, phase, impl = max(peaks)
        yield plain(f"Deepest stack: {used:,} bytes, in {phase}{impl and f' of {impl}'}", "dim")
    colour = "red" if result.failed else "green" if result.ok else "yellow"
    yield plain(f"SUMMARY: {result.summary}", f"bold {colour}")
