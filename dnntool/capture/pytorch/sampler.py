"""Starts and ends samples as steps begin and end. One sample at most is open at a time."""

from __future__ import annotations

import _thread
import ctypes
import os
import threading
import time
import weakref
from collections.abc import Hashable

from dnntool.capture import own_lines
from dnntool.capture.clock import now
from dnntool.capture.pytorch import calls, onednn_lines, private
from dnntool.capture.pytorch.sample import Sample
from dnntool.capture.pytorch.schedule import Schedule
from dnntool.capture.scopes import ScopeKind

_MAX_CALLS = 5000  # of modules in one sample
_IDLE_SECONDS = 5.0
_RECORDING_COST = 1.5  # what a sample costs in all, as a multiple of the time to write it out
_PendingCall = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)

_samplers: weakref.WeakSet[Sampler] = weakref.WeakSet()
_this_thread = threading.local()


class Sampler:
    def __init__(self, *, may_thin_out: bool) -> None:
        self._may_thin_out = may_thin_out
        self._schedule = Schedule()
        self._sample: Sample | None = None
        self._lock = threading.Lock()
        self._program_profiles = False
        self._line_cost = onednn_lines.Cost()
        self._needs_sample = False  # of the next step, whose input has new shapes
        self._is_watched = False
        _samplers.add(self)

    @property
    def current(self) -> Sample | None:
        """The sample that is open on this thread."""
        sample = self._sample
        return sample if sample and sample.thread == threading.get_ident() else None

    @property
    def has_steps(self) -> bool:
        return self._schedule.steps > 0

    def begin(self, kind: Hashable) -> None:
        """Notes that a step begins, and starts a sample if one is due."""
        with self._lock:
            number = self._schedule.count(kind)
            if (sample := self.current) and sample.owner is None:
                self.finish(is_kept=False)
            if sample := self._sample:
                if sample.owner is None and not sample.is_idle:  # the steps are on this thread
                    _ask_to_finish(sample)
                return
            if self._may_thin_out and (self._is_long or self._line_cost.is_high(kind, number)):
                onednn_lines.thin_out()
            is_needed, self._needs_sample = self._needs_sample, False
            if is_needed:
                onednn_lines.set_in_sample(False)  # in case no sample is left
            if not self._schedule.take(kind, is_needed=is_needed):
                if self._schedule.wants_layers(number):
                    self._open(kind, _MAX_CALLS, has_operators=False)
                return
            # A scope that is entered once may hold the whole run, which is too much to sample.
            may_be_long = number == 1 and isinstance(kind, ScopeKind)
            self._start(kind, 0 if may_be_long else _MAX_CALLS)

    @property
    def _is_long(self) -> bool:
        has_many_steps = self._schedule.steps > onednn_lines.MAX_STEPS
        return has_many_steps and self._schedule.seconds > onednn_lines.MAX_SECONDS

    def note_input(self, shapes: Hashable) -> None:
        """Keeps oneDNN's lines for an input with new shapes, until it is warm and sampled."""
        count = self._line_cost.count_input(shapes)
        if count <= 2 and onednn_lines.is_thinned() and not self._is_long:
            onednn_lines.set_in_sample(True)
            self._needs_sample = count == 2

    def count(self, kind: Hashable) -> None:
        """Notes a step that has passed without `begin`."""
        self._schedule.count(kind)
        self._schedule.take(kind)

    def begin_without_step(self) -> None:
        """Samples code that may turn out to have no step. The first step discards this sample."""
        self._start(None, _MAX_CALLS)

    def end(self, kind: Hashable) -> None:
        """Notes that a step has ended, which ends the sample that it started."""
        self._schedule.note_end(kind)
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
        if own_lines.is_redirected():  # MKL's lines would land in the program's file
            return
        is_taken = self._program_profiles or private.is_any_thread_profiling()
        if is_main_thread() and not self._is_watched:
            self._is_watched = True
            _thread.start_new_thread(_end_when_idle, (weakref.ref(self),))
            time.sleep(0.001)  # so that it does not take the GIL in the middle of the sample
        # The operator that is running may have begun in the last sample: see `start_profiler`.
        is_in_operator = private.is_in_backward() or private.is_in_custom_function()
        self._open(owner, max_calls, has_operators=not (is_taken or is_in_operator))

    def _open(self, owner: Hashable, max_calls: int, *, has_operators: bool) -> None:
        if not (is_main_thread() or hasattr(_this_thread, "at_end")):
            _this_thread.at_end = _AtThreadEnd()
        self._sample = Sample(owner, max_calls, has_operators)

    def before_profiler(self) -> None:
        """Ends the sample when the program starts a profiler, since PyTorch allows only one."""
        self._program_profiles = True
        self.finish()
        deadline = now() + _IDLE_SECONDS
        while self._sample and not self.current and now() < deadline:  # another thread's
            time.sleep(0.001)

    def after_profiler(self) -> None:
        self._program_profiles = False

    def before_join(self) -> None:
        """Lets the thread that the program waits for take samples, if this one has had no step."""
        if (sample := self.current) and sample.owner is None:
            self.finish()


class _AtThreadEnd:
    """Ends the sample of a thread that ends, which no other thread could do."""

    def __del__(self) -> None:
        with calls.harmless():
            finish_samples()


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def finish_samples() -> None:
    for sampler in list(_samplers):
        sampler.finish()


def _finish_if_idle(_: object) -> int:
    for sampler in list(_samplers):
        if (sample := sampler.current) and sample.is_idle and not private.is_building():
            sampler.finish()
    return 0


def _ask_to_finish(sample: Sample) -> None:
    """Only the main thread can stop its profiler, so it is asked to, as if by a signal."""
    sample.is_idle = True
    ctypes.pythonapi.Py_AddPendingCall(_pending_finish, None)


def _end_when_idle(reference: weakref.ref[Sampler]) -> None:
    """Bounds the profiler's memory when a program goes on for long without calling a module."""
    progress = None
    while sampler := reference():
        sample, earlier = sampler._sample, progress
        progress = sample and (sample.start, sample.calls_left)
        if sample and progress == earlier:
            _ask_to_finish(sample)
        del sampler, sample
        time.sleep(_IDLE_SECONDS)


_pending_finish = _PendingCall(_finish_if_idle)
private.never_compile(_finish_if_idle)
private.never_compile(finish_samples)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=finish_samples)  # a child would profile for ever
