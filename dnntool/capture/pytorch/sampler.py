"""Starts and ends samples as steps begin and end. One sample at most is open at a time."""

from __future__ import annotations

import _thread
import ctypes
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch

from dnntool.capture.clock import now
from dnntool.capture.pytorch import onednn_lines, private
from dnntool.capture.pytorch.sample import Sample
from dnntool.capture.pytorch.schedule import Schedule
from dnntool.capture.scopes import ScopeKind

_MAX_CALLS = 5000  # of modules in one sample
_IDLE_SECONDS = 5.0
_RECORDING_COST = 1.5  # what a sample costs in all, as a multiple of the time to write it out
_PendingCall = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)

_samplers: weakref.WeakSet[Sampler] = weakref.WeakSet()


class Sampler:
    def __init__(self, *, may_thin_out: bool) -> None:
        self._may_thin_out = may_thin_out
        self._schedule = Schedule()
        self._sample: Sample | None = None
        self._lock = threading.Lock()
        self._program_profiles = False
        _samplers.add(self)

    @property
    def current(self) -> Sample | None:
        """The sample that is open on this thread."""
        sample = self._sample
        return sample if sample and sample.thread == threading.get_ident() else None

    def begin(self, kind: Hashable) -> None:
        """Notes that a step begins, and starts a sample if one is due."""
        with self._lock:
            number = self._schedule.count(kind)
            if (sample := self.current) and sample.owner is None:
                self.finish(is_kept=False)
            if self._sample:
                return
            is_long = self._schedule.steps > onednn_lines.MAX_STEPS
            if is_long and self._may_thin_out and self._schedule.seconds > onednn_lines.MAX_SECONDS:
                onednn_lines.thin_out()
            if not self._schedule.take(kind):
                if self._schedule.wants_layers(number):
                    self._sample = Sample(kind, _MAX_CALLS, has_operators=False)
                return
            # A scope that is entered once may hold the whole run, which is too much to sample.
            may_be_long = number == 1 and isinstance(kind, ScopeKind)
            self._start(kind, 0 if may_be_long else _MAX_CALLS)

    def count(self, kind: Hashable) -> None:
        """Notes a step that has passed without `begin`."""
        self._schedule.count(kind)
        self._schedule.take(kind)

    def begin_without_step(self) -> None:
        """Samples code that may turn out to have no step. The first step discards this sample."""
        self._start(None, _MAX_CALLS)

    def end(self, kind: Hashable) -> None:
        """Notes that a step has ended, which ends the sample that it started."""
        if (sample := self.current) and sample.owner == kind:
            self.finish()

    def finish(self, is_kept: bool = True) -> None:
        """Ends this thread's sample. The profiler cannot be stopped inside a backward pass."""
        if (sample := self.current) and not private.is_in_backward():
            start = now()
            try:
                sample.finish(is_kept)
            finally:
                self._sample = None
            self._schedule.charge(
                sample.owner, start - sample.start, (now() - start) * _RECORDING_COST
            )

    def _start(self, owner: Hashable, max_calls: int) -> None:
        is_free = not (self._program_profiles or private.is_profiling() or private.is_in_backward())
        self._sample = Sample(owner, max_calls, has_operators=is_free)
        if is_free and threading.current_thread() is threading.main_thread():
            _thread.start_new_thread(_end_when_idle, (weakref.ref(self._sample),))

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """Ends the sample when the program starts a profiler, since PyTorch allows only one."""

        def before_start() -> None:
            self._program_profiles = True
            self.finish()
            deadline = now() + _IDLE_SECONDS
            while self._sample and not self.current and now() < deadline:  # another thread's
                time.sleep(0.001)

        def before_stop() -> None:
            self._program_profiles = False

        actions = ((private.PROFILER_STARTS, before_start), (private.PROFILER_STOPS, before_stop))
        with ExitStack() as undo:
            for functions, action in actions:
                for module in (torch.autograd.profiler, torch.autograd.profiler_legacy):
                    for name in functions[module.__name__.rpartition(".")[2]]:
                        undo.callback(setattr, module, name, getattr(module, name))
                        setattr(module, name, _preceded(getattr(module, name), action))
            yield


def _preceded(function: Callable[..., Any], action: Callable[[], None]) -> Callable[..., Any]:
    @wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        action()
        return function(*args, **kwargs)

    return both


def finish_samples() -> None:
    for sampler in list(_samplers):
        sampler.finish()


def _finish_if_idle(_: object) -> int:
    for sampler in list(_samplers):
        if (sample := sampler.current) and sample.is_idle and not private.is_building():
            sampler.finish()
    return 0


def _end_when_idle(reference: weakref.ref[Sample]) -> None:
    """Bounds the profiler's memory when a program goes on for long without calling a module.

    Only the main thread can stop its profiler, so it is asked to, as if by a signal.
    """
    calls_left = None
    while sample := reference():
        sample.is_idle, calls_left = sample.calls_left == calls_left, sample.calls_left
        if sample.is_idle:
            ctypes.pythonapi.Py_AddPendingCall(_pending_finish, None)
        del sample
        time.sleep(_IDLE_SECONDS)


_pending_finish = _PendingCall(_finish_if_idle)
private.never_compile(_finish_if_idle)
private.never_compile(finish_samples)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=finish_samples)  # a child would profile for ever
