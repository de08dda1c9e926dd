"""One stretch of a thread in which layers, operators and MKL's calls are recorded."""

from __future__ import annotations

import os
import platform
import sys
import threading
import time
from bisect import bisect
from collections.abc import Hashable
from contextlib import suppress
from functools import cache

import torch

from dnntool.capture import own_lines
from dnntool.capture.clock import now
from dnntool.capture.pytorch import calls, mkl, onednn_lines, private
from dnntool.capture.pytorch.operators import operator_lines
from dnntool.trace.formats.own_writer import info_line, span_line

_MAX_EVENTS = 300_000  # more come only from a compiler at work, and take seconds to read
_MAX_PASSES = 4
_MAX_NODES = 1_000_000


class Sample:
    """Starts when it is made. Only the thread that made it may call `finish`."""

    def __init__(self, owner: Hashable, max_calls: int, has_operators: bool) -> None:
        self.owner, self.calls_left = owner, max_calls
        self.thread = threading.get_ident()
        self.passes_left = _MAX_PASSES  # of a model that waits for its backward pass
        self.is_idle = False  # no module has been called for a while
        self._has_operators = has_operators
        self._makers: dict[int, tuple[str, bool]] = {}  # by node: its module, and if that is a leaf
        self._backward_starts, self._backward_prefixes = [0.0], [""]
        self._updates: list[float] = []  # the starts and ends of optimizer steps
        self._settings = _settings()
        onednn_lines.set_in_sample(True)
        if has_operators:
            mkl.set_verbose(True)
            # On one thread, strides decide where PyTorch sends a convolution.
            private.start_profiler(with_lists=torch.get_num_threads() == 1)
        self.start, self._own_seconds = now(), 0.0
        # MKL's lines have no timestamp, so this line and the one at the end enclose them.
        own_lines.add(span_line("sampling", own_lines.this_thread(), "", self.start, self.start))
        own_lines.flush()

    def note_own_time(self, since: float) -> None:
        """Notes the time spent observing layers, since `calls.this_thread.own_seconds` was this."""
        self._own_seconds += calls.this_thread.own_seconds - since

    def note_nodes(self, numbers: range, module: str, is_leaf: bool) -> None:
        """Notes the autograd nodes that a module made. Its children have noted theirs already."""
        for number in numbers[:_MAX_NODES]:
            self._makers.setdefault(number, (module, is_leaf))

    def note_backward(self, prefix: str) -> None:
        """Notes that a backward pass starts inside named scopes with this prefix."""
        self.passes_left = 0
        self._backward_starts.append(now())
        self._backward_prefixes.append(prefix)

    def note_update(self, *, begins: bool) -> None:
        """Notes that an optimizer's step begins or ends."""
        if begins == (len(self._updates) % 2 == 0):  # one step may call another
            self._updates.append(now())

    def finish(self, is_kept: bool = True) -> None:
        end, events = now(), []
        onednn_lines.set_in_sample(False)
        if self._has_operators:
            mkl.set_verbose(False)
            events = private.stop_profiler()
        if not is_kept:
            return
        has_operators = 0 < len(events) <= _MAX_EVENTS
        settings = (
            f"operators:{has_operators:d} {self._settings} own_ms:{self._own_seconds * 1e3:.3f}"
        )
        own_lines.add(span_line("sample", own_lines.this_thread(), settings, self.start, end))
        if events or self.owner:
            own_lines.add(_description())
        if has_operators:
            offset = _clock_offset()
            for line in operator_lines(events, os.getpid(), offset, self._name_node, self._updates):
                own_lines.add(line)
        own_lines.flush()

    def _name_node(self, number: int, node: str, start: float) -> str:
        """Names a node of the backward pass after its module. A parent's are told apart by name."""
        if number not in self._makers:
            return ""
        module, is_leaf = self._makers[number]
        prefix = self._backward_prefixes[bisect(self._backward_starts, start) - 1]
        if not f".{prefix}".endswith(".backward."):  # unless the user's scope says so already
            prefix += "backward."
        return prefix + (module if is_leaf else f"{module}.{node}")


def _clock_offset() -> float:
    """The profiler counts from the epoch, which oneDNN's clock does not do everywhere."""
    return 0.0 if now is time.time else now() - time.time()


def _description() -> str:
    """Returns the line that names the framework and the CPU's vendor."""
    framework = f"PyTorch {torch.__version__}"
    facts = {"framework": framework, "vendor": _vendor(), "threads": torch.get_num_threads()}
    return info_line(facts | {"prefix": sys.prefix})


@cache
def _vendor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as cpuinfo:
        return next((line.split()[-1] for line in cpuinfo if line.startswith("vendor_id")), "")
    return platform.processor().rpartition(" ")[2] if sys.platform == "win32" else ""


def _settings() -> str:
    """Returns the settings that decide where PyTorch sends an operator."""
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return (
        f"threads:{torch.get_num_threads()} onednn:{has_onednn:d} "
        f"matmul:{private.matmul_precision()}"
    )
