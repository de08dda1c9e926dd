"""Keys that come in a burst, as over a slow link, act as if they had come one by one.

Textual sends each key to the widget that has the focus when it arrives, so the letters after `/`
would reach the table and not the filter.
"""

from __future__ import annotations

import asyncio
import time

from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.widgets import Input

from dnntool_tui.background import any_busy

_LONGEST_WAIT_SECONDS = 0.3  # for the content of a view, if further keys are waiting to act on it


class TypeAheadApp(App[None]):
    def __init__(self) -> None:
        super().__init__()
        self._keys: asyncio.Queue[events.Key] = asyncio.Queue()
        self.keys_waiting = 0

    def on_mount(self) -> None:
        self.run_worker(self._deliver_keys())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            self.keys_waiting += 1
            self._keys.put_nowait(event)
        else:
            await super().on_event(event)

    async def _deliver_keys(self) -> None:
        while True:
            key = await self._keys.get()
            focused = self.focused
            chain = (focused or self.screen).ancestors_with_self
            await super().on_event(key)
            # The key bubbles up to its binding, and then what that posts bubbles up.
            for node in (*chain, *chain):
                await _drained(node)
            await _drained(self.screen)
            if self.focused is not focused and not isinstance(self.focused, Input):
                deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
                while self._keys.qsize() and any_busy() and time.monotonic() < deadline:
                    await asyncio.sleep(0.005)
            self.keys_waiting -= 1


async def _drained(node: DOMNode) -> None:
    """Waits until `node` has handled the messages that it has now, or has been removed."""
    reached = asyncio.get_running_loop().create_future()
    if node.is_attached and node.call_later(reached.set_result, None):
        ending = [] if isinstance(node, App) else [node.task]
        await asyncio.wait([reached, *ending], return_when=asyncio.FIRST_COMPLETED)
