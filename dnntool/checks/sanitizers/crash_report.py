"""Explain the death of a worker from what it had told its parent."""

from __future__ import annotations

import signal
from dataclasses import replace

from dnntool.checks import findings
from dnntool.checks.sanitizers.stack import StackLimits
from dnntool.execute.journal import Journal
from dnntool.execute.worker import Death
from dnntool.model import Finding

_WIDEST_SLACK = 4096


def explain(death: Death, journal: Journal, limits: StackLimits) -> Finding:
    found = _memory_fault(death, journal, limits)
    if found is None:
        rule = "hang" if death.hung else "crash"
        return findings.stopped(rule, journal.step.phase, death.cause, death.frames)
    return replace(found, details={**found.details, "frames": list(death.frames)})


def may_be_misalignment(finding: Finding, journal: Journal) -> bool:
    """The worker died in the run that gives up alignment, and not of what that run looks for."""
    details = finding.details
    is_near = details.get("side") == "after" and details["distance"] < _WIDEST_SLACK
    return journal.step.misaligned and not is_near and finding.rule != "hang"


def _memory_fault(death: Death, journal: Journal, limits: StackLimits) -> Finding | None:
    fault = death.fault
    if fault is None or fault.signal != signal.SIGSEGV:
        return None
    if fault.address in journal.stack_guard:
        return findings.stack_limit(journal.step.phase, None, limits)
    if (buffer := journal.buffer_at(fault.address)) is None:
        return None
    offset, regions = fault.address - buffer.address, journal.subject.buffers
    if 0 <= offset < buffer.size and (buffer not in regions or fault.access == "read"):
        return None  # it has been freed
    return findings.bad_access(
        buffer, offset, fault.access, regions if buffer in regions else [buffer]
    )
