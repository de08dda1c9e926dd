"""What all jobs of `check` share: phases, the painted stack, and turning errors into findings."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from time import monotonic
from typing import TypeVar

from dnntool.checks.findings import FloatStateChanged, StackOverLimit, Stopped
from dnntool.checks.results import Checked, CheckFailed
from dnntool.checks.sanitizers import float_state
from dnntool.checks.sanitizers.guard import GuardPages
from dnntool.checks.sanitizers.stack import DEFAULT_SIZE, PaintedStack
from dnntool.checks.settings import Settings
from dnntool.errors import DnntoolError, InternalError
from dnntool.execute import journal
from dnntool.execute.blame import is_internal
from dnntool.execute.faults import users_frames
from dnntool.execute.kernels import class_settings
from dnntool.execute.outcome import REFUSALS
from dnntool.execute.pages import Side
from dnntool.execute.verify.tolerance import is_winograd
from dnntool.model import Finding
from dnntool.runtime import Implementation, primitive_cache

T = TypeVar("T")

ON_DEVICE = "device memory cannot be protected; only changes to the inputs were looked for"

_SAME_PHASE_S = 0.01

_painted_stack = lru_cache(maxsize=None)(PaintedStack)


class CheckJob:
    """Checks one target when called. Findings go through the journal, to survive a crash."""

    def __init__(self, settings: Settings, title: str, threads: int | None = None) -> None:
        self.settings, self.title, self.threads = settings, title, threads
        self.family = self.way = ""  # what is being tried
        self.families: list[str] = []  # those that passed
        self.ways: list[str] = []
        self.impl = ""
        self.phase = ""
        self.is_testing = True  # false while references and inputs are computed
        self.is_small = False  # those take no time, so the parent need not hear of them
        self._told = journal.STARTING, 0.0
        self.reason = ""  # why nothing could be checked
        self.misaligned = False
        self.ran: list[str] = []
        self.not_run: dict[str, str] = {}
        self.notes: list[str] = []
        self.stack: dict[str, int] = {}

    def examine(self) -> None:
        raise NotImplementedError

    def __call__(self, may_misalign: bool = True) -> Checked:
        self.may_misalign = may_misalign
        self.engine, self.forced = self.settings.kernels
        if any(map(class_settings.is_altered, [self.forced, *self.engine.registered])):
            journal.tell(journal.Altered())
        primitive_cache.clear()  # so that create does its work under the checks
        if not float_state.IS_KNOWN and "state" in self.settings.checks:
            self.notes.append("the floating-point state is not checked on this processor")
        try:
            with self.engine.using_threads(self.threads) if self.threads else nullcontext():
                self.examine()
        except CheckFailed:
            pass
        except REFUSALS as error:
            self.reason = str(error) or "out of memory"
            self.ran.clear()
        except (Exception, SystemExit) as error:
            self.report_exception(error)
        notes = tuple(dict.fromkeys(self.notes))
        case = Checked(self.title, self.impl, ran=tuple(self.ran), not_run=self.not_run)
        case = replace(case, families=tuple(self.families), ways=tuple(self.ways))
        return replace(case, reason=self.reason, notes=notes, stack=self.stack)

    @contextmanager
    def trying(self, *, family: str = "", way: str = "") -> Iterator[None]:
        """Label the findings inside with a family of inputs or a way of calling."""
        before = self.family, self.way
        self.family, self.way = family or self.family, way or self.way
        yield  # after an exception the labels stay, for its report
        self.family, self.way = before

    def fail(self, findings: Sequence[Finding]) -> None:
        """Report the findings and end the job, if there are any."""
        if findings:
            self._announce()
            for finding in findings:
                journal.tell(finding)
            raise CheckFailed(findings)

    def is_users(self, impl: Implementation) -> bool:
        return type(impl) in (self.forced, *self.engine.registered)

    def report_exception(self, error: BaseException) -> None:
        is_unexpected = not isinstance(error, DnntoolError)
        if is_internal(error) or (is_unexpected and not self.is_testing):
            raise InternalError.of(error)
        stack = reversed(traceback.extract_tb(error.__traceback__))
        frames = users_frames((frame.filename, frame.lineno, frame.name) for frame in stack)
        message = f"{self.phase} raised {type(error).__name__}: {str(error)[:500]}"
        self._announce()
        journal.tell(Stopped(self.phase, rule="exception", message=message, frames=frames))

    def wants(self, check: str) -> bool:
        return check in self.settings.checks and check not in self.not_run

    def guard_pages(self, side: Side) -> AbstractContextManager[GuardPages | None]:
        return GuardPages(side) if self.wants("guard") else nullcontext()

    def run_flush(self, run: Callable[[Side], T]) -> T | None:
        """Run with unaligned buffers that touch the guard, to catch reads just past their end.

        A kernel may rely on alignment, so any other failure in this run is ignored.
        """
        self.misaligned = True
        try:
            return run("flush") if self.may_misalign else None
        except CheckFailed:
            raise
        except Exception:
            return None
        finally:
            self.misaligned = False

    def begin(self, phase: str, *, tested: bool = True, stack_guard: range = range(0)) -> None:
        self.phase, self.is_testing = phase, tested
        if tested or not self.is_small:
            self._announce(stack_guard)

    def _announce(self, stack_guard: range = range(0)) -> None:
        """Tell the parent the phase, unless it has just heard the same. Messages are not cheap."""
        labels, now = (self.family, self.way), monotonic()
        phase = journal.Phase(self.phase, self.is_testing, self.misaligned, stack_guard, *labels)
        if phase != self._told[0] or now > self._told[1] + _SAME_PHASE_S:
            self._told = phase, now
            journal.tell(phase)

    def measured(self, phase: str, work: Callable[[], T], *, on_stack: bool = True) -> T:
        """Run a phase of the kernel, and watch its stack and its floating-point state."""
        changed: list[str] = []
        if self.wants("state") and float_state.IS_KNOWN:
            work = partial(float_state.watched, work, changed)
        result = self._on_painted_stack(phase, work, on_stack and self.wants("stack"))
        self.fail([FloatStateChanged(phase, tuple(changed))] if changed else [])
        return result

    def _on_painted_stack(self, phase: str, work: Callable[[], T], is_wanted: bool) -> T:
        painted = None
        try:
            if is_wanted:
                # Never less than usual: a kernel over its limit finishes, and shows by how much.
                painted = _painted_stack(max(self.settings.limits.hard, DEFAULT_SIZE))
        except OSError as error:
            self.not_run["stack"] = f"no painted stack can be had ({error.strerror})"
        if painted is None:
            self.begin(phase)
            return work()
        self.begin(phase, stack_guard=painted.guard)
        result, used = painted.run(work)
        self.stack[phase] = max(self.stack.get(phase, 0), used)
        return result

    def judge_stack(self) -> None:
        if not self.wants("stack"):
            return
        limits = self.settings.limits
        over = {phase: used for phase, used in self.stack.items() if used > limits.soft}
        if not is_winograd(self.impl):
            for phase, used in over.items():
                limit = "hard" if used > limits.hard else "soft"
                journal.tell(StackOverLimit(phase, used, limit, limits.soft, limits.hard))
        elif over:
            self.notes.append(
                f"Winograd may pass the stack limit; used {max(over.values()):,} bytes"
            )
        self.ran.append("stack")
