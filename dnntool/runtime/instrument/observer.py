"""The base class for hooks around dispatch, create and execute."""

from collections.abc import Callable
from typing import Any, Self

from dnntool.model import Problem
from dnntool.runtime.errors import Rejection
from dnntool.runtime.memory import Allocation, Memory
from dnntool.runtime.observers import hooks
from dnntool.runtime.primitive import BaseEngine, Call, Implementation


class Observer:
    """Override the hooks you need; the others cost nothing. Active inside `with observer:`.

    Times are `time.perf_counter()` seconds. For a nested primitive, only the `rejected` and
    `created` hooks are called.
    """

    # A shortcut for `executed` that takes ("exec", call.signature, start, end).
    keep_execute: Callable[[Any], None] | None = None
    is_inherited = False  # true if set by an environment variable, which child processes see too

    def rejected(self, engine: BaseEngine, rejection: Rejection) -> None: ...

    def invalid(self, engine: BaseEngine, problem: Problem, message: str, location: str) -> None:
        """Called when the arguments of an execute are refused."""

    def before_create(self, engine: BaseEngine, problem: Problem) -> None: ...

    def after_create(
        self, engine: BaseEngine, problem: Problem, error: BaseException | None
    ) -> None:
        """Called after every `before_create`, even if the create failed."""

    def created(
        self, impl: Implementation, state: str, nested: bool, start: float, end: float
    ) -> None: ...

    def before_execute(self, call: Call) -> None: ...

    def after_execute(self, call: Call, error: BaseException | None) -> None:
        """Called after every `before_execute`, even if the kernel raised."""

    def executed(self, call: Call, start: float, end: float) -> None:
        """Called with each call's times. Execute then waits on the stream before and after."""

    def failed(self, call: Call, error: Exception) -> None:
        """Called when a kernel raises."""

    def before_worker(self, call: Call) -> None:
        """Called on a thread of the stream's pool, before each item of `Call.parallel`."""

    def after_worker(self, call: Call) -> None: ...

    def allocated(self, memory: Memory, request: Allocation) -> None: ...

    def written(self, memory: Memory) -> None:
        """Called after `Memory.write` has filled a buffer."""

    def wants(self, hook: str) -> bool:
        """Returns whether to call this hook. It is asked when an observer is added or removed."""
        return getattr(type(self), hook) is not getattr(Observer, hook)

    def __enter__(self) -> Self:
        hooks.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        hooks.remove(self)
