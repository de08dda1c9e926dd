"""A bug in dnntool is never reported as a fault of a kernel, in this process or in a worker."""

import os
import stat
import subprocess
import sys

import pytest

from dnntool.execute.kernels.user_code import snapshot_of

DESCS = "src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"
MATMUL = f"matmul,undef,{DESCS},,,4x8:8x2"
LINE = f"onednn_verbose,v1,primitive,exec,cpu,{MATMUL.replace(',', ',gemm:jit,', 1)},0.1\n"
# Each Python that starts, the workers too, breaks one of dnntool's own modules.
PLANT = "import {module} as broken\nbroken.{name} = None\n"


def run(tmp_path, module, name, *args, **environment):
    (tmp_path / "sitecustomize.py").write_text(PLANT.format(module=module, name=name))
    (tmp_path / "run.log").write_text(LINE)
    return subprocess.run(
        [sys.executable, "-m", "dnntool", *args],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path), **environment},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("module", "name", "command"),
    [
        ("dnntool.errors", "unused", "check"),  # the clean twin
        ("dnntool.analysis.problems", "problem_of", "replay"),
        ("dnntool.lab.replay.timing", "repeat", "replay"),
        ("dnntool.lab.replay.timing", "repeat", "replay --in-process"),
        ("dnntool.checks.stress.rig", "FillProbe", "check"),
        ("dnntool.checks.stress.judge", "Expected", "check"),
        ("dnntool.lab.tune.bench", "make_inputs", "tune"),
    ],
)
def test_a_bug_has_a_status_of_its_own_and_no_traceback(tmp_path, module, name, command):
    is_harmless = name == "unused"
    done = run(tmp_path, module, name, *command.split(), "run.log", "--engine", "numpy")
    assert done.returncode == (0 if is_harmless else 70), done.stdout + done.stderr
    assert ("internal error: TypeError" in done.stderr) != is_harmless
    assert "Traceback" not in done.stderr


def test_the_traceback_of_a_worker_is_printed_on_request(tmp_path):
    planted = "dnntool.checks.stress.rig", "FillProbe"
    done = run(tmp_path, *planted, "check", "--problem", MATMUL, DNNTOOL_TRACEBACK="1")
    assert done.returncode == 70
    assert 'problem_job.py", line' in done.stderr


def test_only_the_user_can_read_a_snapshot(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "dnntool").mkdir(mode=0o755)
    path = snapshot_of(lambda: "secret")
    modes = [stat.S_IMODE(os.stat(each).st_mode) for each in (path, tmp_path / "dnntool")]
    assert modes == [0o600, 0o700]
