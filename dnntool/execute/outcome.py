"""How a job ended: passed, skipped or failed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from dnntool.errors import DnntoolError, NotationError
from dnntool.execute.blame import is_internal
from dnntool.execute.faults import Fault
from dnntool.execute.journal import Journal
from dnntool.runtime import Unimplemented
from dnntool.runtime.requests import refusal_reason

Work = Callable[[], Any]
Status = Literal["passed", "skipped", "failed"]

REFUSALS = (Unimplemented, NotationError, MemoryError)  # errors that mean "cannot run here"


class Cancelled(BaseException):
    """The caller set the `cancel` event. Like KeyboardInterrupt, it is no failure of a job."""


@dataclass(frozen=True)
class Death:
    """How the worker crashed or hung in a job."""

    cause: str  # such as "was killed by SIGABRT"
    frames: tuple[str, ...] = ()  # innermost first
    fault: Fault | None = None
    hung: bool = False


@dataclass(frozen=True)
class Outcome:
    """The result of one job."""

    status: Status
    value: Any = None  # what the job returned, if it passed
    reason: str = ""  # why it was skipped or failed
    death: Death | None = None
    journal: Journal = field(default_factory=Journal)
    output: str = ""  # the end of what the worker printed
    first_try: Outcome | None = None  # set if the job crashed and this is its second run

    @property
    def crashed(self) -> bool:
        return self.death is not None and not self.death.hung

    @property
    def explanation(self) -> str:
        """The reason, with what the user can do about a crash or a hang."""
        if self.crashed:
            return f"crashed: {self.reason}; `dnntool check` can tell why"
        return f"{self.reason}; --timeout allows more" if self.death else self.reason


def attempt(job: Work) -> Outcome:
    """Run a job in this process. A refusal skips it, and any other exception fails it.

    A bug in dnntool says nothing about the job, so that is raised.
    """
    try:
        return Outcome("passed", job())
    except REFUSALS as error:
        return Outcome("skipped", reason=refusal_reason(error))
    except DnntoolError as error:
        return Outcome("failed", reason=str(error))
    except Exception as error:
        if is_internal(error):
            raise
        return Outcome("failed", reason=f"{type(error).__name__}: {error}")
