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
STEPS = SAMPLES / "resnet50_steps.log"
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


def test_why_spells_out_what_the_log_leaves_open(cli):
    text = " ".join(cli("why", LOG, "--no-probe").stdout.split())
    assert "a kernel in jit_brgemm_conv: unsupported format tag (by position)" in text
    assert "x64:gemm_s8u8s32:jit: unsupported post-ops" in text and "post-ops (by" not in text


def test_top_prints_few_columns_and_the_one_that_it_sorts_by(cli):
    assert "p95" not in cli("top", LOG, "--by", "kind").stdout
    assert "p95" in cli("top", LOG, "--by", "kind", "--sort", "p95_ms").stdout
    assert {"p95_ms", "gbps", "intensity"} <= set(cli("top", LOG, "--json").json["rows"][0])


def test_diff_leads_with_the_step_and_counts_the_rows_that_it_leaves_out(cli):
    runs = STEPS, SAMPLES / "resnet50_steps_channels_last.log"
    short = cli("diff", *runs).stdout
    assert short.startswith("Wall time of a step") and "aten::max_pool2d" in short
    assert short.count(" a call") == 3 and "28 more rows" in short
    assert cli("diff", *runs, "--limit", "12").stdout.count(" a call") == 12
    assert cli("diff", *runs, "--limit", "0").stdout.count(" a call") == 31


def test_doctor_leaves_later_examples_to_all_and_keeps_quoted_reasons(cli):
    short = cli("doctor", STEPS, "--no-probe").stdout
    assert "512x512x3x3" in short and "128x128x3x3" not in short and "3 more; see --all" in short
    assert "128x128x3x3" in cli("doctor", STEPS, "--no-probe", "--all").stdout
    assert "turned it down" in cli("doctor", LOG, "--no-probe").stdout


def test_help_lists_each_command_under_its_job(cli):
    faster, rest = cli("--help").stdout.split("Make a model faster:")[1].split("Read a log:")
    assert "  optimize " in faster and "  fuzz " in rest.split("Time and test kernels:")[1]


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
