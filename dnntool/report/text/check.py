"""Findings of `check`, laid out like AddressSanitizer's reports."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from dnntool.checks.findings import BadPoints, CheckFinding, Mismatch, OutOfBounds, StackOverLimit
from dnntool.checks.results import CheckResult
from dnntool.model import Finding
from dnntool.report.style import bar, counted, plain, table, visible

_ROWS_SHOWN = 12
_NAMES_SHOWN = 6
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
    """Render the report. `one_line` keeps each command on one line; print with `crop=False`."""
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
    facts = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, value in _facts(finding):
        facts.add_row(f"  {label}", value)
    parts: list[RenderableType] = [
        Text.assemble((f"ERROR: {finding.rule}: ", "bold red"), plain(finding.message, "bold")),
        facts,
    ]
    if isinstance(finding, CheckFinding) and (origin := finding.origin):
        if origin.benchdnn:
            label = ": ".join(filter(None, ["  in benchdnn", "; ".join(origin.benchdnn_notes)]))
            parts += [plain(label, "dim"), _Command(origin.benchdnn, one_line)]
        if origin.reproduce:
            parts += [Text("  reproduce", "dim"), _Command(origin.reproduce, one_line)]
    return Group(*parts)


def _facts(finding: Finding) -> Iterator[tuple[str, RenderableType]]:
    if isinstance(finding, CheckFinding) and (origin := finding.origin):
        if origin.impl:
            yield "implementation", plain(f"{origin.impl} on {origin.engine}")
        if origin.problem:
            yield "problem", plain(origin.problem)
    for evidence in finding.evidence:
        yield "logged at", plain(evidence.text)
    if isinstance(finding, CheckFinding) and (frames := finding.frames):
        yield "stack", plain("\n".join(f"#{depth} {frame}" for depth, frame in enumerate(frames)))
    match finding:
        case OutOfBounds():
            yield "memory", _memory_map(finding)
        case StackOverLimit():
            yield "stack use", _stack_use(finding)
        case Mismatch():
            worst = finding.comparison.worst
            lines = (f"{list(p.index)}  got {p.got:.8g}, expected {p.expected:.8g}" for p in worst)
            yield "worst points", plain("\n".join(lines))
        case BadPoints(points=points):
            shown = " ".join(str(list(index)) for index in points.indices)
            yield "points", plain(f"{shown} …" if points.count > len(points.indices) else shown)
    if finding.remedy:
        yield "remedy", plain(finding.remedy)


def _memory_map(found: OutOfBounds) -> RenderableType:
    """Draw each buffer between its guards, with a cross where the bad access landed."""
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for region in found.regions:
        guard = _GUARD if region.guard else " " * len(_GUARD)
        picture = Text.assemble((guard, "dim"), (_BUFFER, "cyan"), (guard, "dim"))
        label = plain(f"{region.name}: {region.kind}, {counted(region.size, 'byte')}")
        if (region.name, region.kind) == (found.buffer, found.kind):
            at = _position(found)
            picture = Text.assemble(picture[:at], ("X", "bold red"), picture[at + 1 :])
            label.append(f" ← {found.access} at {found.offset:,}", "bold red")
        grid.add_row(picture, label)
    return Group(grid, Text("░ guard pages  █ buffer", "dim"))


def _position(found: OutOfBounds) -> int:
    """Return the cell of the cross. Each cell of a guard is 16 times as far as the one before."""
    if found.side == "inside":
        return len(_GUARD) + found.offset * len(_BUFFER) // found.size
    cells = min(max(found.distance.bit_length() - 1, 0) // 4, len(_GUARD) - 1)
    return len(_GUARD + _BUFFER) + cells if found.side == "after" else len(_GUARD) - 1 - cells


def _stack_use(found: StackOverLimit) -> RenderableType:
    used, limit = found.used, found.allowed
    share = limit / used if used else 0.8
    return Group(
        Text.assemble((bar(1, _STACK_BAR), "red"), f" {used:,} used" if used else " overflowed"),
        Text.assemble((bar(share, _STACK_BAR), "cyan"), f" {limit:,} {found.limit} limit"),
    )


def _omissions(result: CheckResult) -> Iterator[RenderableType]:
    """List what was skipped, and what passed only with an allowance."""
    reasons = ((case.why_skipped, case.problem) for case in result.skipped)
    yield from _section("Skipped", [">count", "why", "such as"], _grouped(reasons))
    partly = [(n, check, reason) for (check, reason), n in result.skipped_checks.most_common()]
    yield from _section("Checks that did not run", [">count", "check", "why"], partly)
    notes = _grouped((note, case.problem) for case in result.cases for note in case.notes)
    notes.sort(key=lambda row: "by norm" not in row[1])
    yield from _section("Notes", [">count", "note", "such as"], notes)


def _grouped(remarks: Iterable[tuple[str, str]]) -> list[tuple[int, str, str]]:
    """Return each distinct remark with its count and its first problem, most frequent first."""
    problems: dict[str, list[str]] = {}
    for remark, problem in remarks:
        problems.setdefault(remark, []).append(problem)
    rows = [(len(each), remark, brief(each[0])) for remark, each in problems.items()]
    return sorted(rows, key=lambda row: -row[0])


def _section(title: str, headers: list[str], rows: list[Any]) -> Iterator[RenderableType]:
    if not rows:
        return
    yield Text(title, "bold")
    yield table(headers, rows[:_ROWS_SHOWN])
    if len(rows) > _ROWS_SHOWN:
        yield Text(f"and {len(rows) - _ROWS_SHOWN:,} more; --json lists them all", "dim")
    yield Text()


def brief(problem: str) -> str:
    """Return a problem's kind and shape."""
    fields = problem.split(",")
    return f"{fields[0]} {fields[-1]}" if len(fields) == 6 else problem


def _totals(result: CheckResult) -> Iterator[RenderableType]:
    for label, counts in (
        ("Implementations", Counter(case.impl for case in result.passed if case.impl)),
        ("Checks", Counter(check for case in result.passed for check in case.ran)),
    ):
        listed = [f"{name} ({count:,})" for name, count in counts.most_common(_NAMES_SHOWN)]
        more = f" and {len(counts) - len(listed):,} more" if len(counts) > len(listed) else ""
        if listed:
            yield plain(f"{label} passed: {', '.join(listed)}{more}", "dim")
    for label, counts in (
        ("Inputs", Counter(family for case in result.passed for family in case.families)),
        ("Calls", Counter(way for case in result.passed for way in case.ways)),
    ):
        if listed := [f"{name} ({count:,})" for name, count in counts.items()]:
            yield plain(f"{label} passed: {', '.join(listed)}", "dim")
    peaks = [(n, phase, case.impl) for case in result.cases for phase, n in case.stack.items()]
    if peaks:
        used, phase, impl = max(peaks)
        yield plain(f"Deepest stack: {used:,} bytes, in {phase}{impl and f' of {impl}'}", "dim")
    if result.device:
        yield plain(f"Checked with {result.device}", "dim")
    colour = "red" if result.failed else "green" if result.ok else "yellow"
    yield plain(f"SUMMARY: {result.summary}", f"bold {colour}")
