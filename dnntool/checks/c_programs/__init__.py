"""C programs that show the findings on libdnnl without dnntool, ready for a bug report."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from dnntool.checks.c_programs.plan import program_files
from dnntool.checks.findings import CheckFinding
from dnntool.errors import DnntoolError
from dnntool.execute.runner import Runner
from dnntool.execute.worker import Worker
from dnntool.model import Finding

_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class CProgram:
    finding: Finding
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # by their names
    reason: str = ""  # why there are none


def c_programs(findings: Iterable[Finding]) -> Iterator[CProgram]:
    """Yield a program for each finding of `check` or `fuzz`, or the reason why there is none.

    A file's name tells the rule and the kind, and differs between findings.
    """
    with Worker(preload=program_files) as worker:
        runner, loaded = Runner(worker), None
        for finding in findings:
            origin = finding.origin if isinstance(finding, CheckFinding) else None
            if not (isinstance(finding, CheckFinding) and origin and origin.lib):
                yield CProgram(finding, reason="it was not found in libdnnl")
                continue
            if origin.seed is None:
                yield CProgram(finding, reason="it was found in a graph or a function")
                continue
            if loaded not in (None, (origin.lib, origin.isa)):
                runner.restart()  # a process has room for few copies of the library
            loaded = origin.lib, origin.isa
            digest = zlib.crc32(f"{origin} {finding.details.get('buffer')}".encode())
            name = f"{finding.rule}-{origin.problem.partition(',')[0]}-{digest:08x}"
            outcome = runner.run(partial(_files_or_reason, finding, name), _TIMEOUT_S)
            if isinstance(outcome.value, dict):
                yield CProgram(finding, outcome.value)
            else:
                yield CProgram(finding, reason=outcome.value or outcome.reason)


def _files_or_reason(finding: CheckFinding, name: str) -> dict[str, bytes] | str:
    try:
        return program_files(finding, name)
    except DnntoolError as error:
        return str(error)
