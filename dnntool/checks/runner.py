"""`check`: hand each target to the worker, and make a report of whatever comes back."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from dnntool.checks import targets
from dnntool.checks.job import Job
from dnntool.checks.problem_job import ProblemJob, offered
from dnntool.checks.program_jobs import FunctionJob, GraphJob
from dnntool.checks.reproduce import command_for
from dnntool.checks.results import CHECKS, Case, CheckResult
from dnntool.checks.sanitizers import crash_report as autopsy
from dnntool.checks.sanitizers.stack import StackLimits
from dnntool.checks.settings import EVERY_IMPLEMENTATION, Settings
from dnntool.checks.targets import ProblemTarget, Target
from dnntool.errors import DnntoolError
from dnntool.execute.kernels import transfer as shipping
from dnntool.execute.kernels.class_settings import is_kernel
from dnntool.execute.worker import Cancelled, Death, Worker
from dnntool.runtime import Engine, Implementation, get_engine

_LEAST_TIMEOUT_S = 20.0
_FUNCTION_TIMEOUT_S, _GRAPH_TIMEOUT_S = 60.0, 1800.0
# Slower than any reference kernel, so that a large problem is not taken for a hang.
_SLOWEST_FLOPS, _SLOWEST_BYTES = 2e7, 2e6


def check(
    target: Any,
    engine: str | Engine = "numpy",
    *,
    impl: str | type[Implementation] | None = None,
    checks: str | Iterable[str] = CHECKS,
    top: int | None = None,
    seed: int = 0,
    timeout: float | None = None,
    memory_limit: int | None = None,
    progress: Callable[[int, int, str], object] | None = None,
    cancel: threading.Event | None = None,
    worker: Worker | None = None,
) -> CheckResult:
    """Run kernels in a worker process under guard pages, a painted stack, poison and a reference.

    `target` is a Trace, a Problem or its text, the path of a log, a graph or a folder, a function
    that takes the engine, or a list of these. `impl` is a name, a class, or "all". `top` keeps
    a log's costliest problems. `timeout` is in seconds, for each create or execute. `progress(done,
    total, text)` is called before each target, and setting `cancel` ends the run at once.
    """
    chosen = _chosen(checks)
    if timeout is not None and not 0 < timeout < math.inf:
        raise DnntoolError(f"the timeout must be a positive number of seconds, not {timeout}")
    if not (impl is None or isinstance(impl, str) or is_kernel(impl)):
        raise DnntoolError(f"impl must be a name or a subclass of Implementation, not {impl!r}")
    limits = StackLimits.from_environment()
    with nullcontext(worker) if worker else Worker() as process:
        process.start()  # it loads while the logs are read
        engine = get_engine(engine)
        forced = impl if isinstance(impl, type) else None
        settings = Settings(
            shipping.pack((engine.spec, forced)), limits, chosen, seed, memory_limit
        )
        todo, notes = targets.expand(target, engine, top)
        if not todo:
            raise DnntoolError("there is nothing to check: the input has no primitive or graph")
        run = _Run(process, engine, impl, settings, timeout, cancel, len(todo) > 1)
        cases, cancelled = run.all(todo, progress or (lambda *_: None))
    # When a user's kernel refuses a problem, another takes it, and it is that one that passes.
    names = [kernel.name for kernel in engine.registered] * (impl in (None, EVERY_IMPLEMENTATION))
    if unused := tuple(name for name in names if name not in run.picked):
        listed = ", ".join(unused[:5]) + ", …" * (len(unused) > 5)
        notes.append(f"Not checked, since never picked: {listed}. --impl NAME shows why.")
    return CheckResult(engine.name, tuple(cases), tuple(dict.fromkeys(notes)), cancelled, unused)


def _chosen(checks: str | Iterable[str]) -> tuple[str, ...]:
    names = {name.strip() for name in (checks.split(",") if isinstance(checks, str) else checks)}
    if unknown := names - {*CHECKS} or ({""} if not names else set()):
        raise DnntoolError(f"there is no check {min(unknown)!r}; choose from {', '.join(CHECKS)}")
    return tuple(name for name in CHECKS if name in names)


@dataclass(frozen=True)
class _Run:
    worker: Worker
    engine: Engine
    impl: str | type[Implementation] | None
    settings: Settings
    timeout: float | None
    cancel: threading.Event | None
    goes_on_after_errors: bool
    picked: set[str] = field(default_factory=set)  # every implementation so far

    @property
    def wanted(self) -> str | None:
        return self.impl if isinstance(self.impl, str) else None

    def all(
        self, todo: list[Target], progress: Callable[[int, int, str], object]
    ) -> tuple[list[Case], bool]:
        cases: list[Case] = []
        for done, target in enumerate(todo):
            progress(done, len(todo), targets.title_of(target))
            try:
                cases += self._cases(target)
            except Cancelled:
                left = [Case(targets.title_of(each), reason="cancelled") for each in todo[done:]]
                return cases + left, True
            except DnntoolError as error:
                if not (isinstance(target, Path) and self.goes_on_after_errors):
                    raise
                cases.append(Case(str(target), reason=str(error), is_invalid=True))
        progress(len(todo), len(todo), "")
        return cases, False

    def _cases(self, target: Target) -> Iterator[Case]:
        if isinstance(target, Case):
            yield target
        elif isinstance(target, Path):
            yield self._case(target, GraphJob(self.settings, target, self.wanted))
        elif isinstance(target, ProblemTarget):
            for name in self._names(target):
                job = ProblemJob(self.settings, target.problem, target.logged_impl, name)
                case = self._case(target, job)
                yield replace(case, notes=(*case.notes, *target.notes))
        else:
            yield self._case(target, FunctionJob(self.settings, targets.title_of(target), target))

    def _names(self, target: ProblemTarget) -> list[str | None]:
        if self.impl != EVERY_IMPLEMENTATION:
            return [self.wanted]
        job = partial(offered, self.settings, target.problem)
        names = self.worker.run(job, timeout=self._timeout(target), cancel=self.cancel).value
        return names if names and not isinstance(names, Death) else [None]

    def _timeout(self, target: Target) -> float:
        if self.timeout:
            return self.timeout
        if not isinstance(target, ProblemTarget):
            return _GRAPH_TIMEOUT_S if isinstance(target, Path) else _FUNCTION_TIMEOUT_S
        flops, nbytes = target.problem.flops or 0, target.problem.nbytes or 0
        work = flops / _SLOWEST_FLOPS + nbytes / _SLOWEST_BYTES + target.logged_ms / 10
        return _LEAST_TIMEOUT_S + work

    def _case(self, target: Target, job: Job) -> Case:
        outcome = self.worker.run(job, timeout=self._timeout(target), cancel=self.cancel)
        case, journal = outcome.value, outcome.journal
        found = journal.findings
        if isinstance(case, Death):
            death, last = case, autopsy.explain(case, journal, self.settings.limits)
            if job.may_misalign and autopsy.may_be_misalignment(last, journal):
                job.may_misalign = False
                return self._case(target, job)
            case = Case(job.title, journal.subject.impl)
            if journal.step.tested or not (death.hung or "SIGKILL" in death.cause):
                found = [*found, last]
            else:  # our own work ran out of time or memory
                case = replace(case, reason=last.message)
        self.picked.update(journal.impls)
        if not found:
            return case
        if any(finding.rule == "exception" for finding in found):
            self.worker.close()  # after one failure, libdnnl's code generator fails for good
        unreached = set(self.settings.checks) - {*case.ran, *case.not_run}
        stopped = self.settings.without("a finding came first", *sorted(unreached))
        command = command_for(
            target, case.impl, journal, self.engine, self.impl, self.settings, self.timeout
        )
        in_function = isinstance(job, FunctionJob) and journal.step.phase == "execute"
        context = {
            "problem": journal.subject.problem if in_function else case.problem,
            "impl": journal.subject.impl if in_function else case.impl,
            "engine": self.engine.name,
            "reproduce": command,
        }
        evidence = target.evidence if isinstance(target, ProblemTarget) else ()
        findings = (replace(f, details=context | dict(f.details), evidence=evidence) for f in found)
        return replace(
            case,
            findings=tuple(findings),
            not_run={**case.not_run, **stopped},
            output=outcome.output,
        )
