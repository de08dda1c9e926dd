"""Helpers for tests, benchmarks and screenshots that drive the app through Textual's Pilot."""

import asyncio

from textual.pilot import Pilot

from dnntool_tui.app import DnntoolApp

_QUIET_ROUNDS = 2  # one piece of work may set off the next through a message


async def settle(pilot: Pilot[None]) -> None:
    """Waits until all that has been read and asked for is on the screen."""
    app, quiet = pilot.app, 0
    assert isinstance(app, DnntoolApp)
    while quiet < _QUIET_ROUNDS and app.is_running:
        await pilot.pause(0)
        if app.workspace.is_settled and not app.keys_waiting:
            quiet += 1
            await app.workspace.wait_for_refresh()
        else:
            quiet = 0
            await asyncio.sleep(0.01)
    app.workspace.poll()
    await pilot.pause(0)


def screen_text(app: DnntoolApp) -> str:
    strips = app.screen._compositor.render_strips()
    return "\n".join(strip.text.rstrip() for strip in strips)
