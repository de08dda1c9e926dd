"""Keeps oneDNN's lines from slowing the steps or filling the log: it then logs only in samples."""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

import torch

from dnntool.capture import own_lines, switches

# A ResNet logs 4 MB a second. A run that has passed both limits is thinned out in any case.
MAX_STEPS, MAX_SECONDS = 500, 30.0
LINE_SECONDS = 5e-6  # to format and write one line, at least
FREE_SECONDS = 0.04  # what the lines of one kind of step may cost before their share counts
_LEAST_STEPS = 12  # of a kind, that are logged at any cost
_WINDOW = 4  # steps of one kind, between readings of the cost
_TERMINAL_FACTOR = 3  # there, each line also wakes a kernel thread
_BEARABLE_SHARE = 0.01
_OTHER_WRITES = 3  # in each step: dnntool's own lines, and the program's progress report
_MAX_INPUTS = 1000

_is_thinned = False
_is_in_sample = False


class _Reading(NamedTuple):
    step: int
    cpu_seconds: float  # it leaves out pauses, as when a server waits for a request
    writes: int


class Cost:
    """Judges whether oneDNN's lines slow a loop that does the same in each step."""

    def __init__(self) -> None:
        self._inputs: Counter[Hashable] = Counter()
        self._first_readings: dict[Hashable, _Reading] = {}  # since the last new shapes

    def count_input(self, shapes: Hashable) -> int:
        """Returns how often a model has now been given these shapes."""
        if shapes not in self._inputs:
            self._first_readings.clear()  # a sample cannot stand for steps that differ
            if len(self._inputs) >= _MAX_INPUTS:
                return 1
        self._inputs[shapes] += 1
        return self._inputs[shapes]

    def is_high(self, kind: Hashable, number: int) -> bool:
        """Call this when step `number` of a kind begins."""
        if number % _WINDOW != 1 or number == 1 or _is_thinned:
            return False
        last = _Reading(number, time.thread_time(), _writes())
        first = self._first_readings.setdefault((kind, threading.get_ident()), last)
        steps = last.step - first.step
        if number <= _LEAST_STEPS or steps < number / 2:  # new shapes may still come
            return False
        lines = last.writes - first.writes - _OTHER_WRITES * steps
        seconds = lines * LINE_SECONDS * (_TERMINAL_FACTOR if os.isatty(1) else 1)
        is_bearable = seconds <= _BEARABLE_SHARE * (last.cpu_seconds - first.cpu_seconds)
        return not is_bearable and seconds * number / steps > FREE_SECONDS


def _writes() -> int:
    """Returns how often this thread has written, which oneDNN does for each line. Linux only."""
    with suppress(OSError), open("/proc/thread-self/io") as counters:
        return next((int(line.split()[1]) for line in counters if line.startswith("syscw")), 0)
    return 0


def is_thinned() -> bool:
    return _is_thinned


def thin_out() -> None:
    global _is_thinned
    if not _is_thinned and torch.backends.mkldnn.is_available():
        _is_thinned = True
        set_in_sample(False)
        own_lines.mark("thinned")


def set_in_sample(is_in_sample: bool) -> None:
    global _is_in_sample
    _is_in_sample = is_in_sample
    if _is_thinned:
        set_level()


def set_level() -> None:
    """Gives oneDNN the level that the recording needs now."""
    switches.set_torch_level(0 if _is_thinned and not _is_in_sample else 2)


def restore() -> None:
    """Makes oneDNN log everything again."""
    global _is_thinned
    set_in_sample(True)
    _is_thinned = False
