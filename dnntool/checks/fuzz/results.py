"""What `fuzz` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from dnntool.checks.builds import verdict
from dnntool.checks.results import Checked
from dnntool.errors import InternalError
from dnntool.model import Finding, Result


@dataclass(frozen=True)
class Fault:
    """The failures that seem to have one cause, with the simplest problem that shows it."""

    case: Checked
    count: int  # the generated problems that failed this way
    impls: tuple[str, ...]  # the implementations that they failed on
    is_minimal: bool  # false if the run ended before shrinking did
    build: int = 0  # the position of the engine that `case` ran on
    builds: Mapping[str, str] = field(default_factory=dict)  # with several: each one's status
    related: tuple[Checked, ...] = ()  # other minimal problems that seem to have this cause

    @property
    def finding(self) -> Finding:
        return self.case.findings[0]

    @property
    def rule(self) -> str:
        return self.finding.rule

    @property
    def message(self) -> str:
        return self.finding.message

    @property
    def impl(self) -> str:
        return self.case.impl

    @property
    def problem(self) -> str:
        return self.case.problem

    @property
    def verdict(self) -> str:
        """With several builds, how the fault came or went, such as `fixed in oneDNN v3.13.4`."""
        return verdict(self.builds) if self.builds else ""

    def to_json(self) -> dict[str, Any]:
        return self.finding.to_json() | {
            "impl": self.impl,
            "problem": self.problem,
            "count": self.count,
            "impls": list(self.impls),
            "related": [
                each.findings[0].to_json() | {"impl": each.impl, "problem": each.problem}
                for each in self.related
            ],
            "minimal": self.is_minimal,
            "builds": dict(self.builds),
            "verdict": self.verdict,
        }


@dataclass(frozen=True)
class Reached:
    """How many problems one implementation was checked on."""

    kind: str
    impl: str
    problems: int
    failed: int


@dataclass(frozen=True, repr=False)
class FuzzResult(Result):
    engine: str
    devices: tuple[str, ...]  # the library and the hardware, for each build
    seed: int
    seconds: float
    findings: tuple[Fault, ...]
    reached: tuple[Reached, ...]
    isas: Mapping[str, int]  # the problems checked under each instruction set
    threads: Mapping[int, int]
    skipped: Mapping[str, int]  # the problems that could not be checked, by reason
    skipped_checks: Mapping[tuple[str, str], int]  # by check and reason
    notes: tuple[str, ...] = ()
    cancelled: bool = False
    errors: tuple[InternalError, ...] = ()  # bugs in dnntool, whose problems were skipped

    def __repr__(self) -> str:
        return f"<FuzzResult: {self.summary}>"

    @property
    def problems(self) -> int:
        """How many generated problems were checked. Those of shrinking do not count."""
        return sum(row.problems for row in self.reached)

    @property
    def ok(self) -> bool:
        """Whether something was checked and nothing was found."""
        return self.problems > 0 and not self.findings and not self.errors

    @property
    def summary(self) -> str:
        faults = "1 fault" if len(self.findings) == 1 else f"{len(self.findings):,} faults"
        failed = sum(row.failed for row in self.reached)
        return (
            f"{faults}; {self.problems - failed:,} passed, {failed:,} failed, "
            f"{sum(self.skipped.values()):,} skipped on {self.engine} "
            f"in {self.seconds:.0f} s, with seed {self.seed}"
            f"{' (cancelled)' if self.cancelled else ''}"
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "engine": self.engine,
            "devices": list(self.devices),
            "seed": self.seed,
            "seconds": round(self.seconds, 2),
            "problems": self.problems,
            "findings": [fault.to_json() for fault in self.findings],
            "reached": list(map(asdict, self.reached)),
            "isas": dict(self.isas),
            "threads": {str(count): problems for count, problems in self.threads.items()},
            "skipped": [{"reason": why, "problems": count} for why, count in self.skipped.items()],
            "skipped_checks": [
                {"check": check, "reason": reason, "problems": count}
                for (check, reason), count in self.skipped_checks.items()
            ],
            "notes": list(self.notes),
            "cancelled": self.cancelled,
        }
