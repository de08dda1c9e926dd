import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

import dnntool
from tests.conftest import ROOT


@pytest.fixture
def needs_torch():
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def python(tmp_path):
    """Runs a script in a process of its own, since oneDNN reads its settings only once."""

    def run(script, **environment):
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
        command = [sys.executable, "script.py"]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


MODEL = """
import json, torch
from torch import nn
torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act, self.fc = nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Linear(900, 512)
    def forward(self, x):
        return self.fc(self.act(self.conv(x)).flatten(2))
model, x = Net().eval(), torch.randn(4, 8, 32, 32)
"""


@pytest.fixture
def record(cli, tmp_path):
    def run(script, *options, model=MODEL):
        (tmp_path / "x.py").write_text(model + textwrap.dedent(script))
        log = tmp_path / "x.log"
        done = cli("run", "-o", log, "--force", *options, "--", sys.executable, tmp_path / "x.py")
        assert done.returncode == 0, done.stderr
        assert "USDT" not in done.stderr and "failed" not in done.stderr
        return dnntool.load(log), done.stdout

    return run


def counts(trace):
    return {kind.name: kind.count for kind in trace.summary().steps.kinds}
