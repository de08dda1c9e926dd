"""Calls a kernel in the ways that oneDNN allows and that a simple test never tries."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from dnntool.checks.findings import CheckFinding, Mismatch
from dnntool.checks.job import CheckJob
from dnntool.checks.sanitizers.fills import Snapshot, same_bytes
from dnntool.checks.sanitizers.guard import GuardPages
from dnntool.checks.stress.judge import Judge, padding_faults
from dnntool.checks.stress.overlap import interference
from dnntool.checks.stress.rig import Rig, in_place_pair
from dnntool.execute.verify.compare import compare
from dnntool.execute.verify.tolerance import tolerance_for
from dnntool.runtime import Implementation, InvalidArguments, Unimplemented
from dnntool.runtime.arrays import Array

LEFT_OUT = "too large for unaligned, concurrent and repeated calls, and for other thread counts"
_MOVED, _UNALIGNED = "the same data at new addresses", "unaligned buffers"
_REPEATS, _REPEATS_FOR_USERS = 4, 32
_MOST_THREADS = 32


def counted_threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


@dataclass
class HarderCalls:
    """Each way must give the result that `rig` gave on the tame inputs, up to rounding."""

    job: CheckJob
    rig: Rig
    tame: Mapping[str, Array]
    right: Snapshot
    judge: Judge | None  # None if there is no reference
    create: Callable[[], Implementation]  # dispatches and builds the same kernel again

    def run(self, other: Mapping[str, Array], *, in_full: bool) -> None:
        """Try the ways. `other` is a second set of inputs. A fault is reported, and raised."""
        job, primitive = self.job, self.rig.primitive
        self.rig.load(other)  # for a kernel that still reads the old buffers
        may_misalign = in_full and job.engine.is_host
        # For a library's many problems, one run stands for two.
        if job.is_users(primitive.impl) or not may_misalign:
            with self._way(_MOVED):
                moved = self._verified(Rig(job, primitive, self.tame))
        if may_misalign:
            with job.trying(way=_UNALIGNED), GuardPages("unaligned"):
                moved = self._verified(Rig(job, primitive, self.tame))
            job.ways += [way for way in (_MOVED, _UNALIGNED) if way not in job.ways]
        if in_place_pair(self.rig.problem):
            with self._way("in place"):
                self._verified(Rig(job, primitive, self.tame, in_place=True))
        if may_misalign:
            with job.trying(way="concurrent calls"):
                job.fail(interference(self.rig, moved))
            job.ways.append("concurrent calls")
        if in_full or job.settings.repeat:
            self._repeat(self.rig.load(self.tame))
        if in_full:
            self._other_thread_counts()
        else:
            job.notes.append(LEFT_OUT)

    @contextmanager
    def _way(self, way: str) -> Iterator[None]:
        with self.job.trying(way=way), self.job.guard_pages("after"):
            yield
        self.job.ways.append(way)

    def _repeat(self, rig: Rig) -> None:
        is_cheap = self.job.is_small and self.job.is_users(rig.primitive.impl)
        count = self.job.settings.repeat or (_REPEATS_FOR_USERS if is_cheap else _REPEATS)
        with self.job.trying(way="repeated calls"):
            if race := rig.probe.variation(self.right, rig.run, count):
                self.job.fail([race])
        self.job.ways.append("repeated calls")

    def _other_thread_counts(self) -> None:
        job = self.job
        # The bundled numpy kernels leave threads to BLAS, which is not what is being checked.
        is_users = job.is_users(self.rig.primitive.impl)
        has_threads = is_users or "threads" in job.engine.option_names
        if job.threads or not (has_threads and job.engine.is_host):
            return
        # An odd count divides few sizes, and one above the cores makes threads wait for others.
        crowd = min(2 * len(os.sched_getaffinity(0)) + 3, _MOST_THREADS + 1)
        for count in sorted(({1, 3, crowd} if is_users else {crowd}) - {job.engine.threads}):
            with ExitStack() as stack:
                try:
                    stack.enter_context(job.engine.using_threads(count))
                except InvalidArguments:  # this build's count is fixed
                    return
                with self._way(counted_threads(count)):
                    self._on_threads(count)

    def _on_threads(self, count: int) -> None:
        try:
            impl = self.create()
        except Unimplemented:  # it does not take the problem with this many threads
            return
        with ThreadPoolExecutor(count) as pool:
            self._verified(Rig(self.job, impl, self.tame, pool=pool))

    def _verified(self, rig: Rig) -> Rig:
        outputs = rig.run()
        if rig.problem == self.rig.problem and same_bytes(outputs, self.right):
            return rig
        if found := self.judge.faults(rig, outputs) if self.judge else self._changes(rig, outputs):
            race = rig.probe.instability(outputs, rig.run)
            causes = rig.probe.examine().findings if self.job.wants("poison") and not race else []
            self.job.fail([race] if race else causes or found)
        return rig

    def _changes(self, rig: Rig, outputs: Snapshot) -> list[CheckFinding]:
        found, right = padding_faults(rig, outputs), self.rig.values(self.right)
        for name, got in rig.values(outputs).items():
            if not (comparison := compare(got, right[name], tolerance_for(rig.problem, name))):
                found.append(Mismatch(name, comparison))
        return found
