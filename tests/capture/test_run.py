import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import dnntool
from dnntool.capture.program import ProgramFeed
from tests.checks.test_worker import is_gone, wait_for
from tests.conftest import ROOT
from tests.trace.support import exec_line

RESNET = Path(__file__).with_name("resnet.py")
LINE = exec_line()


def printing(code):
    return ["--", sys.executable, "-c", f"import os, sys, time; line = {LINE!r}; {code}"]


def test_output_passes_through_and_the_status_is_the_programs(cli, tmp_path):
    log = tmp_path / "run.log.gz"
    code = "print('in:', input()); print(line * 3, end=''); sys.stderr.write('oops'); sys.exit(7)"
    done = cli("run", "-o", log, *printing(code), input="x\n")
    assert (done.returncode, done.stdout) == (7, "in: x\n")
    assert done.stderr.startswith("oops") and "3 calls" in done.stderr
    summary = dnntool.load(log).summary()
    assert (summary.exec_calls, summary.coverage.basis) == (3, "wall")
    again = cli("run", "-o", log, *printing("pass"))
    assert again.returncode == 2 and "--force" in again.stderr


def test_a_crash_keeps_everything_and_points_to_the_last_primitive(cli, tmp_path):
    created = exec_line(op="create:cache_miss").replace("7x9", "5x5")
    code = f"os.write(1, (line + {created!r} + line[:50]).encode()); os.abort()"
    done = cli("run", "-o", tmp_path / "log", *printing(code))
    assert done.returncode == -signal.SIGABRT
    assert "SIGABRT" in done.stderr and "reorder jit:uni 5x5" in done.stderr.splitlines()[-1]
    summary = dnntool.load(tmp_path / "log").summary()
    assert (summary.exec_calls, summary.create_calls, summary.damaged_lines) == (1, 1, 1)
    assert (tmp_path / "log").read_text().endswith("dnntool_verbose,v1,exit,-6\n")


def test_ctrl_c_is_forwarded_and_the_log_is_saved_as_it_goes(tmp_path):
    code = "import signal; signal.signal(2, lambda *_: os._exit(42)); "
    code += "print(line + 'up', flush=True); time.sleep(99)"
    command = [sys.executable, "-m", "dnntool", "run", "-o", tmp_path / "log", *printing(code)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        assert process.stdout.readline() == b"up\n"
        wait_for(lambda: (tmp_path / "log").read_text() == LINE)
        process.send_signal(signal.SIGINT)
        assert b"1 call" in process.communicate()[1]
    assert process.returncode == 42


def test_without_the_ui_the_program_stays_in_the_session(cli):
    assert cli("run", *printing("print(os.getsid(0))")).stdout == f"{os.getsid(0)}\n"


def test_silence_a_missing_program_and_a_full_disk_are_explained(cli):
    assert "usual reasons" in cli("run", *printing("pass")).stderr
    missing = cli("run", "--", "no-such-program")
    assert missing.returncode == 127 and "no-such-program" in missing.stderr
    full = cli("run", "-o", "/dev/full", *printing("print(line)"))
    assert full.returncode == 2 and "No space left" in full.stderr and "1 call" in full.stderr


def test_a_program_that_cannot_start_costs_no_older_log(cli, tmp_path):
    (tmp_path / "old.log").write_text(LINE)
    (tmp_path / "text").write_text("not a program")
    for log in "old.log", "new.log":
        done = cli("run", "--force", "-o", tmp_path / log, "--", tmp_path / "text")
        assert done.returncode == 126
    assert (tmp_path / "old.log").read_text() == LINE and not (tmp_path / "new.log").exists()


def test_scopes_that_are_mixed_up_are_pointed_out(cli):
    code = "from dnntool import scope; child = os.fork()\n"
    code += "with scope('a'): os.write(1, line.encode())\nif child: os.wait()"
    assert "2 processes share one output" in cli("run", *printing(code)).stderr


def test_the_pane_has_a_progress_bar_and_quitting_ends_background_processes():
    script = "sleep 600 & echo $!; printf '10%%\\r20%%' >&2; wait"
    feed = ProgramFeed(["sh", "-c", script]).start()
    try:
        while len(feed.output.last_lines()) < 2:
            assert not feed.finished.wait(0.02)
        pid, bar = feed.output.last_lines()
    finally:
        feed.end_program()
    assert bar == "20%"
    wait_for(lambda: is_gone(int(pid)))


@pytest.mark.usefixtures("needs_torch")
def test_resnet_lands_in_its_leaf_modules_with_the_calls_of_a_plain_log(cli, tmp_path):
    from tests.capture.resnet import ResNet

    done = cli("run", "--modules", "-o", tmp_path / "run.log", "--", sys.executable, RESNET, 2)
    assert (done.returncode, done.stdout) == (0, "step 0\nstep 1\n")
    with (tmp_path / "plain.log").open("w") as plain:
        environment = {**os.environ, "ONEDNN_VERBOSE": "all"}
        subprocess.run([sys.executable, RESNET, "2"], stdout=plain, env=environment, check=True)
    trace, fields = dnntool.load(tmp_path / "run.log"), ["kind", "impl", "mds", "problem"]
    calls = [
        t.top(fields)
        .rows.filter(~pl.col("impl").str.starts_with("mkl:"))
        .select(*fields, "calls")
        .sort(fields)
        for t in (trace, dnntool.load(tmp_path / "plain.log"))
    ]
    assert calls[0].equals(calls[1]) and trace.rejections.height

    model = ResNet()
    for module, kind, problem in trace.top("module,kind,problem").rows[:, :3].rows():
        conv = model.get_submodule(module)
        if kind == "convolution":
            assert f"_ic{conv.in_channels}oc{conv.out_channels}_" in problem
            assert f"kh{conv.kernel_size[0]}sh{conv.stride[0]}" in problem
        elif kind == "matmul":  # MKL's, of a linear layer or an unfolded convolution
            assert {conv.weight.shape[0], conv.weight[0].numel()} <= {
                int(size) for size in problem.replace(":", "x").split("x")
            }
        else:
            assert int(problem.split("x")[1]) in (conv.in_channels, conv.out_channels)
    assert trace.modules().filter(module="bn1")["entries", "calls"].row(0) == (2, 0)


def test_the_report_fits_one_screen(cli):
    log = ROOT / "sample_logs" / "resnet50_steps.log"
    report = cli("run", *printing(f"print(open({str(log)!r}).read(), end='')")).stderr
    assert "12 steps" in report and "framework-fallback" in report
    assert len(report.splitlines()) <= 45
