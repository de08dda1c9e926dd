"""The conformance suite: what any engine must do with the problems that it accepts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from threading import Event
from typing import Any, get_args

from dnntool.checks.conformance.life_cycle import CHECKS
from dnntool.checks.conformance.problems import problems
from dnntool.checks.conformance.results import Nonconforming, check_problem
from dnntool.errors import DnntoolError, NotationError
from dnntool.execute.engine_runner import EngineRunner
from dnntool.execute.journal import Progress
from dnntool.execute.outcome import Outcome, Status, attempt
from dnntool.execute.runner import require_positive
from dnntool.execute.worker import NO_SPINNING
from dnntool.model import Result
from dnntool.runtime import Engine, get_engine

_BUNDLED = ("dnntool_numpy.", "dnntool_onednn.", "dnntool_opencl.")
_LIFE_CYCLE = {f"runtime/{check.__name__}": check for check in CHECKS}


@dataclass(frozen=True)
class CaseResult:
    """How one case of the suite ended."""

    name: str
    status: Status
    detail: str  # the implementations that passed, or the reason


@dataclass(frozen=True)
class Conformance(Result):
    """The result of `conformance`."""

    engine: str
    outcomes: tuple[CaseResult, ...]
    cancelled: bool = False  # the cases not reached are among the skipped

    def having(self, status: Status) -> list[CaseResult]:
        return [outcome for outcome in self.outcomes if outcome.status == status]

    @property
    def ok(self) -> bool:
        """Whether the suite finished, nothing failed, and the engine took some problem."""
        computed = [outcome for outcome in self.outcomes if outcome.name not in _LIFE_CYCLE]
        ran = any(outcome.status == "passed" for outcome in computed or self.outcomes)
        return ran and not (self.cancelled or self.having("failed"))

    def to_json(self) -> dict[str, Any]:
        lists = {status: list(map(asdict, self.having(status))) for status in get_args(Status)}
        return {"engine": self.engine, "ok": self.ok, **lists}


def case_names(only: Iterable[str] = ()) -> list[str]:
    """Return the names of all cases, or of those that start with one of `only`."""
    names, prefixes = [*_LIFE_CYCLE, *problems()], (only,) if isinstance(only, str) else tuple(only)
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            groups = ", ".join(sorted({name.partition("/")[0] for name in names}))
            raise DnntoolError(f"no case starts with {prefix!r}; the groups are {groups}")
    return [name for name in names if name.startswith(prefixes or "")]


def run_case(engine: Engine, name: str) -> CaseResult:
    """Run one case in this process, where a debugger can follow it and a crash ends the caller."""
    return _case_result(name, attempt(partial(_test, name, engine)))


def conformance(
    engine: str | Engine,
    only: Iterable[str] = (),
    progress: Progress | None = None,
    *,
    timeout: float = 60.0,
    in_process: bool = False,
    cancel: Event | None = None,
) -> Conformance:
    """Test every implementation of an engine on the cases whose names start with one of `only`.

    Kernels run in a worker process unless `in_process` is set, so one that crashes, or takes
    more than `timeout` seconds, fails its case.
    """
    require_positive(timeout=timeout)
    engine = get_engine(engine)
    with EngineRunner(engine, NO_SPINNING, in_process, progress, cancel, run_case) as runner:

        def run(name: str) -> CaseResult:
            return _case_result(name, runner.run_on_engine(partial(_test, name), timeout))

        names = case_names(only)
        done = runner.map(run, names, str)
    left = [CaseResult(name, "skipped", "cancelled") for name in names[len(done) :]]
    return Conformance(f"{engine.banner} on {engine.device}", (*done, *left), bool(left))


def _test(name: str, engine: Engine) -> str:
    """Run a case, and return the names of the implementations that passed it."""
    try:
        if name in _LIFE_CYCLE:
            _LIFE_CYCLE[name](engine)
            return ""
        return ", ".join(check_problem(engine, problems()[name]))
    except (NotationError, MemoryError) as error:  # no excuse on problems this small and valid
        raise Nonconforming(f"{type(error).__name__}: {error}") from error
    except DnntoolError:
        raise
    except Exception as error:
        if type(engine).__module__.startswith(_BUNDLED) and not engine.registered:
            raise
        # What a new engine or kernel returns can break our code far from its own.
        raise Nonconforming(f"{type(error).__name__}: {error}") from error


def _case_result(name: str, outcome: Outcome) -> CaseResult:
    if outcome.first_try and outcome.status != "failed":
        detail = f"crashed: {outcome.first_try.reason}, but not in a fresh process"
        return CaseResult(name, "failed", f"{detail}; an earlier case may have corrupted memory")
    return CaseResult(name, outcome.status, outcome.value or outcome.explanation)
