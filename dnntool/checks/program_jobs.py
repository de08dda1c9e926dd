"""Jobs that run many primitives: a graph file, or a function of the user's."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from dnntool.checks.job import ON_DEVICE, CheckJob
from dnntool.checks.results import Checked
from dnntool.checks.sanitizers.guard import GuardPages
from dnntool.checks.sanitizers.poison import Poison
from dnntool.checks.settings import Settings
from dnntool.execute import journal
from dnntool.execute.pages import Side
from dnntool.runtime import Call, Engine, Observer

_FOR_PROBLEMS = "a graph is called in the usual way only: check its primitives as problems"


class GraphJob(CheckJob):
    def __init__(
        self, settings: Settings, path: Path, wanted: str | None, threads: int | None = None
    ) -> None:
        super().__init__(settings, str(path), threads)
        self.path, self.wanted = path, wanted

    def report_exception(self, error: BaseException) -> None:
        from dnntool.checks.graph.model import GraphError

        if isinstance(error, GraphError):  # the file's fault, not a kernel's
            raise error
        super().report_exception(error)

    def examine(self) -> None:
        self.not_run = self.settings.without(_FOR_PROBLEMS, "calls")
        if not self.engine.is_host:
            self.not_run |= self.settings.without(ON_DEVICE, "guard")
        if not any(map(self.wants, self.settings.checks)):
            return
        # Each run computes the reference again, so only a user's kernels get all three.
        if self.wants("guard") and (self.forced or self.engine.registered):
            self.run_flush(self._run)
            self._run("before")
        case = self._run("after")
        self.impl, self.reason, self.notes = case.impl, case.reason, list(case.notes)
        for finding in case.findings:  # even if not asked for: the ops after it did not run
            journal.tell(finding)
        if case.ran:
            self.ran = [c for c in ("guard", "poison", "reference", "state") if self.wants(c)]
            self.judge_stack()

    def _run(self, side: Side) -> Checked:
        from dnntool.checks.graph import check_graph
        from dnntool.checks.graph.watch import Watch

        def step(text: str) -> None:
            self.begin(text, tested=not text.startswith("reference"))

        self.begin("reading the graph", tested=False)
        with _Subjects(), self.guard_pages(side):
            return check_graph(
                self.path,
                self.engine,
                seed=self.settings.seed,
                step=step,
                impl=self.forced or self.wanted,
                memory_limit=self.settings.memory_limit,
                watch=Watch(self.measured, self.fail, self.wants("poison") and side == "after"),
            )


class _Subjects(Observer):
    def before_execute(self, call: Call) -> None:
        journal.tell(journal.Subject.of(call.problem, call.impl))


class _Phases(_Subjects):
    """Makes each execute inside a function a phase, with a time limit of its own."""

    def __init__(self, step: Callable[[str], None]) -> None:
        self._step = step
        self.impls: dict[str, None] = {}
        self.on_device = False

    def before_execute(self, call: Call) -> None:
        self.impls[call.impl.name] = None
        self.on_device |= not call.primitive.engine.is_host
        self._step("execute")
        super().before_execute(call)

    def after_execute(self, call: Call, error: BaseException | None) -> None:
        if error is None:
            self._step("the function")


class FunctionJob(CheckJob):
    """Checks a user's function, which runs once for each placement of the guard pages."""

    def __init__(
        self,
        settings: Settings,
        title: str,
        function: Callable[[Engine], object],
        threads: int | None = None,
    ) -> None:
        super().__init__(settings, title, threads)
        self.function = function

    def examine(self) -> None:
        if self.wants("guard"):
            self.run_flush(self._run)
        steps, guard = self._run("after")
        if self.wants("guard"):
            self._run("before")
        self.impl = ", ".join(steps.impls)
        if not steps.impls:
            self.not_run = self.settings.without("it executed no primitive", *self.settings.checks)
            return
        self.not_run |= self.settings.without(
            "it needs seeded inputs: check a problem", "reference", "calls"
        )
        if steps.on_device:
            self.not_run |= self.settings.without(ON_DEVICE, "guard")
            if self.wants("poison"):
                self.notes.append("device memory has no shadow")
        elif guard and guard.unguarded:
            names = ", ".join(sorted(guard.unguarded))
            self.notes.append(f"arrays that the engine did not allocate have no guards: {names}")
        self.ran += [c for c in ("guard", "poison", "state") if self.wants(c)]
        self.judge_stack()

    def _run(self, side: Side) -> tuple[_Phases, GuardPages | None]:
        poisons = self.wants("poison") and side == "after"
        poison = Poison(exact=True) if poisons else nullcontext()
        with _Phases(self.begin) as steps, self.guard_pages(side) as guard, poison:
            self.measured("the function", partial(self.function, self.engine))
        return steps, guard
