import resource
import signal
import subprocess
import sys

import pytest

import dnntool
from dnntool.capture.log_file import LogFile
from tests.checks.test_worker import wait_for
from tests.trace.support import exec_line

LINE = exec_line()


@pytest.mark.parametrize("name", ["a.log", "a.log.gz", "a.log.zst", "a.log.xz", "a.log.bz2"])
def test_the_log_is_whole_after_dnntool_is_killed(tmp_path, name):
    log = tmp_path / name
    command = [sys.executable, "-m", "dnntool", "run", "-o", log, "--", "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
        wait_for(log.exists)
        for _ in range(2):
            size = log.stat().st_size
            print(LINE * 3, end="", file=process.stdin, flush=True)
            wait_for(lambda size=size: log.stat().st_size > size)
        process.kill()
    trace = dnntool.load(log)
    assert (trace.execs.height, trace.skipped) == (6, ())
    assert log.read_bytes().startswith(b"onednn") == (name == "a.log")


def test_of_two_ranks_only_one_gets_the_name(tmp_path):
    first = LogFile(str(tmp_path / "a.log"))
    with pytest.raises(dnntool.DnntoolError, match="--force"):
        LogFile(str(tmp_path / "a.log"))
    first.discard()


@pytest.mark.parametrize("write", ["echo mine >a.log", "echo mine >b; mv b a.log"])
def test_a_file_that_the_program_writes_under_that_name_is_left_alone(cli, tmp_path, write):
    done = cli("run", "-o", "a.log", "--", "sh", "-c", f"{write}; cat", input=LINE, cwd=tmp_path)
    assert (tmp_path / "a.log").read_text() == "mine\n"
    assert done.returncode == 2 and "another process" in done.stderr


def test_force_replaces_an_older_log(cli, tmp_path):
    (tmp_path / "a.log").write_text(LINE * 5)
    assert not cli("run", "--force", "-o", tmp_path / "a.log", "--", "cat", input=LINE).returncode
    assert dnntool.load(tmp_path / "a.log").execs.height == 1


def test_a_disk_that_fills_up_ends_the_log_and_not_the_program(cli, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    text = f"{LINE}out\n" * 20_000
    done = cli("run", "-o", tmp_path / "a.log", "--", "cat", input=text, preexec_fn=limit)
    assert (done.returncode, done.stdout) == (2, "out\n" * 20_000)
    assert "lacks the end of the log" in done.stderr and "20,000 calls" in done.stderr
    assert not (tmp_path / "a.log").read_text().replace(LINE, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_an_export_leaves_no_draft(tmp_path, number):
    code = f"""
import signal
from dnntool.report.output import atomic_file
with atomic_file("report.html"):
    signal.raise_signal({number})
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -number
    assert not list(tmp_path.iterdir())
