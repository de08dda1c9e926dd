"""Uses each dependency once. scripts/test-versions runs this on the oldest and newest of them."""

import asyncio
import gzip

import pytest

from dnntool.runtime import EngineUnavailable, get_engine
from dnntool.trace.read.follow import LogFeed
from dnntool_tui.app import DnntoolApp
from dnntool_tui.session import Session
from tests.tui.driving import screen_text, settle

COPIES = 20


@pytest.fixture
def log(samples):
    return samples / "resnet50_f32_nchw.log"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_log_of_several_mebibytes_adds_up(cli, log, tmp_path, pack):
    text = log.read_text() * COPIES
    times = [float(line.rpartition(",")[2]) for line in text.splitlines() if ",exec," in line]
    assert len(text) > 2 << 20
    (tmp_path / "large.log").write_bytes(pack(text.encode()))
    totals = cli("summary", tmp_path / "large.log", "--json").json
    assert (totals["exec_calls"], totals["exec_ms"]) == (len(times), pytest.approx(sum(times)))


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("top", "convolution"),
        ("why", "ref:any"),
        ("doctor", "reference-fallback"),
        ("export --to html", "<svg"),
        ("export --to perfetto", "traceEvents"),
    ],
)
def test_log_commands(cli, samples, command, shown):
    done = cli(*command.split(), samples / "cnn_int8_ref_fallback_avx2.log")
    assert done.returncode == 0 and shown in done.stdout, done.stderr


def test_a_rerun_passes_the_gate(cli, log):
    assert cli("diff", log, log, "--fail-above", "5").returncode == 0


def test_the_ui_opens(log):
    async def look():
        app = DnntoolApp(Session(LogFeed([str(log)])))
        async with app.run_test(size=(140, 40)) as pilot:
            await settle(pilot)
            await pilot.press("2")
            await settle(pilot)
            return screen_text(app)

    assert "convolution" in asyncio.run(look())


@pytest.mark.parametrize("engine", ["numpy", "onednn", "opencl"])
def test_each_engine_computes_right(cli, engine):
    try:
        get_engine(engine)
    except EngineUnavailable as error:
        pytest.skip(str(error))
    done = cli("conformance", "matmul/bias", "matmul/bf16", "--engine", engine)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_log_is_replayed_tuned_and_checked_on_onednn(cli, samples):
    log = samples / "scratchpad_overrun.log"
    healthy = log, "--match", "ic16oc16", "--json"
    assert len(cli("replay", *healthy, "--repeats", 1).json["replayed"]) == 1
    assert cli("tune", *healthy, "--budget", 3).json["engine"] == "onednn"
    done = cli("check", log, "--json")
    assert done.returncode == 1
    assert [finding["rule"] for finding in done.json["findings"]] == ["scratchpad-overrun"]
