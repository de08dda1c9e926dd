"""What the status line says."""

from __future__ import annotations

import os

from rich.text import Text

from dnntool.capture.program import ProgramFeed
from dnntool.report.style import counted, plain
from dnntool.trace import Selection
from dnntool_tui.background import Latest
from dnntool_tui.following import Follower
from dnntool_tui.navigation import span_text
from dnntool_tui.scene import Scene
from dnntool_tui.session import Session

_BUSY_SECONDS = 0.3  # shorter work goes unmentioned


def parts(
    session: Session, scene: Scene | None, selection: Selection, follower: Follower
) -> tuple[Text, list[Text], Text]:
    """The name of the run, what narrows it, and what is going on."""
    feed = session.feed
    is_program = isinstance(feed, ProgramFeed)
    files = (os.path.basename(os.path.normpath(path)) for path in feed.name.split(", "))
    name = plain(" ".join(feed.name.split()) if is_program else ", ".join(files), "bold")
    chips = [
        "no warm-up" if selection.steady else "",
        span_text(selection.span) if selection.span else "",
        selection.query.strip() and f"/{selection.query.strip()}",
    ]
    states = [Text("working…", "dim")] if Latest.any_busy(_BUSY_SECONDS) else []
    if running := session.jobs.running:
        states.append(Text(", ".join(job.action for job in running) + "…", "cyan"))
    if isinstance(feed, ProgramFeed) and feed.returncode is not None and not follower.is_paused:
        states.append(_ending(feed.returncode))
    else:
        states.append(plain(feed.error, "red") if feed.error else follower.state())
    shown = [plain(f" {chip} ", "reverse yellow") for chip in chips if chip]
    if scene:
        shown.insert(0, Text(f" {counted(scene.whole.events.height, 'event')} ", "dim"))
    return name, shown, Text("  ").join(state for state in states if state)


def _ending(status: int) -> Text:
    if status < 0:
        return Text(f"killed by signal {-status}", "bold red")
    return Text(f"exited with status {status}", "bold red" if status else "green")
