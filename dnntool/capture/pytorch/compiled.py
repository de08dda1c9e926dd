"""Lets an observer see the calls of functions that torch.compile has wrapped.

The wrapper runs a list of hooks while its compiler is off, before and after the function. One more
hook in that list adds no frame for the compiler to see. Every name used here is private to PyTorch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

from dnntool.capture.pytorch import calls, private

# Takes a module's name and what to do once it is imported. The result has a `cancel` method.
ImportHook = Callable[[str, Callable[[Any], object]], Any]

_HOOKS = "enter_exit_hooks"
_observers: list[calls.Observer] = []  # of nested recordings; the last one counts


@contextmanager
def observing(observer: calls.Observer, after_import: ImportHook) -> Iterator[None]:
    """Runs each compiled function inside the context that `observer` returns for its call."""
    with ExitStack() as undo:

        def install(eval_frame: Any) -> None:
            if observer in _observers and _HOOKS not in vars(eval_frame.OptimizeContext):
                setattr(eval_frame.OptimizeContext, _HOOKS, _Hooks())
                undo.callback(delattr, eval_frame.OptimizeContext, _HOOKS)

        _observers.append(observer)
        undo.callback(_observers.remove, observer)
        undo.callback(after_import("torch._dynamo.eval_frame", install).cancel)
        yield


class _Hooks:
    """Stands for the list of every wrapper, also of those made before the recording began."""

    def __get__(self, context: Any, owner: object = None) -> Any:
        if context is None:
            return self
        own, caller = context.__dict__[_HOOKS], sys._getframe(1)
        if caller.f_code.co_name != "compile_wrapper" or calls.this_thread.ignores_calls:
            return own
        return [*own, partial(_enter, caller)]

    def __set__(self, context: Any, hooks: list[Any]) -> None:
        context.__dict__[_HOOKS] = hooks


def _enter(wrapper: FrameType) -> Callable[[], None]:
    """Opens the observer's context, and returns the function that closes it."""
    with calls.harmless():
        given = wrapper.f_locals
        if given["prior"] is None and not private.is_building():  # not inside compiled code
            call = calls.Call(given["fn"], given["args"], given["kwargs"])
            context = _observers[-1](call)
            context.__enter__()
            return partial(_leave, call, context)
    return lambda: None


def _leave(call: calls.Call, context: Any) -> None:
    with calls.harmless():
        # The wrapper holds this function, so holding its frame would keep its tensors alive.
        state = sys._getframe(1).f_locals
        call.output, call.has_failed = state.get("result"), "result" not in state
        context.__exit__(None, None, None)
        call.args, call.kwargs, call.output = (), {}, None


private.never_compile(_Hooks.__get__)
private.never_compile(_Hooks.__set__)
