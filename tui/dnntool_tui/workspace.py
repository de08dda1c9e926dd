"""The main screen. It holds the current view, the selection and the history for Esc."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.screen import Screen
from textual.widgets import Input, Static

from dnntool.capture.program import ProgramFeed
from dnntool.capture.settings import NO_LINES
from dnntool.report.style import plain, visible
from dnntool.trace import Selection, Trace
from dnntool_tui.background import BackgroundWorker, any_busy
from dnntool_tui.following import FeedFollower
from dnntool_tui.jobs import Job
from dnntool_tui.navigation import VIEWS, Jump, Select
from dnntool_tui.panels import status
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session
from dnntool_tui.views import view_class
from dnntool_tui.widgets.bars import KeyBar, StatusBar, TabBar
from dnntool_tui.widgets.filter_box import FilterBox
from dnntool_tui.widgets.output import Output

if TYPE_CHECKING:
    from dnntool_tui.views.base import View

_POLL_SECONDS = 0.05
_OUTPUT_SIZES = ("", "-large", "-hidden")


class Workspace(Screen[None]):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("x", "cancel_jobs", "cancel", tooltip="Cancel the running jobs"),
        Binding("escape", "back", "back", tooltip="Go back, or widen the selection"),
        Binding("p", "pause", "pause", tooltip="Pause or resume"),
        Binding("o", "output", "output", tooltip="Resize or hide the program's output"),
        Binding("i", "type", "type", tooltip="Type to the program"),
        Binding("w", "warm_up", "warm-up", tooltip="Warm-up on or off"),
        Binding("tab", "next_view(1)", "view"),
        Binding("shift+tab", "next_view(-1)", show=False),
        Binding("slash", "filter", "filter", tooltip="Filter"),
        *(
            Binding(str(n + 1), f"view('{name}')", show=False, tooltip=f"{name.title()} view")
            for n, name in enumerate(VIEWS)
        ),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.selection = session.selection
        self.scene: Scene | None = None
        self.current = "diff" if session.other else "overview"
        self.follower = FeedFollower(self, session.feed, self._show_snapshot)
        self._could_pause = self.follower.can_pause
        self._views: dict[str, View[Any]] = {}
        self._history: list[Jump] = []
        self._tabs, self._status, self._filter = TabBar(), StatusBar(), FilterBox()
        self._waiting = Static(self.follower.waiting_text(), id="waiting")
        self._body = Container(self._waiting, id="views")
        self._output = Output(session.feed) if isinstance(session.feed, ProgramFeed) else None
        self._tabs.current = self.current

    def compose(self) -> ComposeResult:
        yield from (self._tabs, self._status, self._body)
        if self._output:
            yield self._output
        yield Horizontal(Static("/"), self._filter, id="filter")
        yield KeyBar()

    def on_mount(self) -> None:
        self.session.jobs.changed = partial(self.app.call_later, self._job_changed)
        self.set_interval(_POLL_SECONDS, self.poll)
        self.call_after_refresh(self.poll)

    @property
    def view(self) -> View[Any] | None:
        return self._views.get(self.current)

    @property
    def is_settled(self) -> bool:
        """Whether everything that has been read so far is on the screen."""
        feed = self.session.feed
        is_read = feed.is_live or (feed.finished.is_set() and self.view is not None)
        return is_read and not (self.follower.is_behind or any_busy())

    def poll(self) -> None:
        feed = self.session.feed
        if feed.error and not self.scene:
            self.app.exit()
        self.follower.poll()
        if self._could_pause != self.follower.can_pause:
            self._could_pause = self.follower.can_pause
            self.refresh_bindings()
        if self._output:
            self._output.poll()
        if not self.scene:
            is_over = self._output and feed.finished.is_set() and self.is_settled
            self._waiting.update(plain(NO_LINES) if is_over else self.follower.waiting_text())
        self._status.update(*status.parts(self.session, self.scene, self.selection, self.follower))

    def _show_snapshot(self, trace: Trace) -> None:
        self.scene = Scene(trace, self.selection)
        if self.view:
            self.view.present(self.scene)
        else:
            self._waiting.display = False
            self.call_next(self._open, self.current)

    def _select(self, selection: Selection) -> None:
        self.selection = selection
        if self.scene and self.view:
            self.scene = self.scene.with_selection(selection)
            self.view.present(self.scene)
        self.poll()
        self.refresh_bindings()

    async def _open(self, name: str, place: Mapping[str, Any] | None = None) -> None:
        self.current = self._tabs.current = name
        self._tabs.refresh()
        if not self.scene:
            return
        if name not in self._views:
            self._views[name] = view_class(name)(name, self.session)
            await self._body.mount(self._views[name])
        for each, view in self._views.items():
            view.display = each == name
        view = self._views[name]
        if place is not None:
            view.go_to(place)
        self._select(self.selection)
        # The first view opens when the first line comes, which may be in the middle of a password.
        if not (self.has_class("-filtering") or (self._output and self._output.is_typing)):
            view.take_focus()

    def on_select(self, event: Select) -> None:
        self._select(event.selection)

    async def on_jump(self, jump: Jump) -> None:
        if self.view:
            self._history.append(Jump(self.current, self.selection, self.view.settings()))
        await self._go_to(jump)

    async def _go_to(self, jump: Jump) -> None:
        self.selection = jump.selection
        await self._open(jump.view, jump.place)

    async def action_view(self, name: str) -> None:
        await self._open(name)

    async def action_next_view(self, step: int) -> None:
        self._close_filter()
        names = list(VIEWS)
        await self._open(names[(names.index(self.current) + step) % len(names)])

    async def action_back(self) -> None:
        if self.view and self.view.can_step_back:
            self.view.step_back()
            self.refresh_bindings()
        elif self._history:
            jump = self._history.pop()
            selection = replace(jump.selection, steady=self.selection.steady)
            await self._go_to(replace(jump, selection=selection))
        elif self.selection.query:
            self._select(replace(self.selection, query=""))
        else:
            self._select(replace(self.selection, span=None))

    def action_filter(self) -> None:
        self.add_class("-filtering")
        self._filter.begin(self.selection.query)
        self.set_focus(self._filter)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._select(replace(self.selection, query=event.value))

    def on_input_submitted(self) -> None:
        self._close_filter()

    def on_descendant_blur(self, event: events.DescendantBlur) -> None:
        if event.widget is self._filter and self.focused is not self._filter and self.focused:
            self.remove_class("-filtering")

    async def on_filter_box_stepped(self, event: FilterBox.Stepped) -> None:
        if self.view and (grid := self.view.first_grid):
            await grid.run_action(f"move({event.step})")

    def _close_filter(self) -> None:
        self.remove_class("-filtering")
        self.set_focus(None)
        if self.view:
            self.view.take_focus()

    def action_warm_up(self) -> None:
        from dnntool.report.text.phases import describe

        self._select(replace(self.selection, steady=not self.selection.steady))
        if (scene := self.scene) and self.selection.steady:
            worker = BackgroundWorker(self, lambda why: None)  # the view says what went wrong
            worker.run(lambda: describe(scene.phases), lambda text: self.notify(text, markup=False))

    def action_pause(self) -> None:
        self.follower.is_paused = not self.follower.is_paused
        self.poll()

    def action_output(self) -> None:
        if self._output:
            at = _OUTPUT_SIZES.index(next(iter(self._output.classes), ""))
            self._output.set_classes(_OUTPUT_SIZES[(at + 1) % len(_OUTPUT_SIZES)])
            if self._output.has_class("-large"):
                self.set_focus(self._output)
            elif self.view:
                self.view.take_focus()

    def action_type(self) -> None:
        if self._output:
            self._output.remove_class("-hidden")
            self._output.begin_typing()

    def on_output_typing_ended(self) -> None:
        if self.focused is self._output:
            self._close_filter()

    def action_cancel_jobs(self) -> None:
        self.session.jobs.cancel()

    def _job_changed(self, job: Job) -> None:
        is_in_dialog = getattr(self.app.screen, "job", None) is job
        is_in_sight = is_in_dialog or getattr(self.view, "target", None) == job.target
        if job.outcome is not None and not (is_in_sight or job.is_cancelled):
            message = visible(f"{job.action.title()} of {job.target}: {job.progress}")
            self.notify(message, markup=False)
        if job.findings and self.scene:
            self.scene = replace(self.scene)  # so that the views that list findings show them
            self._select(self.selection)
        if update_detail := getattr(self.view, "update_detail", None):
            update_detail()
        self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_nested = self._history or (self.view and self.view.can_step_back)
        selection = self.selection
        feed = self.session.feed
        return {
            "pause": self.follower.can_pause,
            "output": self._output is not None,
            "type": isinstance(feed, ProgramFeed) and feed.returncode is None,
            "cancel_jobs": bool(self.session.jobs.running),
            "back": bool(is_nested or selection.query or selection.span),
        }.get(action, True)
