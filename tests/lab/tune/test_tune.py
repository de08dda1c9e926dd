import threading

import pytest
from rich.console import Console

from dnntool.errors import DnntoolError
from dnntool.lab.tune import tune
from dnntool.report.text.tune import render
from dnntool.runtime import Engine
from dnntool.trace import read_text
from tests import cpu
from tests.lab.tune import kernels
from tests.plugins.onednn.builds import path_of

LINE = (
    "onednn_verbose,v1,primitive,exec,cpu,eltwise,{},forward_inference,data:f32::blocked:ab::f0,,"
    "alg:eltwise_relu alpha:0 beta:0,8x8,{}\n"
)
AMPLE = {"budget": 600}


def engine_with(*classes):
    engine = Engine()
    for cls in reversed(classes):
        engine.register(cls)
    return engine


def log(impl, *times):
    return read_text("".join(LINE.format(impl, ms) for ms in times))


def text_of(result):
    console = Console(width=200, record=True)
    console.print(render(result))
    return console.export_text()


def test_only_a_right_candidate_wins_and_faults_are_reported():
    planted = kernels.Idle, kernels.Wrong, kernels.Raises, kernels.Crashes
    steps = []
    result = tune(
        log("slow", 900, 100, 100),
        engine_with(kernels.Slow, *planted, kernels.Right),
        progress=lambda *step: steps.append(step),
        **AMPLE,
    )
    (tuned,) = result.problems
    assert (tuned.picked.impl, tuned.best.impl, tuned.best.change) == ("slow", "right", None)
    reasons = {each.impl: each.reason for each in tuned.dropped}
    assert reasons.keys() == {"idle", "wrong", "raises", "crashes"}
    assert reasons["idle"].startswith("wrong dst") and reasons["wrong"].startswith("wrong dst")
    assert "IndexError: planted" in reasons["raises"] and "SIGABRT" in reasons["crashes"]
    assert 200 < result.saving_ms < 300  # of three calls at their median, not of the cold one
    assert steps[0][:2] == (0, 1) and steps[-1][:2] == (1, 1)
    assert "Projected saving" in text_of(result)


def test_a_stall_in_the_log_is_not_projected_as_a_saving():
    result = tune(log("slow", 1e6), engine_with(kernels.Slow, kernels.Right), **AMPLE)
    assert 0 < result.saving_ms < result.problems[0].picked.ms


def test_a_candidate_is_not_blamed_for_the_one_before():
    result = tune(log("spoils", 1), engine_with(kernels.Spoils, kernels.Right), **AMPLE)
    assert "right" in [each.impl for each in result.problems[0].candidates]


def test_no_saving_is_claimed_when_the_pick_is_the_best():
    result = tune(log("[red]right", 1), engine_with(kernels.Right, kernels.Slow), **AMPLE)
    (tuned,) = result.problems
    assert tuned.best is None and result.saving_ms == 0
    assert [each.verdict for each in tuned.candidates if each.impl == "slow"] == ["slower"]
    assert "the log ran [red]right" in text_of(result)


def test_the_budget_ends_a_kernel_that_hangs():
    result = tune(log("hangs", 1), engine_with(kernels.Hangs), budget=2)
    assert not result.problems
    assert "time budget" in result.skipped[0].reason


def test_cancel_ends_a_kernel_that_hangs():
    cancel = threading.Event()
    threading.Timer(1, cancel.set).start()
    result = tune(log("hangs", 1), engine_with(kernels.Hangs), cancel=cancel, budget=7200)
    assert result.cancelled and result.skipped[0].reason == "cancelled"


@pytest.mark.parametrize("option", [{"top": 0}, {"budget": float("nan")}, {"threads": -1}])
def test_bad_options_are_named(option):
    with pytest.raises(DnntoolError, match=next(iter(option))):
        tune(log("right", 1), engine_with(kernels.Right), **option)


def test_finds_the_way_out_of_the_plain_layout_convolution(cli, samples):
    cpu.require(cpu.AVX512)
    log = samples / "capi_plain_layouts_v3_13.log"
    done = cli("tune", log, "--lib", path_of("conda"), "--top", 1, "--budget", 600, "--json")
    (problem,) = done.json["problems"]
    assert problem["picked"]["impl"] == "jit_uni_ncsp:conv+ref:any"
    wins = {(c["change"], c["impl"]) for c in problem["candidates"] if c["verdict"] == "faster"}
    assert (None, "x64:gemm:jit") in wins
    assert "any layouts" in dict(wins)
    assert done.json["saving_share"] > 0.9


def test_runs_on_the_numpy_engine_and_says_what_it_skipped(cli, samples):
    options = "--kind", "rnn", "--match", "u8:|lbr_gru", "--budget", 3, "--json"
    done = cli("tune", samples / "all_kinds.log", "--engine", "numpy", *options)
    assert done.json["problems"][0]["picked"]["ms"] > 0
    assert {each["kind"] for each in done.json["skipped"]} == {"rnn"}


def test_an_unknown_id_is_bad_usage(cli, samples):
    done = cli("tune", samples / "lstm_f32.log", "--engine", "numpy", "--id", 9999)
    assert done.returncode == 2 and "9999" in done.stderr
