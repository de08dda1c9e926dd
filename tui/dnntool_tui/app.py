"""The application: themes, keys that work everywhere, and the command palette."""

from __future__ import annotations

import signal
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from dnntool.capture.program import ProgramFeed
from dnntool_tui import look
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.panels.help import help_text
from dnntool_tui.session import Session
from dnntool_tui.type_ahead import TypeAheadApp
from dnntool_tui.widgets.dialogs import Choice, TextDialog
from dnntool_tui.workspace import Workspace


class DnntoolApp(TypeAheadApp):
    TITLE = "dnntool"
    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]  # noqa: RUF012
    NOTIFICATION_TIMEOUT = 4
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "help", tooltip="Help"),
        Binding("q", "quit", "quit", tooltip="Quit"),
        Binding("ctrl+c", "interrupt", show=False, priority=True),
        Binding("ctrl+z", "suspend_process", show=False),
        Binding("ctrl+l", "redraw", show=False),
        Binding("ctrl+p,colon", "command_palette", show=False),
        Binding("E", "engine", show=False, tooltip="Choose the engine for replay, tune and check"),
        Binding("T", "light_or_dark", show=False, tooltip="Light or dark theme"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.failure: Exception | None = None
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = look.DARK_PALETTE, look.LIGHT_PALETTE
        self.register_theme(look.DARK)
        self.register_theme(look.LIGHT)
        self.theme = look.first_theme()
        session.feed.start()

    def get_default_screen(self) -> Screen[Any]:
        self.workspace = Workspace(self.session)
        return self.workspace

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self.action_redraw())
        if isinstance(feed := self.session.feed, ProgramFeed):  # Ctrl-Z stops both
            self.app_suspend_signal.subscribe(self, lambda _: feed.send(signal.SIGTSTP), True)
            self.app_resume_signal.subscribe(self, lambda _: feed.send(signal.SIGCONT), True)

    def on_resize(self) -> None:
        if isinstance(self.session.feed, ProgramFeed):
            self.session.feed.resize()

    def on_unmount(self) -> None:
        self.session.jobs.cancel()

    def _fatal_error(self) -> None:
        # In place of Textual's traceback: the caller reports it once the terminal is restored.
        self.failure = self._exception
        self._close_messages_no_wait()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        seen = set()
        for node, binding, _, tooltip in screen.active_bindings.values():
            if tooltip and tooltip not in seen and not binding.key.startswith("ctrl+"):
                seen.add(tooltip)
                run = partial(self.run_action, binding.action, node)
                yield SystemCommand(tooltip, f"Key: {self.get_key_display(binding)}", run)

    def action_help(self) -> None:
        self.push_screen(TextDialog("Keys", help_text()))

    def action_interrupt(self) -> None:
        feed = self.session.feed
        if isinstance(feed, ProgramFeed) and feed.returncode is None:
            feed.interrupt()
            self.notify("Sent Ctrl-C to the program. q quits.")
        else:
            self.exit(return_code=130)

    def action_redraw(self) -> None:
        self.screen.refresh(layout=True)

    def action_light_or_dark(self) -> None:
        self.theme = look.LIGHT.name if self.current_theme.dark else look.DARK.name

    def action_engine(self) -> None:
        jobs = self.session.jobs

        def choose(name: str | None) -> None:
            if name:
                lib = jobs.engine.lib if name == "onednn" else None
                jobs.engine = replace(jobs.engine, name=name, lib=lib)

        def ask(names: list[str]) -> None:
            self.push_screen(Choice("Engine", names, jobs.engine.name or "onednn"), choose)

        BackgroundWorker(self, partial(self.notify, markup=False)).run(_engine_names, ask)


def _engine_names() -> list[str]:
    from dnntool.runtime.plugins import engine_names  # loads numpy

    return engine_names()
