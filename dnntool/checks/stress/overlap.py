"""Calls one primitive from two threads at once, each with its own data and scratchpad."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import FrameType
from typing import Any

from dnntool.checks.findings import CheckFinding
from dnntool.checks.sanitizers.fills import FillProbe, Snapshot
from dnntool.checks.stress.rig import Rig
from dnntool.execute.blame import is_under_test
from dnntool.runtime import Call

_ROUNDS, _ROUNDS_FOR_USERS = 2, 4
_BURST_FOR_USERS = 8  # calls without a pause, so that short native kernels overlap too
_MOST_TURNS = 200
_PATIENCE_S = 0.02  # the other thread may be waiting for a lock that this one holds
_LOST_TURNS = 2


@cache
def _callers() -> ThreadPoolExecutor:
    """Return two threads that live on, so that OpenMP keeps a team for each."""
    return ThreadPoolExecutor(2)


class _Turns:
    """Makes two threads take turns at each line of a Python kernel, as they might by chance."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._turns, self._lost = 0, 0

    def run(self, work: Callable[[], None]) -> None:
        before = sys.gettrace()
        sys.settrace(self._trace)
        try:
            work()
        finally:
            sys.settrace(before)
            with self._changed:
                self._turns = _MOST_TURNS
                self._changed.notify()

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if not is_under_test(str(frame.f_globals.get("__name__"))):
            return None
        with self._changed:
            if self._turns >= _MOST_TURNS or self._lost >= _LOST_TURNS:
                return None
            self._turns += 1
            self._changed.notify()
            self._lost += not self._changed.wait(_PATIENCE_S)
        return self._trace


def interference(one: Rig, other: Rig) -> list[CheckFinding]:
    """Return a finding if either call gives another result than it does alone."""
    job, primitive, impl = one.job, one.primitive, one.primitive.impl
    is_users = job.is_users(impl)
    alone, start = (one.run(), other.run()), threading.Barrier(2)
    turns = _Turns()

    def keep_calling(rig: Rig, right: Snapshot) -> CheckFinding | None:
        def execute() -> None:
            start.wait()
            if is_users and not number:
                turns.run(call)
                return
            for _ in range(_BURST_FOR_USERS if is_users and probe.is_repeatable else 1):
                call()

        try:
            regions = impl.scratchpad.allocate(job.engine)
            call = Call(primitive, job.engine.stream(), rig.trial.memory, regions)
            rig.probe.restore()
            probe, found = FillProbe(call, execute), None
            for number in range(_ROUNDS_FOR_USERS if is_users else _ROUNDS):  # noqa: B007
                outputs = probe.run()
                found = found or probe.difference(right, outputs)
            return found
        except threading.BrokenBarrierError:  # the other thread has the error to report
            return None
        except BaseException:
            start.abort()
            raise

    job.begin("execute")
    futures = [
        _callers().submit(keep_calling, *each) for each in zip((one, other), alone, strict=True)
    ]
    return [found for found in [future.result() for future in futures] if found][:1]
