"""Snapshots. After a change that is meant: `pytest tests/tui/test_look.py --snapshot-update`."""

import pytest

from dnntool.trace.read.follow import LogFeed
from dnntool_tui.scripted import settle
from tests.tui.driving import app_for, sample

SMALL, LARGE = (80, 24), (160, 50)
_SCREENS = {
    "overview": ("resnet50_all_dispatch", "1", LARGE),
    "overview_of_steps": ("resnet50_steps", "1", SMALL),
    "modules_light": ("resnet50_steps", "7 T", LARGE),
    "hotspots": ("cnn_train_f32", "2 j", LARGE),
    "hotspots_light": ("resnet50_all_dispatch", "2 j T", SMALL),
    "dispatch": ("cnn_int8_ref_fallback_avx2", "3", SMALL),
    "timeline_no_colour": ("resnet50_all_dispatch", "4 + space l l l l", SMALL),
    "cache": ("resnet50_cache_thrash", "5", SMALL),
    "findings": ("resnet50_cache_thrash", "6", SMALL),
    "diff": ("resnet50_f32_nchw", "8", SMALL),
}


@pytest.mark.parametrize("name", _SCREENS)
def test_look(snap_compare, monkeypatch, name):
    log, keys, size = _SCREENS[name]
    if "no_colour" in name:
        monkeypatch.setenv("NO_COLOR", "1")
    other = LogFeed([sample("resnet50_f32_nchw_avx2")]) if name == "diff" else None

    async def press(pilot):
        await settle(pilot)
        for key in keys.split():
            await pilot.press(key)
            await settle(pilot)

    assert snap_compare(app_for(sample(log), other=other), terminal_size=size, run_before=press)
