"""Seeded random keys, clicks, filters and sizes, and quitting at a bad moment."""

import asyncio
import random
import threading
from types import SimpleNamespace

import pytest

from dnntool.trace.read.follow import LogFeed
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.scripted import settle
from tests.tui.driving import opened, piloted, sample

_KEYS = [
    *"123456789jkgGhlwsS<>zbv+-0[]XyDL",
    *("enter", "enter", "escape", "escape", "space", "tab", "pagedown"),
]
_FILTERS = ["conv", "/[/", "#1", "ms>x", "ms>1", "no=1", "zz"]
_SIZES = [(80, 24), (120, 34), (20, 6)]


@pytest.mark.parametrize("log", ["resnet50_all_dispatch", "cnn_graph_fusion"])
@piloted
async def test_no_input_crashes_the_ui(log):
    chance = random.Random(log)
    async with opened(sample(log), (80, 24), other=LogFeed([sample("lstm_f32")])) as user:
        for step in range(40):
            if step % 15 == 14:
                await user.pilot.resize_terminal(*chance.choice(_SIZES))
                await user.pilot.click(offset=(chance.randrange(20), chance.randrange(5)))
            elif step % 10 == 9 and user.app.screen is user.app.workspace:
                await user.filter(chance.choice(_FILTERS))
            await user.pilot.press(chance.choice(_KEYS))
            if chance.random() < 0.5:
                await settle(user.pilot)
                assert user.sees.strip()  # which also looks for an internal error
        assert user.app.is_running
        user.app.simulate_key("2")  # still on its way as the app closes
    assert user.app.failure is None


def test_work_that_ends_after_the_app_prints_no_traceback(monkeypatch):
    raised, before = [], set(threading.enumerate())
    monkeypatch.setattr(threading, "excepthook", raised.append)
    loop = asyncio.new_event_loop()
    loop.close()
    owner = SimpleNamespace(call_later=loop.call_soon_threadsafe, is_running=False)
    BackgroundWorker(owner, raised.append).run(int, raised.append)
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert not raised
