"""Jobs that run many primitives: a graph file, or a function of the user's."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from dnntool.checks import journal
from dnntool.checks.job import ON_DEVICE, Job
from dnntool.checks.pages import Side
from dnntool.checks.poison import Poison
from dnntool.checks.results import Case
from dnntool.checks.settings import Settings
from dnntool.errors import DnntoolError
from dnntool.runtime import Call, Engine, Observer


class GraphJob(Job):
    def __init__(self, settings: Settings, path: Path, wanted: str | None) -> None:
        super().__init__(settings, str(path))
        self.path, self.wanted = path, wanted
        self.reason = ""
        self.error: DnntoolError | None = None

    def __call__(self) -> Case:
        case = super().__call__()
        if self.error:
            raise self.error
        return replace(case, reason=case.reason or self.reason)

    def failed(self, error: BaseException) -> None:
        from dnntool.checks.graph.model import GraphError

        if isinstance(error, GraphError):  # the file's fault, not a kernel's
            self.error = error
        else:
            super().failed(error)

    def examine(self) -> None:
        from dnntool.checks.graph import check_graph

        def step(text: str) -> None:
            self.step(text, tested=not text.startswith("reference"))

        self.step("reading the graph", tested=False)
        with _Subjects(), self.guard_pages("after"):
            case = check_graph(
                self.path,
                self.engine,
                seed=self.settings.seed,
                step=step,
                impl=self.settings.forced or self.wanted,
                memory_limit=self.settings.memory_limit,
            )
        self.impl, self.reason, self.notes = case.impl, case.reason, list(case.notes)
        for finding in case.findings:
            journal.tell(finding)
        if case.ran:
            reason = "a graph gets guard pages and the reference only"
            self.not_run = {**case.not_run, **self.settings.without(reason, "stack", "poison")}
            if not self.engine.is_host:
                self.not_run |= self.settings.without(ON_DEVICE, "guard")
            self.ran = [*["guard"] * self.wants("guard"), *case.ran]


class _Subjects(Observer):
    def before_execute(self, call: Call) -> None:
        journal.tell(journal.Subject.of(call.problem, call.impl))


class _Steps(_Subjects):
    """Each execute of a function is a step, with a time limit of its own."""

    def __init__(self) -> None:
        self.impls: dict[str, None] = {}
        self.on_device = False

    def before_execute(self, call: Call) -> None:
        self.impls[call.impl.name] = None
        self.on_device |= not call.primitive.engine.is_host
        journal.tell(journal.Step("execute"))
        super().before_execute(call)

    def after_execute(self, call: Call, error: BaseException | None) -> None:
        if error is None:
            journal.tell(journal.Step("the function"))


class FunctionJob(Job):
    """The function runs once with the guards on each side."""

    def __init__(self, settings: Settings, title: str, function: Callable[[Engine], object]):
        super().__init__(settings, title)
        self.function = function

    def examine(self) -> None:
        sides: list[Side] = ["after", "before"] if self.wants("guard") else ["after"]
        for side in sides:
            poison = Poison(exact=side == "after") if self.wants("poison") else nullcontext()
            with _Steps() as steps, self.guard_pages(side) as guard, poison:
                self.measured("the function", partial(self.function, self.engine))
        self.impl = ", ".join(steps.impls)
        if not steps.impls:
            self.not_run = self.settings.without("it executed no primitive", *self.settings.checks)
            return
        self.not_run |= self.settings.without(
            "it needs seeded inputs: check a problem", "reference"
        )
        if steps.on_device:
            self.not_run |= self.settings.without(ON_DEVICE, "guard")
            self.notes += ["device memory has no shadow"] * self.wants("poison")
        elif guard and guard.unguarded:
            names = ", ".join(sorted(guard.unguarded))
            self.notes.append(f"arrays that the engine did not allocate have no guards: {names}")
        self.ran += [c for c in ("guard", "poison") if self.wants(c)]
        self.judge_stack()
