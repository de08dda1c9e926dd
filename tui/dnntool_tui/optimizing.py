"""Leads from a finding to `optimize`: asks for the command, and shows the progress and result."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, cast

from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import App
from textual.binding import Binding, BindingType

from dnntool.analysis.recipes import recipe_in
from dnntool.capture.program import ProgramFeed
from dnntool.model import Finding
from dnntool.report.output import write_text
from dnntool.report.style import plain, visible
from dnntool_tui.exporting import save_as
from dnntool_tui.jobs import OPTIMIZE, Job
from dnntool_tui.session import Session
from dnntool_tui.widgets.dialogs import Dialog, Prompt
from dnntool_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from dnntool.lab.optimize.result import Optimization

_POLL_SECONDS = 0.1
_ABOUT = """\
This runs your script once more, to its end and with any side effects. It cannot read the \
keyboard. Then copies of its model are timed with {}.

The shell command, to run in {}:"""
_STILL_RUNNING = "The program is still running, which would spoil the timings. Ctrl+C stops it."


@dataclass(frozen=True)
class Request:
    """What to try. With no recipe, that is all those that promise a gain."""

    recipe: str | None = None
    tolerance: float | None = None

    @classmethod
    def of(cls, finding: Finding | None) -> Request | None:
        found = recipe_in(finding.remedy) if finding else None
        return cls(*found) if found else None

    def __str__(self) -> str:
        within = f" with a tolerance of {self.tolerance:g}" if self.tolerance else ""
        return (self.recipe or "all recipes") + within


def _latest_job(session: Session, request: Request) -> Job | None:
    """Returns the newest job that answers the request. One of all recipes does too."""
    return session.jobs.newest(OPTIMIZE, (str(request), str(Request())))


def invitation(session: Session, request: Request) -> Text:
    """Returns one line for a finding's detail: what `O` would do, or how its job is going."""
    job = _latest_job(session, request)
    said = f"shows optimize: {job.progress}" if job else f"tries {request} on your model"
    return Text.assemble(("O ", "bold yellow"), plain(said, "cyan"))


def open_optimize(app: App[Any], session: Session, request: Request) -> None:
    """Shows the job of a request, after offering to start one if there is none."""
    if _latest_job(session, request):
        app.push_screen(OptimizeDialog(session, request))
    else:
        _offer(app, session, request)


def _offer(app: App[Any], session: Session, request: Request) -> None:
    feed = session.feed
    if isinstance(feed, ProgramFeed) and feed.returncode is None:
        app.notify(_STILL_RUNNING, severity="warning")
        return

    # A log is no source of commands: this is what the user gave to `run`, or typed here before.
    known = session.command or (shlex.join(feed.command) if isinstance(feed, ProgramFeed) else "")
    one_line = visible(known).replace("\n", r"\n").replace("\t", r"\t").strip()

    def start(typed: str | None) -> None:
        if typed:
            session.command = command = known if typed == one_line else typed
            session.jobs.start(
                OPTIMIZE, str(request), lambda: {"command": command, **vars(request)}
            )
            if not isinstance(app.screen, OptimizeDialog):
                app.push_screen(OptimizeDialog(session, request))

    about = _ABOUT.format(request, os.getcwd())
    prompt = Prompt(
        "Optimize", about, one_line, example="such as: python model.py", keys="Enter runs it"
    )
    app.push_screen(prompt, start)


class OptimizeDialog(Dialog[None]):
    """The progress of a job, and then its report. Closing it leaves the job running."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("x", "cancel"),
        Binding("y", "copy"),
        Binding("e", "save"),
        Binding("r", "again(False)"),
        Binding("a", "again(True)"),
        Binding("O", "dismiss(None)"),
    ]

    def __init__(self, session: Session, request: Request) -> None:
        self._session, self._request, self._pane = session, request, Pane()
        self._shown: object = None
        super().__init__("Optimize", "", self._pane)

    @property
    def job(self) -> Job:
        job = _latest_job(self._session, self._request)
        assert job
        return job

    @property
    def _code(self) -> str:
        result = cast("Optimization | None", self.job.result)
        return result.best.code if result and result.best else ""

    def on_mount(self) -> None:
        self._update()
        self.set_interval(_POLL_SECONDS, self._update)

    def _update(self) -> None:
        job = self.job
        state = job, job.progress, job.is_cancelled, job.outcome is None
        if state == self._shown:
            return
        self._shown = state
        if job.outcome is None:
            keys = "x cancels, keeping what is finished · Esc hides"
        else:
            lines = "y copies the lines · e saves them · " if self._code else ""
            keys = f"{lines}r again · a all recipes · Esc"
        self.set_labels(f"Optimize: {job.target}", keys)
        self._pane.show(_content(job), from_top=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_over = self.job.outcome is not None
        has_code = is_over and bool(self._code)
        enabled = {"cancel": not is_over, "again": is_over, "copy": has_code, "save": has_code}
        return enabled.get(action, True)

    def action_cancel(self) -> None:
        self.job.cancel.set()

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(self._code)
        self.notify("Copied the lines. If your terminal ignores that, e saves them.")

    def action_save(self) -> None:
        code = self._code

        def write(path: str, force: bool) -> str:
            write_text(path, code, force=force)
            return f"Saved {path}"

        save_as(self, Prompt("Save the lines to", "They need only PyTorch.", "fast.py"), write)

    def action_again(self, all_recipes: bool) -> None:
        _offer(self.app, self._session, Request() if all_recipes else self._request)


def _content(job: Job) -> RenderableType:
    if job.outcome is None:
        done = (plain(f"  {each}", "dim") for each in job.earlier)
        now = "cancelling" if job.is_cancelled else job.progress
        return Group(*done, plain(f"▸ {now}…", "bold"))
    return Group(plain(job.progress[:1].upper() + job.progress[1:], "bold"), Text(), job.outcome)
