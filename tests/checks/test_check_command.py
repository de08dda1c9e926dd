import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import dnntool
from dnntool.checks import gallery
from dnntool.checks.findings import CheckFinding, Origin
from dnntool.model import MemoryDesc, build
from dnntool.report.text.check import render_finding
from dnntool.runtime import Implementation, get_engine
from tests.checks.kernels import RELU, only_finding, relu, touch

KERNEL = """
import numpy as np
from dnntool.runtime import Implementation

print("loaded")

class Lazy(Implementation):
    name, kind = "my [bold]relu", "eltwise"

    def execute(self, call):
        print("running")
        call["dst"].array[1:] = np.maximum(call.read("src"), 0)[1:]
"""
LINE = f"onednn_verbose,v1,primitive,exec,{RELU.info('cpu', 'jit:avx2')},0.1\n"


def paste(command, folder):
    """Runs it as a shell would, somewhere else."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        f"{command} --json",
        shell=True,
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
    )
    assert done.returncode == 1, done.stderr
    return [finding["message"] for finding in json.loads(done.stdout)["findings"]]


def test_a_users_file_is_checked_and_the_printed_command_reproduces(cli, tmp_path):
    (tmp_path / "it's mine.py").write_text(KERNEL)
    done = cli("check", "-", "-e", "numpy", "--kernels", "it's mine.py", input=LINE, cwd=tmp_path)
    assert done.returncode == 1
    assert "my [bold]relu on numpy" in done.stdout
    assert done.stdout.startswith("ERROR: unwritten-output")
    (command,) = (line for line in done.stdout.splitlines() if "dnntool check" in line)
    assert paste(command, "/") == ["7 of 35 points (first at [0, 0]) of 'dst' were never written"]


def test_a_kernel_with_no_importable_name_reproduces_from_a_snapshot(check, tmp_path):
    finding = only_finding(check(RELU, impl=relu(after=lambda c: c.write("dst", 7)), seed=5))
    assert paste(finding.details["reproduce"], tmp_path) == [finding.message]


@pytest.mark.parametrize("width", [30, 31, 32, 33, 80])
def test_a_wrapped_command_means_the_same_to_a_shell(width):
    words = ["printf", "%s|", "it's \"a\" $HOME/'x'", str(RELU), "plain"]
    shown = io.StringIO()
    finding = CheckFinding(
        rule="rule", message="message", origin=Origin("", "", "", shlex.join(words))
    )
    Console(file=shown, width=width).print(render_finding(finding))
    command = shown.getvalue().partition("reproduce\n")[2]
    assert command.count("\n") > 1
    assert subprocess.check_output(command, shell=True, text=True) == "|".join(words[2:]) + "|"


def test_a_script_can_check_its_own_c_kernel(tmp_path):
    (tmp_path / "script.py").write_text(
        "import ctypes, numpy as np\n"
        "from dnntool.checks import check, gallery\n"
        "from dnntool.runtime import Implementation\n"
        "libc = ctypes.CDLL('libc.so.6')\n"
        "libc.memset.argtypes = [np.ctypeslib.ndpointer(np.uint8, flags='C'), ctypes.c_int,"
        " ctypes.c_size_t]\n"
        "libc.memset.restype = ctypes.POINTER(ctypes.c_float)\n"
        "class Mine(Implementation):\n"
        "    name, kind = 'mine', 'eltwise'\n"
        "    def execute(self, call):\n"
        "        libc.memset(call['dst'].raw, 0, call['dst'].nbytes + 1)\n"
        "(finding,) = check(gallery.PROBLEM, impl=Mine).findings\n"
        "print(finding.rule, finding.details['frames'][-1])\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == f"buffer-overrun execute {tmp_path}/script.py:10\n", done.stderr


def test_a_real_log_raises_no_false_alarm(cli, samples):
    done = cli(
        "check", samples / "all_kinds.log", "-e", "numpy", "--kind", "shuffle,prelu,rnn", "--json"
    )
    assert (done.returncode, done.json["findings"], len(done.json["passed"])) == (0, [], 73)
    assert ["rnn-data-qparams" in case["reason"] for case in done.json["skipped"]] == [True] * 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.json"], "missing.json"),
        (["--problem", RELU, "--impl", "typo"], "nothing was checked"),
        (["--problem", RELU, "--checks", "gaurd"], "no check 'gaurd'"),
        (["--problem", RELU, "--kernels", "json"], "no subclass of Implementation"),
        (["--problem", "nonsense"], "6 fields"),
    ],
)
def test_bad_usage_names_its_cause(cli, arguments, words):
    done = cli("check", *arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_findings_point_at_the_log_and_join_the_trace(check, tmp_path):
    (tmp_path / "run.log").write_text("starting\n" + LINE)
    trace = dnntool.load(tmp_path / "run.log")
    finding = only_finding(check(trace, impl=gallery.kernel("python", "mismatch")))
    assert finding.evidence[0].line == 2
    assert "mismatch" in [f.rule for f in trace.with_findings([finding]).doctor().findings]


def test_the_fixture_fails_a_test_with_the_report(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        f"{KERNEL}\n"
        f"def test_lazy(dnntool_check):\n    dnntool_check({str(RELU)!r}, impl=Lazy)\n"
        f"def test_builtin(dnntool_check):\n    dnntool_check({str(RELU)!r})\n"
        f"def test_nothing_ran(dnntool_check):\n    dnntool_check({str(RELU)!r}, impl='typo')\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 failed, 1 passed" in done.stdout
    assert "ERROR: unwritten-output" in done.stdout
    assert "test_mine.py:Lazy" in done.stdout


def test_the_pytest_plugin_imports_nothing_heavy():
    code = "import sys, dnntool.pytest_plugin; print({'numpy', 'polars'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_folder_may_hold_logs_and_graphs_and_a_bad_graph_loses_nothing(cli, tmp_path):
    (tmp_path / "run.log").write_text(LINE)
    (tmp_path / "totals.json").write_text("{}")
    (tmp_path / "cut.json").write_text('{"graph": [')
    done = cli("check", tmp_path, "--json")
    assert (done.returncode, len(done.json["passed"])) == (2, 1)
    assert [case["problem"] for case in done.json["skipped"]] == [str(tmp_path / "cut.json")]
    assert "cut.json" in done.stderr.splitlines()[-1]


class Shifted(Implementation):
    name, kind, shift = "test:shifted", "eltwise", 0

    def execute(self, call):
        call.write("dst", np.maximum(call.read("src"), 0) + self.shift)


def test_a_patched_class_attribute_reaches_the_worker_and_the_command(check, monkeypatch):
    monkeypatch.setattr(Shifted, "shift", 1)
    finding = only_finding(check(RELU, impl=Shifted))
    assert paste(finding.details["reproduce"], "/") == [finding.message]
    monkeypatch.undo()
    assert check(RELU, impl=Shifted).ok


def test_the_command_has_a_nested_kernel_of_the_same_kind(check):
    class Outer(Implementation):
        name, kind = "test:outer", "eltwise"

        def setup(self):
            self.nest("inner", self.problem)

        def execute(self, call):
            call.run("inner", src=call["src"], dst=call["dst"])

    engine = get_engine("numpy")
    engine.register(relu(lambda call: touch(call.scratch("t"), 10, "write"), book={"t": 10}))
    finding = only_finding(check(RELU, engine, impl=Outer))
    assert finding.details["buffer"] == "inner/t"
    assert paste(finding.details["reproduce"], "/") == [finding.message]
    engine.register(Outer)
    assert not check(RELU, engine).unused_kernels


def test_kernels_that_refuse_everything_do_not_pass(cli, tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL + '    dtypes = ["bf16"]\n')
    done = cli("check", "--problem", RELU, "--kernels", tmp_path / "mine.py")
    assert (done.returncode, "none of your kernels" in done.stderr) == (2, True)


def test_the_fixture_warns_of_what_it_skipped(dnntool_check):
    softmax = build.softmax(MemoryDesc.plain((2, 5)), axis=1)
    with pytest.warns(UserWarning, match="not checked: softmax"):
        dnntool_check([RELU, softmax], impl=Shifted)
