"""What one sitting at the UI starts from."""

from __future__ import annotations

from dataclasses import dataclass, field

from dnntool.analysis.filters import Filter
from dnntool.trace.read.follow import Feed
from dnntool_tui.jobs import Jobs


@dataclass
class Session:
    feed: Feed
    only: Filter = field(default_factory=Filter)
    other: Feed | None = None  # the second run of the Diff view, read when that is first shown
    jobs: Jobs = field(default_factory=Jobs)
