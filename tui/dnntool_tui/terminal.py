"""Runs the app on the terminal, and restores the terminal however the app ends."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dnntool.capture.program import ProgramFeed
from dnntool.capture.signals import ENDING
from dnntool_tui.app import DnntoolApp
from dnntool_tui.session import Session

_SWITCH_SECONDS = 0.001  # how long a key waits, at each step, for an analysis to let go of the GIL


def run(session: Session) -> int:
    """Returns 0, or the status with which a shell would report the signal that ended it."""
    app = DnntoolApp(session)
    sys.setswitchinterval(_SWITCH_SECONDS)
    with ExitStack() as stack:
        stack.callback(session.jobs.close)
        if not os.isatty(0):
            with open("CONIN$" if os.name == "nt" else os.ttyname(1), "rb", buffering=0) as keys:
                stack.enter_context(_redirected(0, keys.fileno()))
        if not os.isatty(2):  # Textual draws there
            stack.enter_context(_redirected(2, 1))
        asyncio.run(_run_until_signal(app))
    if app.failure:
        raise app.failure
    return app.return_code or 0


async def _run_until_signal(app: DnntoolApp) -> None:
    loop = asyncio.get_running_loop()

    def end(number: int, frame: object) -> None:
        if isinstance(app.session.feed, ProgramFeed):
            app.session.feed.forward(number)
        loop.call_soon_threadsafe(app.exit, None, 128 + number)

    wanted = [number for number in ENDING if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, end) for number in wanted}
    try:
        await app.run_async()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _redirected(descriptor: int, to: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
