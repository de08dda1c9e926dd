import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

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
