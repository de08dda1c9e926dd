"""The hooks of the active observers. They apply to every engine and thread."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

_Hooks = tuple[Callable[..., Any], ...]


class _Observer(Protocol):
    keep_execute: Callable[[Any], None] | None
    is_inherited: bool

    def wants(self, hook: str) -> bool: ...


class Hooks:
    """Holds the bound methods of the active observers, so that an unused hook costs one test."""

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

    def add(self, observer: _Observer) -> None:
        with self._lock:
            self._set([*(o for o in self._observers if o is not observer), observer])

    def remove(self, observer: _Observer) -> None:
        with self._lock:
            self._set([o for o in self._observers if o is not observer])

    def _set(self, observers: list[_Observer]) -> None:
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
