import json
import sys
from contextlib import suppress

import polars as pl
import psutil
import pytest

from dnntool_tui.jobs import EngineChoice, Jobs
from tests.tui.driving import opened, piloted, relu, sample

linux = pytest.mark.skipif(sys.platform != "linux", reason="tune and check need Linux")

_ENGINES = """
import os, time
from dnntool.checks import gallery
from dnntool_numpy import factory

class Overrunning(factory):
    implementations = [gallery.kernel("python", "scratchpad-overrun")]

class Greedy(factory):
    implementations = [gallery.kernel("python", "stack-limit")]

class Crashing(factory):
    def __init__(self, *args, **options):
        print("\\x1b[2Jlast words", flush=True)
        os.kill(os.getpid(), 9)

class Hanging(factory):
    def create(self, *args, **options):
        time.sleep(1000)
"""
_BLOCKED_RELU = (
    "onednn_verbose,v1,primitive,exec,cpu,eltwise,jit:avx2,forward_inference,"
    "data:f32:p:blocked:aBcd8b::f0,,alg:eltwise_relu alpha:0 beta:0,1x19x3x5,0.5\n"
)


def on(engine):
    return {"jobs": Jobs(EngineChoice(engine))}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def broken_engines(tmp_path, monkeypatch):
    folder = tmp_path / "site"
    (folder / "broken-1.dist-info").mkdir(parents=True)
    (folder / "broken_engines.py").write_text(_ENGINES)
    names = ("Overrunning", "Greedy", "Crashing", "Hanging")
    points = "".join(f"{name.lower()} = broken_engines:{name}\n" for name in names)
    (folder / "broken-1.dist-info/entry_points.txt").write_text(f"[dnntool.engines]\n{points}")
    (folder / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    monkeypatch.syspath_prepend(folder)


@piloted
async def test_copy_gives_the_reproducer_of_the_row():
    async with opened(sample("resnet50_all_dispatch")) as user:
        await user.press("2", "j", "y")
        assert user.app.clipboard.startswith("benchdnn --conv")
        assert user.app.clipboard.endswith("ic256oc256_ih14oh14kh3sh1dh0ph1_iw14ow14kw3sw1dw0pw1")
        assert "benchdnn --conv" in user.sees
        await user.press("j")
        assert "benchdnn --conv" not in user.sees
        await user.press("D")
        assert "/id=3" in user.sees and "#3 convolution" in user.sees
        await user.press("escape", "4", "y")
        assert "ic3oc64" in user.app.clipboard and "benchdnn --conv" in user.sees


@linux
@piloted
async def test_replay_tune_and_check_show_their_results_in_place(log_of):
    async with opened(log_of(relu(2), relu(1, 16)), size=(160, 70)) as user:
        await user.press("2", "E")
        await user.click("numpy")
        await user.press("r", "t", "c", "j")
        await user.until(lambda: not user.app.session.jobs.running)
        assert "Median time of a call" not in user.sees
        await user.press("k", "z")
        assert user.line("a call on").endswith("; 2 ms in the log")
        assert "1 passed, 0 skipped on numpy" in user.sees
        assert "failed" not in user.line("Tune ") and "not run" not in user.sees


@linux
@pytest.mark.parametrize(
    ("engine", "rule", "shown"),
    [
        ("overrunning", "scratchpad-overrun", ["tmp: scratchpad", "X", "░ guard pages", "← write"]),
        ("greedy", "stack-limit", [" used", "soft limit"]),
    ],
)
@piloted
async def test_a_fault_joins_the_findings(log_of, broken_engines, engine, rule, shown):
    async with opened(log_of(_BLOCKED_RELU), **on(engine)) as user:
        await user.press("2", "c", "6")
        await user.until(lambda: not user.app.session.jobs.running)
        await user.until("Evidence")
        assert user.row[0] == rule
        assert all(text in user.sees for text in shown), user.sees
        assert user.sees.count(f"ERROR: {rule}") == 1 and "at stake ━" not in user.sees
        await user.press("2", "b", "down", "enter", "c")  # the same kernel, as a group
        await user.until(lambda: not user.app.session.jobs.running)
        await user.press("6")
        assert "━ 1 finding ━" in user.sees
        await user.press("enter")
        assert "/id=0" in user.sees


@linux
@piloted
async def test_a_job_that_dies_or_hangs_leaves_the_ui_whole(log_of, broken_engines):
    before = set(psutil.Process().children(recursive=True))
    async with opened(log_of(relu(2)), **on("crashing")) as user:
        await user.press("2", "r")
        await user.until("killed by SIGKILL")
        assert r"\x1b[2Jlast words" in user.sees
        user.app.session.jobs.engine = EngineChoice("hanging")
        await user.press("r")
        await user.until("1 of 1")
        assert "x cancel" in user.sees
        started = set(psutil.Process().children(recursive=True)) - before
        await user.press("x")
        await user.until("Replay  cancelled")
        await user.until(lambda: started and not any(map(is_alive, started)))
        user.app.session.jobs.engine = EngineChoice("absent")
        await user.press("r")
        await user.until("there is no engine 'absent'")


@piloted
async def test_export_saves_the_view_and_replaces_nothing_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with opened(sample("resnet50_all_dispatch"), size=(100, 30)) as user:
        await user.press("2")
        await user.filter("conv")
        await user.press("e", "enter")
        rows = pl.read_csv("hotspots.csv")
        assert rows["id"][:2].to_list() == [25, 3] and round(rows["gflops"][0]) == 179
        assert rows.height == 11 and "Saved hotspots.csv" in user.sees
        await user.press("escape", "e", "enter", "enter")
        assert pl.read_csv("hotspots.csv").height == 11
        await user.press("e", "enter", "j", "enter")
        assert pl.read_csv("hotspots.csv").height == 37
        for key in "134569":
            await user.press(key, "e", "enter")
            assert pl.read_csv(f"{user.app.workspace.current}.csv", infer_schema=False).height
        for name in ("a.perfetto", "a.svg", "a.txt"):
            await user.press("e")
            await user.pilot.press(*name)
            await user.press("enter")
        assert json.loads((tmp_path / "a.perfetto").read_text())["traceEvents"]
        assert "Lines" in (tmp_path / "a.svg").read_text()
        assert "Nothing was saved" in user.sees and not (tmp_path / "a.txt").exists()
