"""Explain the death of a worker from what it had told its parent."""

from __future__ import annotations

import signal
from dataclasses import replace

from dnntool.checks.findings import CheckFinding, OutOfBounds, StackOverLimit, Stopped
from dnntool.checks.sanitizers.stack import StackLimits
from dnntool.execute.journal import Journal
from dnntool.execute.outcome import Death

_WIDEST_SLACK = 4096


def explain(death: Death, journal: Journal, limits: StackLimits) -> CheckFinding:
    if found := _memory_fault(death, journal, limits):
        return replace(found, frames=death.frames)
    phase, frames = journal.phase.name, death.frames
    found = Stopped(phase, rule="crash", message=f"{phase} {death.cause}", frames=frames)
    remedy = "If it is only slow, give a longer --timeout."
    return replace(found, rule="hang", remedy=remedy) if death.hung else found


def may_be_misalignment(finding: CheckFinding, journal: Journal) -> bool:
    """Return whether the crash came in the unaligned run and was no overrun near the end."""
    if isinstance(finding, OutOfBounds) and finding.side == "after":
        return journal.phase.misaligned and finding.distance >= _WIDEST_SLACK
    return journal.phase.misaligned


def _memory_fault(death: Death, journal: Journal, limits: StackLimits) -> CheckFinding | None:
    fault = death.fault
    if fault is None or fault.signal != signal.SIGSEGV:
        return None
    if fault.address in journal.stack_guard:
        return StackOverLimit(journal.phase.name, None, "hard", limits.soft, limits.hard)
    if (buffer := journal.buffer_at(fault.address)) is None:
        return None
    offset, regions = fault.address - buffer.address, journal.subject.buffers
    if 0 <= offset < buffer.size and (buffer not in regions or fault.access == "read"):
        return None  # it has been freed
    return OutOfBounds.at(buffer, offset, fault.access, regions if buffer in regions else [buffer])
