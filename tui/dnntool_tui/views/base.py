"""The base of all views. A view computes its content in a thread, or says why it has none."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import polars as pl
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widget import Widget
from textual.widgets import Static

from dnntool.errors import DnntoolError
from dnntool.report.style import plain
from dnntool_tui import exporting
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.widgets.grid import Grid
from dnntool_tui.widgets.sheet import Sheet

T = TypeVar("T")


class NothingToShow(DnntoolError):
    """Raised when a view has no content. The message is shown in its place."""


class View(Container, Generic[T]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "pane(1)", show=False),
        Binding("left,h", "pane(-1)", show=False),
        Binding("e", "export", "export", tooltip="Export this view"),
    ]

    WORK_WHEN_EMPTY = ("group", "operation", "open")  # actions that may bring content

    scene: Scene

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(id=name)
        self.session = session
        self.content: T | None = None
        self._presented: Scene | None = None
        self._wanted_place: Mapping[str, Any] = {}
        self._content_worker = BackgroundWorker(self, self._show_notice)
        self._notice = Static("Working…", classes="cover")
        self._last_focused: Widget | None = None

    def panes(self) -> ComposeResult:
        raise NotImplementedError

    def compute(self, scene: Scene) -> T:
        """Returns the view's content, or raises NothingToShow. It runs in a thread."""
        raise NotImplementedError

    def fill(self, content: T, place: Mapping[str, Any]) -> None:
        """Shows `content`. `place` comes from the Jump that opened the view, or is empty."""
        raise NotImplementedError

    def settings(self) -> Mapping[str, Any]:
        """Returns the `place` with which `go_to` restores the view's current state."""
        return {}

    def go_to(self, place: Mapping[str, Any]) -> None:
        self._wanted_place, self._presented = place, None

    @property
    def can_step_back(self) -> bool:
        """Whether the view handles Esc itself. If so, Esc calls `step_back`."""
        return False

    def step_back(self) -> None:
        raise NotImplementedError

    def exported(self) -> Callable[[], pl.DataFrame]:
        """Returns a function, run in a thread, that gives the focused or else first table."""
        grids = list(self.query(Grid))
        sheet = next((grid for grid in grids if grid is self._last_focused), grids[0]).sheet
        return lambda: sheet.complete(sheet.rows)

    def compose(self) -> ComposeResult:
        yield from self.panes()
        yield self._notice

    def present(self, scene: Scene) -> None:
        if scene is not self._presented:
            self.scene = self._presented = scene
            self.reload()

    def reload(self) -> None:
        scene = self.scene
        self._content_worker.run(lambda: self.compute(scene), self._show)

    def _show(self, content: T) -> None:
        self.content, self._notice.display = content, False
        place, self._wanted_place = self._wanted_place, {}
        self.fill(content, place)
        self.refresh_bindings()

    def _show_notice(self, why: str) -> None:
        self.content, self._notice.display = None, True
        self._notice.update(plain(why))
        for grid in self.query(Grid):
            grid.show(Sheet(pl.DataFrame(), ()))
        self.refresh_bindings()

    @property
    def focusable_panes(self) -> list[Widget]:
        return [pane for pane in self.query("Grid, Pane, Lanes") if pane.display]

    @property
    def first_grid(self) -> Grid | None:
        return next((pane for pane in self.focusable_panes if isinstance(pane, Grid)), None)

    def take_focus(self) -> None:
        if panes := self.focusable_panes:  # there are none while the app closes
            self.screen.set_focus(self._last_focused if self._last_focused in panes else panes[0])

    def on_descendant_focus(self) -> None:
        if self.screen.focused in self.focusable_panes:
            self._last_focused = self.screen.focused

    def action_pane(self, step: int) -> None:
        if panes := self.focusable_panes:
            at = panes.index(self.screen.focused) if self.screen.focused in panes else 0
            self.screen.set_focus(panes[(at + step) % len(panes)])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action in self.WORK_WHEN_EMPTY or self.content is not None

    def action_export(self) -> None:
        exporting.Export(self, self.exported(), self.scene, probe=self.session.probes).ask()
