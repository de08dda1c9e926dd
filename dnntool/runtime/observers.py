"""Hooks around dispatch, create and execute. They apply to every engine and thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from dnntool.model import Problem
    from dnntool.runtime.call import Call
    from dnntool.runtime.engine import Engine
    from dnntool.runtime.errors import Rejection
    from dnntool.runtime.implementation import Implementation
    from dnntool.runtime.memory import Allocation, Memory


class Observer:
    """Override the hooks you need; the others cost nothing. Active inside `with observer:`.

    Times are `time.perf_counter()` seconds. Of nested primitives, only `rejected` and
    `created` hear.
    """

    # A shortcut for `executed` that takes ("exec", call.signature, start, end).
    keep_execute: Callable[[Any], None] | None = None
    is_inherited = False  # the environment made it, so a child process has it too

    def rejected(self, engine: Engine, rejection: Rejection) -> None: ...

    def invalid(self, engine: Engine, problem: Problem, message: str, location: str) -> None:
        """The arguments of an execute were refused."""

    def before_create(self, engine: Engine, problem: Problem) -> None: ...

    def after_create(self, engine: Engine, problem: Problem, error: BaseException | None) -> None:
        """Follows every `before_create`."""

    def created(
        self, impl: Implementation, state: str, nested: bool, start: float, end: float
    ) -> None: ...

    def before_execute(self, call: Call) -> None: ...

    def after_execute(self, call: Call, error: BaseException | None) -> None:
        """Follows every `before_execute`."""

    def executed(self, call: Call, start: float, end: float) -> None:
        """Overriding this makes execute wait on the stream before and after."""

    def failed(self, call: Call, error: Exception) -> None:
        """The kernel raised."""

    def before_worker(self, call: Call) -> None:
        """On a thread of the stream's pool, before each item of `Call.parallel`."""

    def after_worker(self, call: Call) -> None: ...

    def allocated(self, memory: Memory, request: Allocation) -> None: ...

    def written(self, memory: Memory) -> None:
        """`Memory.write` filled it."""

    def wants(self, hook: str) -> bool:
        """Asked when the observer is added."""
        return getattr(type(self), hook) is not getattr(Observer, hook)

    def __enter__(self) -> Self:
        hooks.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        hooks.remove(self)


_Hooks = tuple[Callable[..., Any], ...]


class Hooks:
    """The bound methods of the active observers, so that execute tests one flag."""

    rejected: _Hooks
    invalid: _Hooks
    before_create: _Hooks
    after_create: _Hooks
    created: _Hooks
    before_execute: _Hooks
    after_execute: _Hooks
    executed: _Hooks
    failed: _Hooks
    before_worker: _Hooks
    after_worker: _Hooks
    allocated: _Hooks
    written: _Hooks

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._set([])

    def add(self, observer: Observer) -> None:
        with self._lock:
            self._set([*(o for o in self._observers if o is not observer), observer])

    def remove(self, observer: Observer) -> None:
        with self._lock:
            self._set([o for o in self._observers if o is not observer])

    def _set(self, observers: list[Observer]) -> None:
        self._observers = observers
        for hook in Hooks.__annotations__:
            ordered = reversed(observers) if hook.startswith("after") else observers
            setattr(self, hook, tuple(getattr(o, hook) for o in ordered if o.wants(hook)))
        self.around_execute = bool(self.before_execute or self.after_execute)
        self.are_local = not all(observer.is_inherited for observer in observers)
        # A lone recorder is fed directly, which halves what recording adds to a call.
        timers = [observer for observer in observers if observer.wants("executed")]
        self.only_recorder = timers[0].keep_execute if len(timers) == 1 else None


hooks = Hooks()
