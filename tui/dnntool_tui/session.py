"""The inputs and settings that the UI is started with."""

from __future__ import annotations

from dataclasses import dataclass, field

from dnntool.trace import Selection
from dnntool.trace.read.follow import Feed
from dnntool_tui.jobs import Jobs


@dataclass
class Session:
    feed: Feed
    selection: Selection = field(default_factory=Selection)  # from the command line
    other: Feed | None = None  # the second run of the Diff view, read when that is first shown
    jobs: Jobs = field(default_factory=Jobs)
    probes: bool = True  # whether to ask an installed oneDNN for the cause of a fallback
    command: str = ""  # the last that the user gave for `optimize`
