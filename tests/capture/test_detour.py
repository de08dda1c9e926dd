"""A child whose output goes to a file or pipe is recorded, and that output stays its own."""

import os
import random
import sys

import pytest

import dnntool
from dnntool.capture import descriptors
from tests.capture.conftest import MODEL, counts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")

CHILD = (
    MODEL
    + """
import sys
print("first", end=" ", flush=True)
with torch.no_grad():
    for step in range(5):
        print(model(x).shape[step % 3], flush=True)
        print("step", step, file=sys.stderr)
"""
)


def test_a_parent_reads_what_it_would_read_alone(needs_torch, record, python, tmp_path):
    parent = f"""
        import subprocess, sys, tempfile
        child = [sys.executable, "-c", {CHILD!r}]
        print(subprocess.check_output(child, stderr=subprocess.STDOUT))
        with tempfile.TemporaryFile() as file:
            subprocess.run(child, stdout=file)
            file.seek(0)
            print(file.read())
    """
    trace, printed = record(parent, model="")
    assert printed == python(parent).stdout and printed.count("first 4") == 2
    assert trace.summary(kind="conv").exec_calls == 10
    assert counts(trace) == {"Net": 5} and trace.summary().steps.main.processes == 2
    assert trace.summary().steps.main.by_library["mkl"] > 0


def test_a_pipe_inside_the_command_is_recorded_once(needs_torch, cli, tmp_path):
    (tmp_path / "x.py").write_text(CHILD)
    log, kept = tmp_path / "x.log", tmp_path / "kept.txt"
    shell = ["sh", "-c", '"$0" "$1" | tee "$2"', sys.executable, tmp_path / "x.py", kept]
    done = cli("run", "-o", log, "--", *shell)
    assert done.stdout == kept.read_text() == "first 4\n16\n512\n4\n16\n"
    assert "still running" not in done.stderr
    assert dnntool.load(log).summary(kind="conv").exec_calls == 5


def test_a_parent_that_asks_for_its_child_s_log_gets_it(needs_torch, record):
    parent = f"""
        import os, subprocess, sys
        theirs = os.environ | {{"ONEDNN_VERBOSE": "1"}}
        output = subprocess.check_output([sys.executable, "-c", {CHILD!r}], env=theirs)
        print(output.count(b",exec,cpu,convolution,"))
        model(x)
    """
    assert record(parent)[1] == "5\n"


@pytest.mark.parametrize("seed", range(5))
def test_lines_are_written_whole_in_pieces_that_cannot_interleave(seed, monkeypatch):
    pick, pieces = random.Random(seed).choice, []
    lines = b"".join(b"x" * pick([0, 50, 900, 4095, 4096, 9000]) + b"\n" for _ in range(60))
    monkeypatch.setattr(os, "write", lambda _, data: pieces.append(bytes(data)) or len(data))
    descriptors.write_lines(1, lines)
    monkeypatch.undo()
    assert b"".join(pieces) == lines and all(each.endswith(b"\n") for each in pieces)
    assert all(len(each) <= 4096 or each.count(b"\n") == 1 for each in pieces)
