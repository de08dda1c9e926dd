"""The faults that `fuzz` found, and a table of what it reached."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.checks.fuzz import Fault, FuzzResult
from dnntool.report.style import counted, plain, table
from dnntool.report.text.check import render_finding

_REASONS_SHOWN = 8


def render(result: FuzzResult, *, one_line: bool = False) -> RenderableType:
    """Render the report. `one_line` keeps each command on one line; print with `crop=False`."""
    parts: list[RenderableType] = []
    for fault in result.findings:
        parts += [render_finding(fault.finding, one_line=one_line), *_group(fault), Text()]
    if result.reached:
        parts += [Text("Reached", "bold"), _reached(result), Text()]
        parts.append(plain(f"Instruction sets: {_counts(result.isas)}", "dim"))
        parts.append(plain(f"Threads: {_counts(result.threads)}", "dim"))
    parts += _omissions(result)
    parts += [plain(f"Note: {note}", "yellow") for note in result.notes]
    parts += [plain(f"Checked with {device}", "dim") for device in result.devices]
    colour = "red" if result.findings else "green" if result.ok else "yellow"
    return Group(*parts, plain(f"SUMMARY: {result.summary}", f"bold {colour}"))


def _group(fault: Fault) -> Iterator[RenderableType]:
    yield plain(f"  Seen in {counted(fault.count, 'problem')}, on {', '.join(fault.impls)}", "dim")
    for each in fault.related:
        yield plain(f"  Also as {each.findings[0].rule} on {each.impl}: {each.problem}", "dim")
    if not fault.is_minimal:
        yield Text("  Time ran out before this problem was fully shrunk.", "yellow")
    if fault.builds:
        statuses = (f"{name} {status}" for name, status in fault.builds.items())
        yield plain(f"  The fault is {fault.verdict}: {', '.join(statuses)}", "bold")


def _reached(result: FuzzResult) -> RenderableType:
    rows = []
    for kind, group in groupby(result.reached, lambda row: row.kind):
        impls = sorted(group, key=lambda row: -row.problems)
        names = (plain(row.impl, "red" if row.failed else "") for row in impls)
        totals = sum(row.problems for row in impls), sum(row.failed for row in impls)
        rows.append((kind, *totals, Text(", ").join(names)))
    return table(["kind", ">problems", ">failed", "implementations"], rows)


def _counts(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _omissions(result: FuzzResult) -> Iterator[RenderableType]:
    rows = [(count, "all", reason) for reason, count in result.skipped.items()]
    rows += [(count, *why) for why, count in result.skipped_checks.items()]
    if rows:
        yield Text("Checks that did not run", "bold")
        yield table([">count", "check", "why"], rows[:_REASONS_SHOWN])
    if len(rows) > _REASONS_SHOWN:
        yield Text(f"and {len(rows) - _REASONS_SHOWN:,} more; --json lists them all", "dim")
