"""Drives the app through Pilot, and reads what is on its screen."""

import asyncio
import functools
import re
from contextlib import asynccontextmanager
from pathlib import Path

from dnntool.trace.read.follow import Feed, LogFeed
from dnntool_tui.app import DnntoolApp
from dnntool_tui.scripted import screen_text, settle
from dnntool_tui.session import Session

SAMPLES = Path(__file__).parents[2] / "sample_logs"
PATIENCE_SECONDS = 300
HEADER = "onednn_verbose,v1,info,oneDNN v3.12.0 (commit 0)\n"


def sample(name):
    return str(SAMPLES / f"{name}.log")


def relu(ms, size=8, impl="jit:avx2", start=None, op="exec"):
    stamp = "" if start is None else f"{1.7e12 + start:.6f},"
    return (
        f"onednn_verbose,v1,{stamp}primitive,{op},cpu,eltwise,{impl},forward_inference,"
        f"data:f32::blocked:ab::f0,,alg:eltwise_relu alpha:0 beta:0,2x{size},{ms}\n"
    )


def scope(name, start, ms):
    return f"dnntool_verbose,v1,{1.7e12 + start:.6f},scope,1,{name},{ms}\n"


def app_for(log, **session):
    session.setdefault("probes", False)  # the answers depend on the CPU and on what is installed
    return DnntoolApp(Session(log if isinstance(log, Feed) else LogFeed([str(log)]), **session))


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def sees(self):
        text = screen_text(self.app)
        assert "Internal error" not in text, text
        return text

    def line(self, text):
        """The first line of the screen that has `text`, with single spaces."""
        lines = [" ".join(line.split()) for line in self.sees.splitlines()]
        return next((line for line in lines if text in line), None) or self.sees

    @property
    def row(self):
        """The cells under the cursor of the table that has the focus."""
        grid = self.app.focused
        line = grid.render_line(grid.cursor - int(grid.scroll_y) + grid._top).text
        assert line.strip() in self.sees
        return re.split(r"\s{2,}", line.removeprefix("▌").strip())

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await settle(self.pilot)

    async def filter(self, text):
        await self.pilot.press("/", "ctrl+u", *text, "enter")
        await settle(self.pilot)

    async def paste_filter(self, text):
        await self.pilot.press("/")
        self.app.focused.value = text
        await self.press("enter")

    def place_of(self, text):
        lines = self.sees.splitlines()
        y = next(y for y, line in enumerate(lines) if text in line)
        return lines[y].index(text), y

    async def click(self, text, times=1):
        await self.pilot.click(offset=self.place_of(text), times=times)
        await settle(self.pilot)

    async def until(self, condition):
        try:
            while not (condition in self.sees if isinstance(condition, str) else condition()):
                await asyncio.sleep(0.05)
        except asyncio.CancelledError:
            raise AssertionError(f"waited in vain for {condition}:\n{self.sees}") from None
        await settle(self.pilot)


@asynccontextmanager
async def opened(log, size=(160, 50), **session):
    app = app_for(log, **session)
    try:
        async with app.run_test(size=size, notifications=True) as pilot:
            await settle(pilot)
            yield User(pilot)
    finally:
        app.session.feed.stop()


def piloted(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE_SECONDS))

    return run
