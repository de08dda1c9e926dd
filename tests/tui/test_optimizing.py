"""From a finding to `optimize`. The model sleeps, so that the machine's speed decides nothing."""

import importlib.util
import runpy
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from dnntool.capture.program import ProgramFeed
from dnntool.model import Finding
from dnntool_tui.optimizing import Request
from tests.tui.driving import opened, piloted, sample

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="optimize needs Linux")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

LOG, SMALL = sample("resnet50_f32_nchw"), (80, 24)
PYTHON = shlex.quote(sys.executable)
_MODEL = """
import time, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)

    def forward(self, x):
        time.sleep(0.05 if self.conv.weight.is_contiguous() else 0.002)
        return self.conv(x)

torch.set_num_threads(1)
print("ran", file=open("runs", "a"))
model = Net().eval()
with torch.no_grad():
    for _ in range(3):
        model(torch.randn(2, 3, 8, 8))
"""
_WAITING = """
import pathlib, time
try:
    pathlib.Path("began").touch()
    time.sleep(1000)
finally:
    pathlib.Path("cleaned up").touch()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    Path("model.py").write_text(_MODEL)
    Path("waiting.py").write_text(_WAITING)


def copies():
    return list(Path("tmp").glob("dnntool-optimize-*"))


async def ask(user):
    await user.press("6")
    await user.filter("layout-round-trip")
    await user.press("O")


async def enter(user, command):
    user.app.focused.value = command
    await user.press("enter")


@needs_torch
@piloted
async def test_a_finding_leads_to_the_trials_and_to_lines_that_work():
    async with opened(LOG, SMALL) as user:
        await ask(user)
        assert "runs your script once more" in user.sees and user.app.focused.value == ""
        await enter(user, f"{PYTHON} model.py")
        await user.until("loading the model")
        await user.press("escape")
        assert "O shows optimize:" in user.sees and "optimize…" in user.sees
        await user.until(lambda: not user.app.session.jobs.running)
        await user.press("O")
        assert "× as fast with channels-last" in user.sees
        assert "channels-last best" in user.line("best") and "Why it is faster" in user.sees
        await user.press("G", "y", "e", "enter")
        assert "return model" in user.sees
        assert user.app.clipboard == Path("fast.py").read_text()
    assert Path("runs").read_text() == "ran\n" and not copies()
    import torch

    faster = runpy.run_path("fast.py")["optimize"](torch.nn.Conv2d(3, 4, 3), torch.ones(1, 3, 8, 8))
    assert not faster.weight.is_contiguous()


@needs_torch
@piloted
async def test_cancelling_keeps_the_finished_trials():
    async with opened(LOG) as user:
        await ask(user)
        await enter(user, f"{PYTHON} model.py")
        await user.until("▸ recording the best trial")
        await user.press("x")
        await user.until("Cancelled; so far")
        assert "channels-last best" in user.line("best") and "y copies" in user.sees
    assert not copies()


@pytest.mark.parametrize("way", ["cancel", "quit"])
@piloted
async def test_a_script_that_is_stopped_can_clean_up(way):
    async with opened(LOG) as user:
        await ask(user)
        await enter(user, f"{PYTHON} waiting.py")
        await user.until(Path("began").exists)
        assert copies()
        if way == "cancel":
            await user.press("x")
            await user.until("r again")
            assert "Cancelled" in user.sees and "y copies" not in user.sees
    user.app.session.jobs.close()
    assert Path("cleaned up").exists() and not copies()


@piloted
async def test_a_failure_is_shown_with_what_the_script_printed_and_can_be_mended():
    async with opened(LOG) as user:
        await ask(user)
        await enter(user, r"printf '\033[2J[red]oops'; exit 3")
        await user.until("The script exited with status 3, so nothing was tried.")
        assert r"\x1b[2J[red]oops" in user.sees
        await user.press("a")
        assert user.app.focused.value.endswith("exit 3")
        await enter(user, "true")
        await user.until("the program called no PyTorch model")
        assert "Optimize: all recipes" in user.sees


@piloted
async def test_the_command_of_run_is_offered_once_its_program_has_ended():
    command = ["sh", "-c", f"cat {shlex.quote(LOG)}\nuntil test -e 'the end'; do sleep .1; done"]
    feed = ProgramFeed(command)
    try:
        async with opened(feed) as user:
            await user.until("Costliest problems")
            await user.press("6")
            await user.until("layout-round-trip")
            await ask(user)
            assert "still running" in user.sees
            Path("the end").touch()
            await user.until("exited with status 0")
            await user.press("O")
            assert user.app.focused.value == shlex.join(command).replace("\n", r"\n")
            await user.press("escape")
            assert not user.app.session.jobs.running
            await user.press("O", "enter")
            await user.until("the program called no PyTorch model")  # so it ran, newline and all
    finally:
        feed.end_program()


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--recipe threads -- CMD", Request("threads")),
        ("--recipe bf16 --tolerance 0.05 -- CMD", Request("bf16", 0.05)),
        ("--recipe threads -- touch planted", None),
        ("--recipe threads -o model.py --force -- CMD", None),
    ],
)
def test_only_a_recipe_and_a_tolerance_are_taken_from_a_remedy(options, wanted):
    assert Request.of(Finding("rule", "message", f"`dnntool optimize {options}` does.")) == wanted
