"""What `check` returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dnntool.errors import DnntoolError
from dnntool.model import Finding, Result

if TYPE_CHECKING:
    from dnntool.execute.outcome import Status

CHECKS = ("guard", "stack", "poison", "reference", "calls", "state")


class CheckFailed(DnntoolError):
    """Raised by GuardPages and Poison for a finding in the caller's own process."""

    exit_status = 1

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__("\n".join(f"{finding.rule}: {finding.message}" for finding in findings))
        self.findings = tuple(findings)


@dataclass(frozen=True)
class Checked:
    """The result of checking one problem on one implementation, one graph, or one function."""

    problem: str
    impl: str = ""
    findings: tuple[Finding, ...] = ()
    ran: tuple[str, ...] = ()  # the checks that ran to their end
    not_run: Mapping[str, str] = field(default_factory=dict)  # the other checks, each with why
    reason: str = ""  # why nothing ran at all
    is_invalid: bool = False  # the reason is a fault of the input, such as a malformed file
    notes: tuple[str, ...] = ()  # such as a pass by the norm check
    stack: Mapping[str, int] = field(default_factory=dict)  # peak bytes in create and execute
    output: str = ""  # the end of what the kernel printed
    families: tuple[str, ...] = ()  # of inputs, on which it agreed with the reference
    ways: tuple[str, ...] = ()  # the unusual ways of calling that it passed
    threads: int | None = None  # if a count was asked for

    @property
    def status(self) -> Status:
        return "failed" if self.findings else "passed" if self.ran else "skipped"

    @property
    def why_skipped(self) -> str:
        return self.reason or "; ".join(dict.fromkeys(self.not_run.values()))

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"problem": self.problem, "impl": self.impl}
        if self.status == "skipped":
            return data | {"reason": self.why_skipped}
        return data | {
            "checks": list(self.ran),
            "families": list(self.families),
            "ways": list(self.ways),
            "threads": self.threads,
            "skipped_checks": dict(self.not_run),
            "rules": [finding.rule for finding in self.findings],
            "notes": list(self.notes),
            "stack_bytes": dict(self.stack),
            "output": self.output,
        }


@dataclass(frozen=True, repr=False)
class CheckResult(Result):
    engine: str
    cases: tuple[Checked, ...]
    notes: tuple[str, ...] = ()  # such as a library version that differs from the log's
    cancelled: bool = False  # the cases not reached are among the skipped
    unused_kernels: tuple[str, ...] = ()  # registered, and picked for no problem
    device: str = ""  # the library and the hardware

    def __repr__(self) -> str:
        return f"<CheckResult: {self.summary}>"

    @property
    def summary(self) -> str:
        rules = Counter(finding.rule for finding in self.findings)
        found = ", ".join(f"{count:,} {rule}" for rule, count in rules.most_common())
        return (
            f"{len(self.passed):,} passed, {len(self.failed):,} failed, "
            f"{len(self.skipped):,} skipped on {self.engine}"
            f"{found and f': {found}'}{' (cancelled)' if self.cancelled else ''}"
        )

    def _with(self, status: Status) -> tuple[Checked, ...]:
        return tuple(case for case in self.cases if case.status == status)

    @property
    def passed(self) -> tuple[Checked, ...]:
        return self._with("passed")

    @property
    def failed(self) -> tuple[Checked, ...]:
        return self._with("failed")

    @property
    def skipped(self) -> tuple[Checked, ...]:
        return self._with("skipped")

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for case in self.cases for finding in case.findings)

    @property
    def ok(self) -> bool:
        """Whether something was checked and nothing was found."""
        return bool(self.passed) and not self.failed

    @property
    def skipped_checks(self) -> Counter[tuple[str, str]]:
        """How many of the cases that passed went without a check, by check and reason."""
        return Counter(item for case in self.passed for item in case.not_run.items())

    def to_json(self) -> dict[str, Any]:
        return {
            "engine": self.engine,
            "device": self.device,
            "passed": [case.to_json() for case in self.passed],
            "skipped": [case.to_json() for case in self.skipped],
            "failed": [case.to_json() for case in self.failed],
            "findings": [finding.to_json() for finding in self.findings],
            "skipped_checks": [
                {"check": check, "reason": reason, "problems": count}
                for (check, reason), count in self.skipped_checks.items()
            ],
            "notes": list(self.notes),
            "cancelled": self.cancelled,
        }
