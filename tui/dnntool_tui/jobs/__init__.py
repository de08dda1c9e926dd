"""Replay, tune, check and optimize, in processes that can crash without harm to the UI."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.checks import CheckResult
from dnntool.model import Finding, Result
from dnntool.report import render
from dnntool.report.style import plain
from dnntool_tui.background import explain

Arguments = Callable[[], dict[str, object]]  # the trace and the options, made in the job's thread
OPTIMIZE = "optimize"
_CLOSING_SECONDS = 10


@dataclass(frozen=True)
class EngineChoice:
    name: str | None = None  # None: the one that wrote the log
    lib: str | None = None
    isa: str | None = None


@dataclass(eq=False)
class Job:
    action: str
    target: str  # the query for the row, or what `optimize` tries
    progress: str = "starting"  # and in the end, the verdict
    earlier: tuple[str, ...] = ()  # the progress that `optimize` has reported before
    result: Result | None = None
    outcome: RenderableType | None = None
    findings: tuple[Finding, ...] = ()
    cancel: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def is_cancelled(self) -> bool:
        return self.cancel.is_set()


class Jobs:
    """The UI's jobs. They run one at a time, so that none disturbs the timings of another."""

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
        """The distinct findings of all checks; a kernel may have been checked more than once."""
        found = (finding for job in list(self._jobs.values()) for finding in job.findings)
        return list({(each.rule, each.message, each.evidence): each for each in found}.values())

    def outcomes(self, target: str, *, with_findings: bool = True) -> list[RenderableType]:
        """Render the jobs of one row, newest first."""
        jobs = (job for job in reversed(self._jobs.values()) if job.target == target)
        return [_titled(job) for job in jobs if with_findings or not job.findings]

    def newest(self, action: str, targets: Collection[str]) -> Job | None:
        jobs = reversed(self._jobs.values())
        return next((job for job in jobs if job.action == action and job.target in targets), None)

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
            job.cancel.set()

    def close(self) -> None:
        """Cancels all jobs, and lets `optimize` stop its script and remove its model's copy."""
        running = self.running
        self.cancel()
        for job in running:
            if job.action == OPTIMIZE:
                job.ended.wait(_CLOSING_SECONDS)

    def _add(self, job: Job) -> Job:
        self._jobs.pop((job.action, job.target), None)
        self._jobs[job.action, job.target] = job
        self.changed(job)
        return job

    def _run(self, job: Job, arguments: Arguments, engine: EngineChoice) -> None:
        def show(_done: int, _total: int, text: str) -> None:
            if job.action == OPTIMIZE and job.progress != Job.progress:
                job.earlier += (job.progress,)
            job.progress = text
            self.changed(job)

        try:
            # These load the runtime, which the UI does not need to start.
            from dnntool_tui.jobs.actions import run_action
            from dnntool_tui.jobs.verdicts import verdict

            with self._turn:
                result = run_action(job.action, arguments(), vars(engine), show, job.cancel)
            job.findings = result.findings if isinstance(result, CheckResult) else ()
            job.result = result
            job.progress, job.outcome = verdict(result), render(result)
        except BaseException as error:  # Cancelled and a panic in Polars are no Exceptions
            job.progress = "cancelled" if job.is_cancelled else "failed"
            job.outcome = Group() if job.is_cancelled else plain(explain(error), "red")
        job.ended.set()
        self.changed(job)


def _titled(job: Job) -> RenderableType:
    name = plain(f" {job.action.title()} ", "bold reverse cyan")
    title = Text.assemble(name, " ", plain(job.progress, "bold"))
    if job.outcome is None:
        return Group(title + Text("  x cancels", "dim"), Text())
    return Group(title, job.outcome, Text())
