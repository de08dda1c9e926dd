"""Taking snapshots from a feed, no faster than the views can show them."""

from __future__ import annotations

import time
from collections.abc import Callable

from rich.text import Text
from textual.widget import Widget

from dnntool.report.style import bar, plain
from dnntool.trace import Trace
from dnntool.trace.read.follow import Feed
from dnntool_tui.background import Latest

_LEAST_REST_SECONDS = 0.25
_BAR = 40


class Follower:
    def __init__(self, owner: Widget, feed: Feed, take: Callable[[Trace], object]) -> None:
        self.is_paused = False
        self._feed, self._take = feed, take
        self._taker = Latest(owner, lambda why: owner.notify(why, severity="error", markup=False))
        self._version = 0
        self._taken_at: float | None = None  # until the views have shown that snapshot
        self._rests_until = 0.0

    @property
    def is_behind(self) -> bool:
        return not self.is_paused and self._version != self._feed.version

    @property
    def can_pause(self) -> bool:
        """Or resume."""
        return self.is_paused or (self._feed.is_live and not self._feed.finished.is_set())

    def poll(self) -> None:
        now = time.monotonic()
        if Latest.any_busy():
            return
        if self._taken_at is not None:
            # Resting as long as the last one took leaves the reader and the keys half of the time.
            self._rests_until = now + max(now - self._taken_at, _LEAST_REST_SECONDS)
            self._taken_at = None
        if self.is_behind and (now >= self._rests_until or self._feed.finished.is_set()):
            self._version, self._taken_at = self._feed.version, now
            self._taker.run(self._feed.snapshot, self._taken)

    def _taken(self, trace: Trace | None) -> None:
        if trace and not (trace.is_empty and trace.scopes.is_empty()) and not self.is_paused:
            self._take(trace)
        elif self.is_paused:
            self._version = -1

    def state(self) -> Text:
        if not self._feed.is_live:
            return Text()
        if self.is_paused:
            return Text(" PAUSED ", "bold reverse yellow")
        return Text("ended", "dim") if self._feed.finished.is_set() else Text("● live", "green")

    def waiting(self) -> Text:
        """What to show until there is a first snapshot."""
        feed, (done, total) = self._feed, self._feed.progress
        if feed.is_live:
            return Text.assemble(
                plain(f"Waiting for the first oneDNN line from {feed.name}"),
                ("\n\noneDNN prints them if it runs with ONEDNN_VERBOSE=all.", "dim"),
            )
        filled = bar(done / total if total else 0, _BAR).rstrip()
        of_total = f" of {total / 1e6:,.0f}" if total else ""
        return Text.assemble(
            plain(f"Reading {feed.name}\n\n"),
            (filled, "blue"),
            ("░" * (_BAR - len(filled)), "bright_black"),
            (f"\n{done / 1e6:,.0f}{of_total} MB", "dim"),
        )
