"""The worker's side of a probe: which kernel a build of oneDNN chooses for a problem."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from dnntool.analysis.dispatch.fixes import Candidate
from dnntool.analysis.units import counted
from dnntool.errors import DnntoolError
from dnntool.model import Problem
from dnntool.runtime import Rejection, get_engine
from dnntool.runtime.requests import with_runtime_dims


@dataclass(frozen=True)
class Library:
    """A build with the ISA and threads to ask it with. It is loaded when it is first asked."""

    path: str
    name: str
    isa: str | None  # None: the best that it may use here
    threads: int | None

    def __str__(self) -> str:
        threads = f", {counted(self.threads, 'thread')}" if self.threads else ""
        return f"{self.name} ({self.effective_isa}{threads})"

    @property
    def effective_isa(self) -> str:
        return str(_engine(self).isa)

    def pick(self, problem: Problem) -> str | None:
        """Returns the first kernel that accepts. Raises DnntoolError if it cannot be asked."""
        name: str | None = _engine(self).first_choice(with_runtime_dims(problem))
        return name

    def rejections(self, problem: Problem) -> tuple[Candidate, ...]:
        """Returns the kernels that turn the problem down before one accepts it."""
        found = []
        with suppress(DnntoolError):
            for each in _engine(self).candidates(with_runtime_dims(problem), None):
                if not isinstance(each, Rejection):
                    break
                found.append(Candidate(each.impl, each.reason, each.location))
        return tuple(dict.fromkeys(found))


def _engine(library: Library) -> Any:
    engine = _engine_or_error(library)
    if isinstance(engine, str):
        raise DnntoolError(engine)
    return engine


@cache  # a failure too, since each try would use up a link namespace
def _engine_or_error(library: Library) -> Any:
    try:
        return get_engine("onednn", lib=library.path, isa=library.isa, threads=library.threads)
    except DnntoolError as error:
        return str(error)
