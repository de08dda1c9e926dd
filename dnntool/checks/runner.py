"""`check`: runs each target in the worker, and turns the outcomes into a report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event

from dnntool.checks import crew, targets
from dnntool.checks.findings import Origin
from dnntool.checks.job import CheckJob
from dnntool.checks.problem_job import TAME, ProblemJob, offered
from dnntool.checks.program_jobs import FunctionJob, GraphJob
from dnntool.checks.reproduce import command_for, completed
from dnntool.checks.results import CHECKS, Checked, CheckResult
from dnntool.checks.sanitizers import crash_report
from dnntool.checks.sanitizers.stack import StackLimits
from dnntool.checks.settings import EVERY_IMPLEMENTATION, Settings, make_kernels
from dnntool.checks.stress.effort import share_of_run
from dnntool.checks.stress.families import FAMILIES
from dnntool.checks.stress.harder_calls import counted_threads
from dnntool.checks.targets import Checkable, Function, ProblemTarget, Target, title_of
from dnntool.errors import DnntoolError
from dnntool.execute.builds import Lib
from dnntool.execute.choice import choose_engine
from dnntool.execute.journal import Progress
from dnntool.execute.kernels.class_settings import is_kernel
from dnntool.execute.kernels.transfer import made_in_worker
from dnntool.execute.machine import logged_threads
from dnntool.execute.outcome import Outcome
from dnntool.execute.runner import Runner, require_positive
from dnntool.execute.worker import Worker
from dnntool.runtime import Engine, Implementation

_MOST_THREADS = 4096
_LEAST_TIMEOUT_S = 20.0
_FUNCTION_TIMEOUT_S, _GRAPH_TIMEOUT_S = 60.0, 1800.0
# Slower than any reference kernel, so that a large problem is not taken for a hang.
_SLOWEST_FLOPS, _SLOWEST_BYTES = 2e7, 2e6


def check(
    target: Checkable,
    engine: str | Engine | None = None,
    *,
    lib: Lib | None = None,
    isa: str | None = None,
    impl: str | type[Implementation] | None = None,
    checks: str | Iterable[str] = CHECKS,
    families: str | Iterable[str] | None = None,
    threads: int | Iterable[int] | None = None,
    repeat: int | None = None,
    top: int | None = None,
    seed: int = 0,
    timeout: float | None = None,
    memory_limit: int | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
    worker: Worker | None = None,
) -> CheckResult:
    """Run kernels in a worker process under guard pages, a painted stack, poison and a reference.

    `target` is a Trace, a Problem or its text, the path of a log, a graph or a folder, a function
    that takes the engine, or a list of these. `impl` is a name, a class, or "all". `top` keeps
    a log's costliest problems. `timeout` is in seconds, for each create or execute. `progress(done,
    total, text)` is called before each target, and setting `cancel` ends the run at once.
    `families` names the families of inputs, or is "all"; by default large problems get fewer.
    Each of `threads` gives a case of its own, and `repeat` is the number of repeated calls.
    By default the engine is the one that wrote the logs or graphs, and otherwise numpy.
    """
    chosen = chosen_checks(checks)
    named, counts = _families(families), _thread_counts(threads)
    require_positive(timeout=timeout, repeat=repeat)
    if not isinstance(repeat, int | None):
        raise DnntoolError(f"repeat must be a whole number, not {repeat!r}")
    if not (impl is None or isinstance(impl, str) or is_kernel(impl)):
        raise DnntoolError(f"impl must be a name or a subclass of Implementation, not {impl!r}")
    limits = StackLimits.from_environment()
    with nullcontext(worker) if worker else Worker(preload=ProblemJob) as process:
        process.start()  # it loads while the logs are read
        inputs = targets.gather(target)
        engine = choose_engine(inputs.traces, engine, lib=lib, isa=isa, graphs=inputs.graphs)
        engine = _with_logged_threads(inputs, engine)
        forced = impl if isinstance(impl, type) else None
        kernels = made_in_worker(partial(make_kernels, engine.spec, forced))
        for count in counts:
            with engine.using_threads(count):  # it raises if this build's count is fixed
                pass
        todo, notes = inputs.expand(engine, top)
        harder = named, counts, repeat, share_of_run(len(todo))
        settings = Settings(kernels, limits, chosen, seed, memory_limit, *harder)
        if not todo:
            raise DnntoolError("there is nothing to check: the input has no primitive or graph")
        runner = Runner(process, progress, cancel)
        run = _Run(runner, engine, impl, settings, timeout, len(todo) > 1)
        # A user's kernels may keep files or count their calls, so they get one worker.
        may_share = len(todo) > 1 and engine.is_host and not (forced or engine.registered)
        with crew.shared(run.check_with, runner, todo, may_share) as cases_of:
            done = runner.map(cases_of, range(len(todo)), lambda index: title_of(todo[index]))
    left = [Checked(title_of(each), reason="cancelled") for each in todo[len(done) :]]
    cases = (*(case for each in done for case in each), *left)
    # When a user's kernel refuses a problem, another takes it, and it is that one that passes.
    expected = engine.registered if impl in (None, EVERY_IMPLEMENTATION) else ()
    if unused := tuple(kernel.name for kernel in expected if kernel.name not in run.picked):
        listed = ", ".join([*unused[:5], "…"] if len(unused) > 5 else unused)
        notes.append(f"Not checked, since never picked: {listed}. --impl NAME shows why.")
    device = f"{engine.banner} on {engine.device}"
    return CheckResult(engine.name, cases, tuple(dict.fromkeys(notes)), bool(left), unused, device)


def _with_logged_threads(inputs: targets.Inputs, engine: Engine) -> Engine:
    """Return an engine with the logs' thread count, on which buffers and their faults depend."""
    count = "threads" in engine.option_names and logged_threads(inputs.traces, engine)
    if not count:
        return engine
    return replace(engine.spec, options=(*engine.spec.options, ("threads", count))).create()


def chosen_checks(checks: str | Iterable[str]) -> tuple[str, ...]:
    names = {name.strip() for name in (checks.split(",") if isinstance(checks, str) else checks)}
    if unknown := names - {*CHECKS} or ({""} if not names else set()):
        raise DnntoolError(f"there is no check {min(unknown)!r}; choose from {', '.join(CHECKS)}")
    return tuple(name for name in CHECKS if name in names)


def _families(families: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if families is None:
        return None
    names = [
        name.strip() for name in (families.split(",") if isinstance(families, str) else families)
    ]
    known = (TAME, *FAMILIES)
    if unknown := {*names} - {*known, "all"} or ({""} if not names else set()):
        choices = ", ".join(known)
        raise DnntoolError(f"there is no family {min(unknown)!r}; choose all, or from {choices}")
    return tuple(name for name in known if name in names or "all" in names)


def _thread_counts(threads: int | Iterable[int] | None) -> tuple[int, ...]:
    counts = (
        tuple(threads) if isinstance(threads, Iterable) else () if threads is None else (threads,)
    )
    for count in counts:
        if not (isinstance(count, int) and 0 < count <= _MOST_THREADS):
            raise DnntoolError(f"threads must be from 1 to {_MOST_THREADS}, not {count!r}")
    return tuple(dict.fromkeys(counts))


@dataclass(frozen=True)
class _Run:
    runner: Runner
    engine: Engine
    impl: str | type[Implementation] | None
    settings: Settings
    timeout: float | None
    goes_on_after_errors: bool
    picked: set[str] = field(default_factory=set)  # every implementation so far

    @property
    def wanted(self) -> str | None:
        return self.impl if isinstance(self.impl, str) else None

    def check_with(self, runner: Runner, target: Target) -> list[Checked]:
        return replace(self, runner=runner).check(target)

    def check(self, target: Target) -> list[Checked]:
        try:
            if isinstance(target, Checked):
                return [target]
            counts = self.settings.threads or (None,)
            return [case for count in counts for case in self._cases(target, count)]
        except DnntoolError as error:
            if not (isinstance(target, Path) and self.goes_on_after_errors):
                raise
            return [Checked(str(target), reason=str(error), is_invalid=True)]

    def _cases(
        self, target: ProblemTarget | Path | Function, threads: int | None
    ) -> Iterator[Checked]:
        if isinstance(target, Path):
            yield self._case(target, GraphJob(self.settings, target, self.wanted, threads))
        elif isinstance(target, ProblemTarget):
            for name in self._names(target):
                job = ProblemJob(self.settings, target.problem, target.logged_impl, name, threads)
                case = self._case(target, job)
                yield replace(case, notes=(*case.notes, *target.notes))
        else:
            yield self._case(target, FunctionJob(self.settings, title_of(target), target, threads))

    def _names(self, target: ProblemTarget) -> list[str | None]:
        if self.impl != EVERY_IMPLEMENTATION:
            return [self.wanted]
        job = partial(offered, self.settings, target.problem)
        # If this fails, the problem's own job meets the same fault and reports it.
        return self.runner.run(job, self._timeout(target)).value or [None]

    def _timeout(self, target: Target) -> float:
        if self.timeout:
            return self.timeout
        if not isinstance(target, ProblemTarget):
            return _GRAPH_TIMEOUT_S if isinstance(target, Path) else _FUNCTION_TIMEOUT_S
        flops, nbytes = target.problem.flops or 0, target.problem.nbytes or 0
        work = flops / _SLOWEST_FLOPS + nbytes / _SLOWEST_BYTES + target.logged_ms / 10
        return _LEAST_TIMEOUT_S + work

    def _may_be_misalignment(self, outcome: Outcome) -> bool:
        assert outcome.death
        found = crash_report.explain(outcome.death, outcome.journal, self.settings.limits)
        return crash_report.may_be_misalignment(found, outcome.journal)

    def _case(self, target: Target, job: CheckJob) -> Checked:
        # Any other crash is a finding, even if it would not happen a second time.
        aligned, retry_if = partial(job, may_misalign=False), self._may_be_misalignment
        outcome = self.runner.run(job, self._timeout(target), retry_if=retry_if, retry_with=aligned)
        case, journal = outcome.value, outcome.journal
        found, phases = journal.findings, [*journal.found_in, journal.phase]
        if death := outcome.death:
            case = Checked(job.title, journal.subject.impl)
            last = crash_report.explain(death, journal, self.settings.limits)
            if journal.phase.tested or not (death.hung or "SIGKILL" in death.cause):
                found = [*found, last]
            else:  # our own work ran out of time or memory
                case = replace(case, reason=last.message)
        elif outcome.status != "passed":
            raise DnntoolError(outcome.reason)
        self.picked.update(journal.impls)
        case = replace(case, threads=job.threads)
        if not found:
            return case
        count = counted_threads(job.threads) if job.threads else ""
        found = [
            finding.under(phase.family, ", ".join(filter(None, [phase.way, count])))
            for finding, phase in zip(found, phases, strict=False)
        ]
        settings = replace(self.settings, threads=(job.threads,) if job.threads else ())
        if any(finding.rule == "exception" for finding in found):
            self.runner.restart()  # after one failure, libdnnl's code generator fails for good
        unreached = set(self.settings.checks) - {*case.ran, *case.not_run}
        stopped = self.settings.without("a finding came first", *sorted(unreached))
        command = command_for(
            target, case.impl, journal, self.engine, self.impl, settings, self.timeout
        )
        in_function = isinstance(job, FunctionJob) and journal.phase.name == "execute"
        subject = journal.subject if in_function else case
        origin = Origin(subject.problem, subject.impl, self.engine.name, command)
        evidence = target.evidence if isinstance(target, ProblemTarget) else ()
        origins = (completed(origin, f, target, self.engine, settings.seed) for f in found)
        findings = (replace(f, origin=next(origins), evidence=evidence) for f in found)
        not_run = {**case.not_run, **stopped}
        return replace(case, findings=tuple(findings), not_run=not_run, output=outcome.output)
