"""Lets an observer see the calls of PyTorch's modules, at almost no cost for those it ignores.

Hooks would cost a model 1.4% even if empty, turn off the fast path of transformer layers, and be
traced by torch.compile. PyTorch asks each module for an override before it calls it, and
torch.compile never asks, so the observer answers that question instead.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from time import perf_counter
from typing import Any

import torch

from dnntool.capture.pytorch.private import (
    CALL_OVERRIDE,
    compiler_callback,
    is_building,
    never_compile,
    plain_call,
)


class Call:
    """One call of a module. `output` is set when it has returned."""

    __slots__ = ("args", "has_failed", "kwargs", "module", "output")

    def __init__(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module, self.args, self.kwargs = module, args, kwargs
        self.output: Any = None
        self.has_failed = False


Observer = Callable[[Call], AbstractContextManager[object]]


class _Thread(threading.local):
    ignores_calls = False  # an observer sets this to skip the layers of the call that it is in
    own_seconds = 0.0  # spent observing calls; it grows when a call returns


this_thread = _Thread()
_observers: list[Observer] = []  # of nested recordings; the last one counts


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Runs each call of a module inside the context that `observer` returns for it."""
    never_compile(_Override.__get__, nor_callees=False)
    _observers.append(observer)
    setattr(torch.nn.Module, CALL_OVERRIDE, _Override())
    try:
        yield
    finally:
        _observers.remove(observer)
        if not _observers:
            setattr(torch.nn.Module, CALL_OVERRIDE, None)


def current_observer() -> Observer | None:
    return _observers[-1] if _observers else None


class _Override:
    """Stands for the attribute in every module. TorchScript would try to compile a `property`."""

    def __get__(self, module: Any, owner: object = None) -> Callable[..., Any] | None:
        if module is None:
            return None
        own = module.__dict__.get(CALL_OVERRIDE)  # set by Module.compile()
        if this_thread.ignores_calls or compiler_callback() is not None or is_building():
            return own
        return partial(_observed, module, own or plain_call(module))

    def __set__(self, module: Any, value: Callable[..., Any] | None) -> None:
        module.__dict__[CALL_OVERRIDE] = value


def _observed(module: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    entered = perf_counter()
    call, context = Call(module, args, kwargs), None
    try:  # as `harmless` does, but cheaply enough for every layer of a sampled step
        opening = _observers[-1](call)
        opening.__enter__()
        context = opening
    except Exception as error:
        _report_once(repr(error))
    before = perf_counter() - entered
    try:
        call.output = run(*args, **kwargs)
    except BaseException as error:
        call.has_failed = True
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # not our frame
        raise
    finally:
        returned = perf_counter()
        try:
            if context:
                context.__exit__(None, None, None)
        except Exception as error:
            _report_once(repr(error))
        this_thread.own_seconds += before + perf_counter() - returned
    return call.output


@contextmanager
def harmless() -> Iterator[None]:
    """Reports a failure of the recording, which must not become one of the program."""
    try:
        yield
    except Exception as error:
        _report_once(repr(error))


@cache
def _report_once(failure: str) -> None:
    print(f"dnntool: recording a step failed, and the program goes on: {failure}", file=sys.stderr)
