"""Records a few steps of the original or of a trial, in a process of their own."""

from __future__ import annotations

from contextlib import closing
from threading import Event

from dnntool.analysis.steps.overview import steps
from dnntool.lab.optimize.bench import Bench
from dnntool.lab.optimize.copy_process import CopyProcess
from dnntool.lab.optimize.result import Trial
from dnntool.trace import Trace, read_text


def record(bench: Bench, trial: Trial | None, cancel: Event, deadline: float) -> Trace:
    """Returns the recording. Logging slows a step, so no time that is reported comes from it."""
    log = bench.subject.folder / ("best.log" if trial else "original.log")
    log.touch()
    environment = trial.environment if trial else {}
    with closing(CopyProcess(bench.subject, cancel, deadline, environment, log)) as process:
        process.open()
        if trial:
            process.ask("build", bench.write(trial))
        process.ask("record")
        process.finish()
    return read_text(log.read_bytes(), trial.name if trial else "original")


def operator_shares(trace: Trace) -> dict[str, float]:
    found = steps(trace)
    if not (found and found.main.sampled):
        return {}
    return dict(found.main.operators["operator", "share"].rows())
