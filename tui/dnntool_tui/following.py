"""Takes snapshots from a feed, no faster than the views can show them."""

from __future__ import annotations

import time
from collections.abc import Callable

from rich.text import Text
from textual.widget import Widget

from dnntool.report.style import bar, plain
from dnntool.trace import Trace
from dnntool.trace.read.follow import Feed
from dnntool_tui.background import BackgroundWorker, any_busy

_LEAST_REST_SECONDS = 0.25
_BAR_WIDTH = 40


class FeedFollower:
    def __init__(self, owner: Widget, feed: Feed, show: Callable[[Trace], object]) -> None:
        self.is_paused = False
        self._feed, self._show = feed, show
        self._snapshot_worker = BackgroundWorker(owner)
        self._version = 0
        self._taken_at: float | None = None  # set while the views are showing a new snapshot
        self._rests_until = 0.0

    @property
    def is_behind(self) -> bool:
        return not self.is_paused and self._version != self._feed.version

    @property
    def can_pause(self) -> bool:
        """Whether the pause key has an effect now, either to pause or to resume."""
        return self.is_paused or (self._feed.is_live and not self._feed.finished.is_set())

    def poll(self) -> None:
        now = time.monotonic()
        if any_busy():
            return
        if self._taken_at is not None:
            # Rest as long as the last update took, so that reading and keys get half the time.
            self._rests_until = now + max(now - self._taken_at, _LEAST_REST_SECONDS)
            self._taken_at = None
        if self.is_behind and (now >= self._rests_until or self._feed.finished.is_set()):
            self._version, self._taken_at = self._feed.version, now
            self._snapshot_worker.run(self._feed.snapshot, self._on_snapshot)

    def _on_snapshot(self, trace: Trace | None) -> None:
        if trace and not (trace.is_empty and trace.scopes.is_empty()) and not self.is_paused:
            self._show(trace)
        elif self.is_paused:
            self._version = -1

    def state_text(self) -> Text:
        if not self._feed.is_live:
            return Text()
        if self.is_paused:
            return Text(" PAUSED ", "bold reverse yellow")
        return Text("ended", "dim") if self._feed.finished.is_set() else Text("● live", "green")

    def waiting_text(self) -> Text:
        """Returns the text that is shown until the first snapshot arrives."""
        feed, (done, total) = self._feed, self._feed.progress
        if feed.is_live:
            return Text.assemble(
                plain(f"Waiting for the first oneDNN line from {feed.name}"),
                ("\n\noneDNN prints them if it runs with ONEDNN_VERBOSE=all.", "dim"),
            )
        filled = bar(done / total if total else 0, _BAR_WIDTH).rstrip()
        of_total = f" of {total / 1e6:,.0f}" if total else ""
        return Text.assemble(
            plain(f"Reading {feed.name}\n\n"),
            (filled, "blue"),
            ("░" * (_BAR_WIDTH - len(filled)), "bright_black"),
            (f"\n{done / 1e6:,.0f}{of_total} MB", "dim"),
        )
