"""OpenVINO 2026.4 and 2026.5 fail or return wrong results while oneDNN logs executions."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

import dnntool
from dnntool.analysis.untrusted import recording_warnings
from dnntool.trace import read_text
from tests.trace.support import exec_line

MODELS = Path(__file__).with_name("openvino_models.py")
needs_openvino = pytest.mark.skipif(
    not importlib.util.find_spec("openvino"), reason="needs OpenVINO"
)


@pytest.fixture
def alone(python):
    printed = python(MODELS.read_text()).stdout
    assert printed.count("(1, ") == 8
    return printed


def assert_is_safe_and_says_so(log):
    trace = dnntool.load(log)
    assert trace.execs.is_empty() and trace.summary().create_calls
    [warning] = recording_warnings(trace)
    assert warning.startswith("executions not recorded: OpenVINO 2026.5")


@needs_openvino
def test_dynamic_shapes_give_the_same_output_under_run(cli, alone, tmp_path):
    done = cli("run", "-o", tmp_path / "log", "--", sys.executable, MODELS)
    assert (done.returncode, done.stdout) == (0, alone)
    assert done.stderr.count("executions not recorded") == 1 and "TRUSTED" not in done.stderr
    assert_is_safe_and_says_so(tmp_path / "log")


@needs_openvino
@pytest.mark.parametrize(
    ("before", "block"),
    [
        ("import openvino", "runpy.run_path(models)"),
        ("", "runpy.run_path(models)"),
        ("", "subprocess.run([sys.executable, models])"),
    ],
)
def test_dynamic_shapes_give_the_same_output_in_a_block(python, alone, tmp_path, before, block):
    done = python(f"""
        import dnntool, os, runpy, subprocess, sys
        {before}
        models, state = {str(MODELS)!r}, dict(os.environ)
        with dnntool.profile(output="log"):
            {block}
        runpy.run_path(models)
        assert "ONEDNN_VERBOSE" not in os.environ and "AfterImport" not in str(sys.meta_path)
    """)
    assert done.stdout == alone * 2 and "executions not recorded" in done.stderr
    assert_is_safe_and_says_so(tmp_path / "log")


@needs_openvino
@pytest.mark.usefixtures("needs_torch")
def test_pytorch_beside_it_still_logs_executions(cli, tmp_path):
    code = "import openvino, torch; torch.conv2d(torch.ones(4, 8, 32, 32), torch.ones(8, 8, 3, 3))"
    assert not cli("run", "-o", tmp_path / "log", "--", sys.executable, "-c", code).returncode
    assert dnntool.load(tmp_path / "log").filter(kind="convolution").execs.height == 1


@needs_openvino
def test_a_program_that_the_hook_cannot_reach_is_called_untrusted(cli):
    # OpenVINO may raise here, and the program's traceback must not be taken for dnntool's.
    program = ["sh", "-c", 'exec "$@" 2>/dev/null', "sh", sys.executable, "-E", MODELS]
    assert "CANNOT BE TRUSTED" in cli("run", "--", *program).stderr


@pytest.mark.parametrize(("version", "is_safe"), [("2026.3.1-1-a", True), ("2026.4.0-1-a", False)])
def test_only_broken_versions_lose_their_executions(cli, tmp_path, version, is_safe):
    (tmp_path / "openvino.py").write_text(f"__version__ = {version!r}")
    code = "import openvino, os; print(os.environ['ONEDNN_VERBOSE'])"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    flags = cli("run", "--", sys.executable, "-c", code, env=environment).stdout
    assert ("all" in flags) == is_safe


@pytest.mark.parametrize(
    ("commit", "op", "expected"),
    [
        ("12bc410b707814ea1e9082094cb2e930c9e6c319", "exec", ["THE PROGRAM'S RESULTS CANNOT"]),
        ("1289c3b65dd6a119a5ed12a816517d9c3a21d81b", "exec", ["THE PROGRAM'S RESULTS CANNOT"]),
        ("12bc410b707814ea1e9082094cb2e930c9e6c319", "create", ["executions not recorded: Ope"]),
        ("0123456789abcdef0123456789abcdef01234567", "exec", []),
    ],
)
def test_a_log_recorded_by_hand_is_judged_by_its_header(commit, op, expected):
    header = f"onednn_verbose,v1,info,oneDNN v3.13.0 (commit {commit})\n"
    header += "onednn_verbose,v1,info,cpu,runtime:threadpool,nthr:2\n"
    warnings = recording_warnings(read_text(header + exec_line(op=op)))
    assert [warning[:28] for warning in warnings] == expected
