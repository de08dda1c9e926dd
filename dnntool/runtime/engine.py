"""A device with its implementations. Plugins derive from Engine."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dnntool.model import Problem
from dnntool.runtime import dispatch
from dnntool.runtime.dispatch import Candidate
from dnntool.runtime.errors import InvalidArguments
from dnntool.runtime.instrument import itt, verbosity
from dnntool.runtime.observers import hooks
from dnntool.runtime.primitive import BaseEngine, Implementation, Primitive, Skip
from dnntool.runtime.primitive.descriptor import check_class

Class = TypeVar("Class", bound=type[Implementation])
Hint = Implementation | Primitive | None


@dataclass(frozen=True)
class EngineSpec:
    """A recipe for an equal engine in another process. It pickles if the registered classes do."""

    factory: type[Engine]
    index: int
    options: tuple[tuple[str, Any], ...]
    isa: str
    registered: tuple[type[Implementation], ...]

    def create(self) -> Engine:
        engine = self.factory(self.index, **dict(self.options))
        engine.isa, engine.registered = self.isa, self.registered
        return engine


class Engine(BaseEngine):
    """One device and its implementations. Calling the class makes one of `count()` engines."""

    option_names: tuple[str, ...] = ()  # besides `isa`
    implementations: Sequence[type[Implementation]] = ()  # of all kinds, best first

    def __init__(self, index: int = 0, *, isa: str | None = None, **options: object) -> None:
        itt.start()
        verbosity.start()
        super().__init__(index, isa)
        self.options: dict[str, Any] = options
        self.registered: tuple[type[Implementation], ...] = ()

    @classmethod
    def count(cls, **options: object) -> int:
        """Returns the number of devices, or raises EngineUnavailable if a library is missing."""
        return 1

    @property
    def spec(self) -> EngineSpec:
        options = tuple(sorted(self.options.items()))
        return EngineSpec(type(self), self.index, options, self.isa, self.registered)

    @property
    def identity(self) -> Hashable:
        """Engines with equal identities share cached primitives."""
        return self.spec, self.device_id

    def register(self, cls: Class) -> Class:
        """Puts a class at the head of this engine's list. It also works as a decorator."""
        if not (isinstance(cls, type) and issubclass(cls, Implementation) and cls.kind):
            raise InvalidArguments(f"{cls!r} must derive from Implementation and set `kind`")
        check_class(cls)
        self.registered = (cls, *(other for other in self.registered if other is not cls))
        return cls

    def implementation_list(self, problem: Problem) -> list[type[Implementation]]:
        """Returns the classes that are tried for a problem, in order."""
        return [c for c in (*self.registered, *self.implementations) if c.handles(problem.kind)]

    def candidates(self, problem: Problem, hint: Implementation | None) -> Iterator[Candidate]:
        """Yields the candidates for `walk`. Override this if a library makes the list."""
        return dispatch.try_each(self, self.implementation_list(problem), problem, hint)

    def walk(self, problem: Problem, *, hint: Hint = None) -> Iterator[Candidate]:
        """Yields every candidate in order, as an Implementation that accepts or as a Rejection."""
        return dispatch.walk(self, problem, _descriptor(hint))

    def offers(self, problem: Problem, *, hint: Hint = None) -> Iterator[Implementation]:
        return (o for o in self.walk(problem, hint=hint) if isinstance(o, Implementation))

    def dispatch(
        self,
        problem: Problem,
        *,
        hint: Hint = None,
        impl: str | type[Implementation] | None = None,
        skip: Skip | None = None,
    ) -> Implementation:
        """Returns the first candidate that accepts, is `impl`, and gets no reason from `skip`."""
        return dispatch.search(self, problem, _descriptor(hint), impl, skip)

    def create(
        self,
        problem: Problem | Implementation,
        *,
        hint: Hint = None,
        impl: str | type[Implementation] | None = None,
        blob: bytes | None = None,
    ) -> Primitive:
        """Returns a primitive, built through the cache. A Problem is dispatched first."""
        request = problem.request if isinstance(problem, Implementation) else problem
        before, after, error = hooks.before_create, hooks.after_create, None
        try:
            for hook in before:
                hook(self, request)
            return Primitive(self, *dispatch.create(self, problem, _descriptor(hint), impl, blob))
        except BaseException as raised:
            error = raised
            raise
        finally:
            for hook in after:
                hook(self, request, error)
            del error  # it would keep this frame alive


def _descriptor(hint: Hint) -> Implementation | None:
    return hint.impl if isinstance(hint, Primitive) else hint
