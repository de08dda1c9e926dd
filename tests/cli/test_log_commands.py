import csv
import gzip
import io
import os
import signal
import subprocess
import sys
import time

import pytest

import dnntool
from tests.trace.support import CASES, REORDER, SAMPLES, exec_line

LOG = SAMPLES / "cnn_int8_ref_fallback_avx2.log"
DNNTOOL = [sys.executable, "-m", "dnntool"]


def test_json_is_what_python_gives(cli):
    trace = dnntool.load(LOG)
    assert cli("summary", LOG, "--json").json["by_kind"] == trace.summary().to_json()["by_kind"]
    rows = cli("top", LOG, "--by", "kind,impl", "--dtype", "u8", "--json").json["rows"]
    assert rows == trace.top("kind,impl", dtype="u8").rows.to_dicts()
    (decision,) = cli("why", LOG, "21", "--json").json["decisions"]
    assert (decision["impl"], decision["rejected"][-1]["reason"]) == (
        "ref:any",
        "unsupported post-ops",
    )


def test_why_says_what_is_only_a_guess_and_how_to_record(cli):
    assert "linked only by its position" in cli("why", LOG).stdout
    assert "ONEDNN_VERBOSE=all" in cli("why", SAMPLES / "lstm_f32.log").stdout


def test_compressed_standard_input(cli):
    done = cli("summary", "-", "--json", input=gzip.compress(exec_line().encode()), text=False)
    assert done.json["exec_calls"] == 1


def test_errors_alone_are_a_valid_log_and_cut_lines_are_located(cli):
    done = cli("summary", CASES / "gpu-ocl-error.log", CASES / "cut-last-line.log")
    assert done.returncode == 0
    assert "CL_OUT_OF_RESOURCES" in done.stdout
    assert "cut-last-line.log:10" in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["summary", os.devnull], "ONEDNN_VERBOSE"),
        (["summary", "missing.log"], "no such file"),
        (["summary", "/proc/self/mem"], "cannot read /proc/self/mem"),
        (["sumary", LOG], "Did you mean summary?"),
        (["top", LOG, "--by", "colour"], "unknown field 'colour'"),
        (["top", LOG, "--match", "("], "not a regular expression"),
        (["top", LOG, "--source", "rank9"], "no source is called"),
        (["top", SAMPLES / "all_kinds.log", "--since", "1s"], "needs timestamps"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(cli, args, message):
    done = cli(*args)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_text_from_a_log_stays_text(cli):
    log = exec_line(info=REORDER.replace("jit:uni", "=cmd()[bold]x\x07\x9b"))
    for command in ("summary", "top", "why"):
        shown = cli(command, "-", input=log).stdout
        assert "=cmd()[bold]x\\x07\\x9b" in shown
    (row,) = csv.DictReader(io.StringIO(cli("top", "-", "--csv", input=log).stdout))
    assert row["impl"].startswith("'=cmd()")


@pytest.mark.parametrize("form", [[], ["--json"], ["--csv"]])
def test_a_closed_pipe_is_silent_and_a_full_disk_is_named(form):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*DNNTOOL, "top", LOG, *form], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
    with open("/dev/full", "w") as full:
        done = subprocess.run([*DNNTOOL, "top", LOG, *form], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"dnntool: No space left on device\n")


@pytest.mark.parametrize("idle", [0, 0.5], ids=["busy", "waiting for more"])
def test_ctrl_c_while_reading(idle):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*DNNTOOL, "summary", "-"], **pipes) as process:
        process.stdin.write(exec_line().encode() * 100_000)  # returns once most has been read
        time.sleep(idle)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"")


@pytest.mark.parametrize("command", ["summary", "top", "why", "doctor"])
def test_headless_commands_load_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dnntool", command, LOG],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "polars" in loaded
    assert not loaded & {"textual", "matplotlib", "dnntool_numpy"}


def test_piped_tables_have_no_trailing_spaces(cli, samples):
    text = cli("why", samples / "cnn_int8_ref_fallback_avx2.log").stdout
    assert "rejected" in text
    assert " \n" not in text
