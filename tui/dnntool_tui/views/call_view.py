"""The base of views whose rows stand for calls. It adds a detail pane and row actions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, TypeVar

from rich.console import Group, RenderableType
from textual.binding import Binding, BindingType

from dnntool.analysis.select import select
from dnntool.analysis.summary.breakdown import totals_by_signature
from dnntool.report.style import counted, plain
from dnntool.trace import Selection, Trace
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.navigation import Jump
from dnntool_tui.session import Session
from dnntool_tui.views.base import NothingToShow, View
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.pane import Pane

T = TypeVar("T")
Describe = Callable[[], RenderableType]

_MAX_COPIED = 100
_ROW_ACTIONS = ("copy", "run", "see")


class CallView(View[T]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "copy", "copy", tooltip="Copy the row's benchdnn reproducer"),
        Binding("r", "run('replay')", "replay", tooltip="Replay the row"),
        Binding("t", "run('tune')", "tune", tooltip="Tune the row"),
        Binding("c", "run('check')", "check", tooltip="Check the row's kernel"),
        Binding("D", "see('dispatch')", "why", tooltip="Why the row's kernel was chosen"),
        Binding("L", "see('lines')", "lines", tooltip="The row's lines in the log"),
        Binding("z", "enlarge", show=False, tooltip="Enlarge the detail pane"),
    ]

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self.detail = Pane("Detail", id="detail")
        self._detail_worker = BackgroundWorker(self, lambda why: self.detail.show(plain(why)))
        self._described: object = None

    @property
    def target(self) -> str:
        """The query that selects the current row's calls, or "" if the row has none."""
        raise NotImplementedError

    def describe(self) -> Describe | None:
        """Returns a function that builds the current row's detail. It is run in a thread."""
        raise NotImplementedError

    def outcomes(self) -> list[RenderableType]:
        """Returns the results of actions on the current row, to show above its detail."""
        return self.session.jobs.outcomes(self.target)

    def update_detail(self) -> None:
        if self.content is None or not (describe := self.describe()):
            return
        target = self.target
        outcomes = self.outcomes()
        showing = target, len(outcomes)

        def show(detail: RenderableType) -> None:
            self.detail.show(Group(*outcomes, detail), from_top=showing != self._described)
            self._described = showing

        self._detail_worker.run(describe, show)

    def on_grid_moved(self, event: Grid.Moved) -> None:
        self.update_detail()
        self.refresh_bindings()

    def on_pane_resized(self, event: Pane.Resized) -> None:
        self.update_detail()

    def on_show(self) -> None:
        self.update_detail()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in _ROW_ACTIONS:
            return self.content is not None and bool(self.target) and parameters != (self.id,)
        return super().check_action(action, parameters)

    def _calls(self) -> Callable[[], Trace]:
        scene, target = self.scene, self.target
        return lambda: select(scene.period, Selection(target))

    def jump(self, view: str, query: str, **place: object) -> None:
        self.post_message(Jump(view, replace(self.scene.selection, query=query), place))

    def action_see(self, view: str) -> None:
        self.jump(view, self.target)

    def action_enlarge(self) -> None:
        if self.detail.display:
            self.toggle_class("-enlarged")
            self.screen.set_focus(self.detail if self.can_step_back else self.first_grid)

    @property
    def can_step_back(self) -> bool:
        return self.has_class("-enlarged")

    def step_back(self) -> None:
        self.action_enlarge()

    def action_run(self, action: str) -> None:
        scene, calls = self.scene, self._calls()

        def arguments() -> dict[str, object]:
            if action != "tune":
                return {"trace": calls()}
            # The reorders around a kernel are part of what is tuned, so all calls go along.
            return {"trace": scene.period, "ids": calls().events["sig"].unique().to_list()}

        self.session.jobs.start(action, self.target, arguments)

    def action_copy(self) -> None:
        calls, target = self._calls(), self.target

        def copy(found: tuple[list[str], list[str]]) -> None:
            commands, notes = found
            self.app.copy_to_clipboard("\n".join(commands))
            # Shown too, because a terminal may refuse to let a program set the clipboard.
            shown = [*map(plain, commands), *(plain(note, "yellow") for note in notes)]
            self.session.jobs.note(target, "reproducer", Group(*shown))
            self.notify(f"Copied {counted(len(commands), 'benchdnn command')}")

        warn = partial(self.notify, severity="warning", markup=False)
        BackgroundWorker(self, warn).run(lambda: _reproducers(calls()), copy)


def _reproducers(trace: Trace) -> tuple[list[str], list[str]]:
    from dnntool.report.benchdnn import NoReproducer, reproducer

    sigs = totals_by_signature(trace)["sig"].unique(maintain_order=True)
    commands, notes = [], []
    for sig in sigs.head(_MAX_COPIED):
        try:
            found = reproducer(trace.signature(sig))
        except NoReproducer as error:
            notes.append(f"No reproducer for #{sig}: {error}")
        else:
            commands.append(found.command)
            notes += found.notes
    if not commands:
        raise NothingToShow(notes[0] if notes else "No call of this row is in the selection.")
    if len(sigs) > _MAX_COPIED:
        notes.append(f"Only the {_MAX_COPIED} costliest; export with e to get all.")
    return list(dict.fromkeys(commands)), list(dict.fromkeys(notes))
