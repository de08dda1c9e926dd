"""Replay, tune and check, each in a process that can crash or be killed without harm to the UI."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.errors import DnntoolError
from dnntool.model import Finding
from dnntool.report.style import plain
from dnntool_tui.background import explain
from dnntool_tui.jobs.verdicts import verdict

Arguments = Callable[[], dict[str, object]]  # the trace and the options, made in the job's thread

_QUOTED_BYTES = 600


@dataclass(frozen=True)
class EngineChoice:
    name: str | None = None  # None: the one that wrote the log; numpy if that is not installed
    lib: str | None = None
    isa: str | None = None


@dataclass(eq=False)
class Job:
    action: str
    target: str  # the query for the row
    progress: str = "starting"  # and in the end, the verdict
    outcome: RenderableType | None = None
    findings: tuple[Finding, ...] = ()
    is_cancelled: bool = False
    process: subprocess.Popen[bytes] | None = None


class Jobs:
    """They run one at a time, so that none disturbs the timings of another."""

    def __init__(self, engine: EngineChoice | None = None) -> None:
        self.engine = engine or EngineChoice()
        self.changed: Callable[[Job], object] = lambda job: None  # called from any thread
        self._jobs: dict[tuple[str, str], Job] = {}
        self._turn = threading.Lock()

    @property
    def running(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.outcome is None]

    @property
    def findings(self) -> list[Finding]:
        """A kernel that was checked both alone and in a group counts once."""
        found = (finding for job in list(self._jobs.values()) for finding in job.findings)
        return list({(each.rule, each.message, each.evidence): each for each in found}.values())

    def outcomes(self, target: str, *, with_findings: bool = True) -> list[RenderableType]:
        """Newest first."""
        jobs = (job for job in reversed(self._jobs.values()) if job.target == target)
        return [_titled(job) for job in jobs if with_findings or not job.findings]

    def note(self, target: str, title: str, outcome: RenderableType) -> None:
        self._add(Job(title, target, progress="", outcome=outcome))

    def start(self, action: str, target: str, arguments: Arguments) -> None:
        if not any((job.action, job.target) == (action, target) for job in self.running):
            job = self._add(Job(action, target))
            threading.Thread(
                target=self._run, args=(job, arguments, self.engine), daemon=True
            ).start()

    def cancel(self) -> None:
        for job in self.running:
            job.is_cancelled = True
            if job.process:
                job.process.kill()

    def _add(self, job: Job) -> Job:
        self._jobs.pop((job.action, job.target), None)
        self._jobs[job.action, job.target] = job
        self.changed(job)
        return job

    def _run(self, job: Job, arguments: Arguments, engine: EngineChoice) -> None:
        try:
            with self._turn:
                result = self._in_process(job, (job.action, arguments(), vars(engine)))
            outcome = import_module(f"dnntool.report.text.{job.action}").render(result)
            job.findings = result.findings if job.action == "check" else ()
            job.progress, job.outcome = verdict(job.action, result), outcome
        except Exception as error:
            job.progress = "cancelled" if job.is_cancelled else "failed"
            job.outcome = Group() if job.is_cancelled else plain(explain(error), "red")
        self.changed(job)

    def _in_process(self, job: Job, request: object) -> Any:
        with (
            tempfile.TemporaryFile() as printed,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "dnntool_tui.jobs.job_main"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=printed,
                bufsize=0,
                start_new_session=True,  # away from the terminal
            ) as process,
        ):
            job.process = process
            if job.is_cancelled:
                process.kill()
            for kind, value in _converse(process, request):
                if kind == "result":
                    return value
                if kind == "error":
                    raise DnntoolError(value)
                job.progress = value
                self.changed(job)
            raise DnntoolError(_last_words(job.action, process.wait(), printed))


def _converse(process: subprocess.Popen[bytes], request: object) -> Iterator[tuple[str, Any]]:
    assert process.stdin and process.stdout
    with (
        suppress(BrokenPipeError, EOFError, pickle.UnpicklingError),
        open(process.stdin.fileno(), "wb", closefd=False) as requests,
        open(process.stdout.fileno(), "rb", closefd=False) as replies,
    ):
        pickle.dump(request, requests)
        requests.flush()
        while True:
            yield pickle.load(replies)


def _last_words(action: str, status: int, printed: IO[bytes]) -> str:
    printed.seek(max(printed.seek(0, 2) - _QUOTED_BYTES, 0))
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return f"The {action} process {how}.\n{printed.read().decode(errors='replace')}".strip()


def _titled(job: Job) -> RenderableType:
    name = plain(f" {job.action.title()} ", "bold reverse cyan")
    title = Text.assemble(name, " ", plain(job.progress, "bold"))
    if job.outcome is None:
        return Group(title + Text("  x cancels", "dim"), Text())
    return Group(title, job.outcome, Text())
