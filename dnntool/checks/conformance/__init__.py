"""The conformance suite: what any engine must do with the problems that it accepts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from dnntool.checks.conformance.life_cycle import CHECKS
from dnntool.checks.conformance.problems import problems
from dnntool.checks.conformance.results import Nonconforming, check_problem
from dnntool.errors import DnntoolError
from dnntool.runtime import Engine, Unimplemented, get_engine
from dnntool.runtime.requests import refusal_reason

Status = Literal["passed", "skipped", "failed"]

_LIFE_CYCLE = {f"runtime/{check.__name__}": check for check in CHECKS}


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    detail: str  # the implementations that passed, or the reason


@dataclass(frozen=True)
class Conformance:
    engine: str
    outcomes: tuple[Outcome, ...]

    def having(self, status: Status) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == status]

    @property
    def ok(self) -> bool:
        """An engine may refuse problems, but not all of them."""
        computed = [outcome for outcome in self.outcomes if outcome.name not in _LIFE_CYCLE]
        ran = any(outcome.status == "passed" for outcome in computed or self.outcomes)
        return ran and not self.having("failed")

    def to_json(self) -> dict[str, Any]:
        statuses: tuple[Status, ...] = ("passed", "skipped", "failed")
        lists = {str(status): list(map(asdict, self.having(status))) for status in statuses}
        return {"engine": self.engine, "ok": self.ok, **lists}


def case_names(only: Iterable[str] = ()) -> list[str]:
    """All cases, or those whose name starts with one of `only`."""
    names, prefixes = [*_LIFE_CYCLE, *problems()], (only,) if isinstance(only, str) else tuple(only)
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            groups = ", ".join(sorted({name.partition("/")[0] for name in names}))
            raise DnntoolError(f"no case starts with {prefix!r}; the groups are {groups}")
    return [name for name in names if name.startswith(prefixes or "")]


def run_case(engine: Engine, name: str) -> Outcome:
    try:
        if name in _LIFE_CYCLE:
            _LIFE_CYCLE[name](engine)
            return Outcome(name, "passed", "")
        return Outcome(name, "passed", ", ".join(check_problem(engine, problems()[name])))
    except Unimplemented as error:
        return Outcome(name, "skipped", refusal_reason(error))
    except Nonconforming as error:
        return Outcome(name, "failed", str(error))
    except Exception as error:  # an engine's bug ends this case, not the suite
        return Outcome(name, "failed", f"{type(error).__name__}: {error}")


def conformance(
    engine: str | Engine,
    only: Iterable[str] = (),
    progress: Callable[[int, int], object] | None = None,
) -> Conformance:
    """Every implementation that accepts a problem is tested, not only the first."""
    engine, names, outcomes = get_engine(engine), case_names(only), []
    for done, name in enumerate(names):
        if progress:
            progress(done, len(names))
        outcomes.append(run_case(engine, name))
    return Conformance(f"{engine.banner} on {engine.device}", tuple(outcomes))
