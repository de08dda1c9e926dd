"""Builds the text of the status line."""

from __future__ import annotations

import os

from rich.text import Text

from dnntool.analysis.timeline import thinning
from dnntool.capture.program import ProgramFeed
from dnntool.report.style import counted, plain
from dnntool.trace import Selection
from dnntool_tui.background import any_busy
from dnntool_tui.following import FeedFollower
from dnntool_tui.navigation import span_text
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session

_BUSY_SECONDS = 0.3  # shorter work goes unmentioned


def parts(
    session: Session, scene: Scene | None, selection: Selection, follower: FeedFollower
) -> tuple[Text, list[Text], Text]:
    """Returns the run's name, a label for each active filter, and the current activity."""
    feed = session.feed
    is_program = isinstance(feed, ProgramFeed)
    files = (os.path.basename(os.path.normpath(path)) for path in feed.name.split(", "))
    name = plain(" ".join(feed.name.split()) if is_program else ", ".join(files), "bold")
    chips = [
        "no warm-up" if selection.steady else "",
        span_text(selection.span) if selection.span else "",
        selection.query.strip() and f"/{selection.query.strip()}",
    ]
    states = [Text("working…", "dim")] if any_busy(_BUSY_SECONDS) else []
    if scene and (thinned := scene.per_trace("thinning", lambda: thinning(scene.whole))):
        states.append(Text(thinned, "yellow"))
    if running := session.jobs.running:
        states.append(Text(", ".join(job.action for job in running) + "…", "cyan"))
    if isinstance(feed, ProgramFeed) and feed.returncode is not None and not follower.is_paused:
        states.append(_exit_text(feed.returncode))
    else:
        states.append(plain(feed.error, "red") if feed.error else follower.state_text())
    shown = [plain(f" {chip} ", "reverse yellow") for chip in chips if chip]
    if scene:
        shown.insert(0, Text(f" {counted(scene.whole.events.height, 'event')} ", "dim"))
    return name, shown, Text("  ").join(state for state in states if state)


def _exit_text(status: int) -> Text:
    if status < 0:
        return Text(f"killed by signal {-status}", "bold red")
    return Text(f"exited with status {status}", "bold red" if status else "green")
