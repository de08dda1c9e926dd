"""The engines and workers of a run. Each thread that calls in has workers of its own."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dnntool.checks.findings import CheckFinding
from dnntool.checks.fuzz.forking import ForkingWorker
from dnntool.checks.fuzz.scout import Case, Coverage, Scout, dispatch
from dnntool.checks.fuzz.shares import Stop
from dnntool.checks.problem_job import TAME
from dnntool.checks.results import Checked
from dnntool.checks.runner import check
from dnntool.checks.stress.harder_calls import counted_threads
from dnntool.errors import DnntoolError, InternalError
from dnntool.execute.outcome import Cancelled
from dnntool.execute.runner import Runner
from dnntool.execute.worker import NO_SPINNING
from dnntool.model.isa import X86_NAMES, included_in
from dnntool.runtime import Engine, EngineSpec, InvalidArguments
from dnntool.runtime.arrays import numpy_type
from dnntool.runtime.plugins import engine_factory

_ISAS_PER_WORKER = 3  # a process has room for only a few copies of libdnnl
_LATE_CHECKS = ("calls", "state")  # they run last, and take most of the time
_DISPATCH_TIMEOUT_S = 20.0
_ENVIRONMENT = {**NO_SPINNING, "OPENBLAS_NUM_THREADS": "1"}  # every core has a worker already


class _Elsewhere(Engine):
    """Describes an engine with another instruction set, which only a worker makes.

    Making it here would load one more copy of its library into the caller's process for good.
    """

    def __init__(self, engine: Engine, isa: str) -> None:
        self._like, self.isa = engine, isa
        self.name, self.kind, self.option_names = engine.name, engine.kind, engine.option_names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._like, name)

    def using_threads(self, count: int) -> Any:
        return nullcontext()  # `varies_threads` has asked the real one

    @property
    def spec(self) -> EngineSpec:
        options = tuple(sorted({**self.options, "isa": self.isa}.items()))
        return replace(self._like.spec, options=options, isa=self.isa)


def isas_of(engine: Engine) -> list[str]:
    """Return the engine's instruction set and those below it, the most widely used first."""
    if engine.kind != "cpu":
        return [engine.isa]
    lower = [name for name in reversed(X86_NAMES) if name in included_in(engine.isa)]
    common = [name for name in ("avx2", "sse41", "avx512_core") if name in lower]
    return list(dict.fromkeys([engine.isa, *common, *lower]))


def varies_threads(engine: Engine) -> bool:
    """Return whether the kernels under test can be given another thread count."""
    if "threads" not in engine.option_names:
        return bool(engine.registered) and engine.is_host  # through `call.parallel`
    try:
        with engine.using_threads(engine.threads + 1):
            return True
    except InvalidArguments:  # some builds have a fixed count
        return False


def _needs_late_checks(checked: Checked) -> bool:
    finding = checked.findings[0]
    way = finding.way if isinstance(finding, CheckFinding) else ""
    is_plain_call = way in ("", counted_threads(checked.threads or 0))
    return not is_plain_call or finding.rule in ("memory-growth", "float-state")


@dataclass
class Bench:
    engines: Sequence[Engine]
    checks: Sequence[str]
    seed: int
    timeout: float | None
    stop: Stop = field(default_factory=Stop)
    errors: list[InternalError] = field(default_factory=list)
    _workers: dict[tuple[int, int, int], ForkingWorker] = field(default_factory=dict)

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(f"{engine.banner} on {engine.device}" for engine in self.engines)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.shut_down()

    def spec(self, build: int, isa: str) -> EngineSpec:
        return _Elsewhere(self.engines[build], isa).spec

    def _worker(self, build: int, isa: str) -> ForkingWorker:
        engine = self.engines[build]
        group = isas_of(engine).index(isa) // _ISAS_PER_WORKER if "lib" in engine.options else 0
        key = threading.get_ident(), build, group
        if key not in self._workers:
            preload = [check, Scout, numpy_type("bf16").type, engine_factory("numpy")]
            preload += [type(engine)] if engine.name == "onednn" else []
            self._workers[key] = ForkingWorker(_ENVIRONMENT, preload, self.stop)
        return self._workers[key]

    def scout(self, job: Scout) -> tuple[list[Case], Coverage]:
        """Run a scout. A problem whose dispatch ends the worker comes back as a case to check."""
        runner = Runner(self._worker(job.build, job.spec.isa), cancel=self.stop)
        while True:
            outcome = runner.run(job, self.timeout or _DISPATCH_TIMEOUT_S)
            if outcome.status == "passed":
                return outcome.value
            phase = outcome.journal.phase.name
            if not outcome.death or phase in job.fatal:
                raise DnntoolError(f"no {job.kind} could be generated: {outcome.reason}")
            job = replace(job, fatal=job.fatal | {phase})

    def refuses(self, case: Case) -> bool:
        """Return whether dispatch refuses a case. `check` would go on to try other layouts."""
        runner = Runner(self._worker(case.build, case.isa), cancel=self.stop)
        job = partial(dispatch, self.spec(case.build, case.isa), case)
        return runner.run(job, self.timeout or _DISPATCH_TIMEOUT_S).status == "skipped"

    def check_twice_if_hung(self, case: Case) -> Checked:
        """Check a case. Only a hang that repeats counts: a busy machine can starve a worker."""
        checked = self.check(case)
        has_hung = any(finding.rule == "hang" for finding in checked.findings)
        return self.check(case) if has_hung else checked

    def check(self, case: Case, like: Checked | None = None) -> Checked:
        """Check a case as `dnntool check` does. Raises Cancelled once `stop` is set.

        With `like`, inputs and ways of calling that its finding did not need are left out.
        """
        checks, families = self.checks, None
        finding = like.findings[0] if like else None
        if like and isinstance(finding, CheckFinding):
            families = [TAME, finding.family or TAME]
            if not _needs_late_checks(like):
                checks = [name for name in checks if name not in _LATE_CHECKS] or checks
        try:
            result = check(
                case.problem,
                _Elsewhere(self.engines[case.build], case.isa),
                impl=case.impl,
                checks=checks,
                families=families,
                threads=case.threads,
                seed=self.seed,
                timeout=self.timeout,
                cancel=self.stop,
                worker=self._worker(case.build, case.isa),
            )
        except InternalError as error:  # raising it would lose all that the run has found
            error.add_note(f"while checking {case.problem}")
            self.errors.append(error)
            return Checked(str(case.problem), reason=f"a bug in dnntool: {error}")
        if result.cancelled:
            raise Cancelled
        return (result.failed or result.cases)[0]
