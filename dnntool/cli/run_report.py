"""Prints what `dnntool run` has found, once the program has ended."""

from __future__ import annotations

import shlex
from contextlib import suppress
from dataclasses import replace

from dnntool.analysis.coverage import coverage
from dnntool.analysis.doctor import Diagnosis, doctor
from dnntool.analysis.recipes import recipe_in
from dnntool.analysis.steps.parts import has_operators
from dnntool.analysis.summary import Summary, summary
from dnntool.analysis.untrusted import recording_warnings
from dnntool.capture.log_file import LogFile
from dnntool.capture.settings import NO_LINES
from dnntool.cli.options import console, report_losses, warn
from dnntool.report.text.run import describe_end, doubts_about_scopes, render
from dnntool.trace import Trace
from dnntool.trace.tables import SCHEMAS


class Report:
    def __init__(self, program: tuple[str, ...], log: LogFile | None) -> None:
        self._program, self._log = program, log
        self._ahead: tuple[int, Summary, Diagnosis] | None = None  # with the rows that they saw

    def work_ahead(self, trace: Trace) -> None:
        """Analyses a run that lacks only its wall time, while the program's Python shuts down."""
        with suppress(Exception):  # `show` will meet the same failure
            if has_operators(trace):  # without them, rules judge by the wall time
                self._ahead = _rows(trace), *_analysed(trace)

    def show(self, trace: Trace, status: int) -> None:
        if trace.is_empty:
            warn(NO_LINES)
            for warning in recording_warnings(trace):  # otherwise the report leads with them
                warn(warning)
        else:
            report_losses(trace)
            overview, diagnosis = self._results(trace)
            console(stderr=True).print("", render(overview, diagnosis), "")
            if any(recipe_in(finding.remedy) for finding in diagnosis.findings):
                warn(f"To measure the fixes: `dnntool optimize -- {shlex.join(self._program)}`.")
            if doubts := doubts_about_scopes(trace):
                warn(doubts)
            if self._log:
                path = shlex.quote(self._log.path)
                warn(f"More: `dnntool doctor {path}`, `summary`, `top` and `why`.")
            else:
                warn("The log was not saved: -o FILE keeps it for `doctor` and the other commands.")
        if ending := describe_end(status, trace):
            warn(ending)

    def _results(self, trace: Trace) -> tuple[Summary, Diagnosis]:
        if self._ahead:
            rows, overview, diagnosis = self._ahead
            if _rows(trace) == rows + 1:  # the wall time, and nothing else
                return replace(overview, coverage=coverage(trace)), diagnosis
        return _analysed(trace)


def _analysed(trace: Trace) -> tuple[Summary, Diagnosis]:
    return summary(trace), doctor(trace, name_layers=False)


def _rows(trace: Trace) -> int:
    return sum(getattr(trace, table).height for table in SCHEMAS)
