import os
from threading import Event

import pytest
from rich.console import Console

from dnntool.analysis.problems import logged_problems
from dnntool.errors import DnntoolError
from dnntool.lab.replay import replay
from dnntool.model.isa import from_description
from dnntool.report.text.replay import render
from dnntool.runtime import Implementation, Observer, get_engine
from dnntool.trace import read_logs, read_text
from tests import cpu

HEADER = """\
onednn_verbose,v1,info,oneDNN v3.9.1 (commit abc)
onednn_verbose,v1,info,cpu,runtime:OpenMP,nthr:1
onednn_verbose,v1,info,cpu,isa:Intel AVX2
"""
ONCE = {"warmup": 0, "repeats": 1, "in_process": True}


def line(info, ms=1.0, op="exec"):
    return f"onednn_verbose,v1,primitive,{op},cpu,{info},{ms}\n"


def relu(dims="4x5", ms=1.0, op="exec"):
    info = "eltwise,jit:avx2,forward_inference,data:f32::blocked:ab::f0,,alg:eltwise_relu"
    return line(f"{info} alpha:0 beta:0,{dims}", ms, op)


def shown(result):
    console = Console(width=200)
    with console.capture() as captured:
        console.print(render(result))
    return captured.get()


class Calls(Observer):
    def __init__(self):
        self.calls = []

    def before_execute(self, call):
        self.calls.append((call.problem, call.primitive.problem, call.primitive.engine.threads))


def test_all_kinds(cli, samples):
    done = cli(
        "replay", samples / "all_kinds.log", "-e", "numpy", "--json", "--repeats", 1, "--warmup", 0
    )
    assert (done.returncode, done.json["failed"]) == (0, [])
    reasons = [each["reason"] for each in done.json["skipped"] if each["kind"] != "rnn"]
    assert reasons == ["unsupported attribute: dropout"] * 2
    assert (len(done.json["replayed"]), len(done.json["skipped"])) == (601, 4)
    assert all(each["ms"] > 0 and each["problem"] for each in done.json["replayed"])


def test_distinct_problems_costliest_first():
    log = relu("9x9", 9, "create:cache_miss") + relu(ms=4) + relu("2x2", 1) * 2 + relu("2x2", 7)
    found = logged_problems(read_text(log))
    rows = [(p.shape, p.calls, p.total_ms, p.median_ms) for p in found.runnable]
    assert rows == [("2x2", 3, 9, 1), ("4x5", 1, 4, 4), ("9x9", 0, 0, None)]
    assert logged_problems(read_text(log), 1).left_out == 2


def test_statistics_warm_up_and_threads(monkeypatch):
    clock = iter([0, 0.5, 0, 0.001, 0, 0.002, 0, 0.004, 0, 0.005, 0, 0.1])
    monkeypatch.setattr("dnntool.runtime.trial.perf_counter", lambda: next(clock))
    with Calls() as seen:
        result = replay(read_text(HEADER + relu(ms=2) * 3), "numpy", warmup=1, repeats=5)
    [row] = result.to_json()["replayed"]
    assert [threads for *_, threads in seen.calls] == [1] * 6
    figures = [row[key] for key in ("ms", "min_ms", "max_ms", "spread", "ratio", "logged_ms")]
    assert figures == pytest.approx([4, 1, 100, 0.75, 2, 2])
    assert "12 ms here and 6 ms in the log (2.00×)" in shown(result)


@pytest.mark.parametrize("queued_ms", [0, 1e9])
def test_a_busy_machine_is_pointed_out(monkeypatch, queued_ms):
    monkeypatch.setattr("dnntool.lab.replay.timing.queued_ms", iter([0, queued_ms]).__next__)
    result = replay(read_text(relu()), "numpy", **ONCE)
    assert result.to_json()["replayed"][0]["disturbed"] == bool(queued_ms)
    assert ("busy during 1 problem" in shown(result)) == bool(queued_ms)


def test_runtime_dimensions_are_created_as_such():
    descs = "src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"
    info = f"matmul,gemm:jit,undef,{descs},,runtime_dims_masks:1:0"
    log = line(f"{info},*x3:3x4", op="create:cache_miss") + line(f"{info},7x3:3x4")
    with Calls() as seen:
        result = replay(read_text(log), "numpy", **ONCE)
    assert [(str(ran.shape), str(made.shape)) for ran, made, _ in seen.calls] == [
        ("7x3:3x4", "*x3:3x4")
    ]
    assert not result.skipped
    assert (
        "given at execution"
        in replay(read_text(line(f"{info},*x3:3x4")), "numpy").skipped[0].reason
    )


def test_too_big_is_refused_before_allocation():
    engine, asked = get_engine("numpy"), []
    engine.allocator = asked.append
    result = replay(read_text(relu("1000000x1000000")), engine)
    assert "too big for memory" in result.skipped[0].reason
    assert not asked
    small = read_text(relu("100x100"))
    assert replay(small, "numpy", memory_limit=100_000).skipped
    assert replay(small, "numpy", memory_limit=1_000_000, **ONCE).replayed


def test_a_failing_kernel_does_not_end_the_run():
    engine = get_engine("numpy")

    @engine.register
    class Broken(Implementation):
        name, kind = "mine:[bold]", "eltwise"

        def execute(self, call):
            call.write("dst", call.read("src")[3])

    result = replay(read_text(relu("2x2", 5) + relu("4x5")), engine, **ONCE)
    assert [each.logged.shape for each in (*result.failed, *result.replayed)] == ["2x2", "4x5"]
    assert result.failed[0].reason.startswith("IndexError")
    assert "mine:[bold] (log: jit:avx2)" in shown(result)


def test_progress_and_cancel():
    cancel, steps = Event(), []

    def progress(done, total, text):
        steps.append((done, total, text))
        if done == 1:
            cancel.set()

    trace = read_text(relu("1x1", 3) + relu("2x2", 2) + relu("3x3", 1))
    result = replay(trace, "numpy", progress=progress, cancel=cancel, **ONCE)
    assert steps == [(0, 3, "eltwise 1x1"), (1, 3, "eltwise 2x2")]
    assert (len(result.replayed), result.left_out, result.cancelled) == (1, 2, True)


def test_forcing_an_implementation():
    trace = read_text(relu())
    assert replay(trace, "numpy", impl="ref:any", **ONCE).replayed[0].impl == "ref:any"
    assert "it has simple:ufunc, ref:any" in replay(trace, "numpy", impl="jit").skipped[0].reason
    with pytest.raises(DnntoolError, match="repeats must be at least 1"):
        replay(trace, repeats=0)


def test_says_how_the_engine_differs():
    notes = replay(read_text(HEADER + relu()), get_engine(isa="sve"), threads=2, **ONCE).notes
    assert notes == (
        "The log is from oneDNN 3.9.1; this is the numpy engine.",
        "The log's ISA is avx2; this engine's is sve.",
        "The log's thread count is 1; here it is 2.",
    )
    assert len(replay(read_text(HEADER + relu()), get_engine(isa="avx2"), **ONCE).notes) == 1


@pytest.mark.parametrize(
    ("described", "name"),
    [
        ("Intel AVX-512 with Intel DL Boost and bfloat16 support", "avx512_core_bf16"),
        ("Intel AVX-512 with float16, Intel DL Boost and bfloat16 support", "avx512_core_fp16"),
        ("Intel AVX10.1 and Intel AMX with bfloat16 and 8-bit integer support", "avx512_core_amx"),
        ("Intel AVX10.1 and Intel AMX with bfloat16, float16 and 8-bit", "avx512_core_amx_fp16"),
        ("Intel AVX2 with Intel DL Boost", "avx2_vnni"),
        ("avx512_core_bf16", "avx512_core_bf16"),
    ],
)
def test_isa_names(described, name):
    assert from_description(described) == name


def test_libdnnl_picks_what_the_log_had(samples):
    library = os.environ.get("DNNTOOL_TEST_LIBDNNL") or pytest.skip("DNNTOOL_TEST_LIBDNNL is unset")
    engine = get_engine("onednn", lib=library, isa="avx2")
    result = replay(read_logs([samples / "resnet50_f32_nchw_avx2.log"]), engine, top=8, **ONCE)
    assert [each.impl for each in result.replayed] == [e.logged.impl for e in result.replayed]
    assert len(result.replayed) == 8
    version, *others = result.notes
    assert version == f"The log is from oneDNN 3.12.0; this is {engine.version}."
    if cpu.has(cpu.AVX512):
        (isa,) = others
        assert isa.startswith("The ISA is limited to the log's, avx2")


def test_command(cli, samples, tmp_path):
    done = cli("replay", samples / "lstm_f32.log", "--kind", "rnn")
    assert done.returncode == 0
    assert "12 replayed, 0 skipped" in done.stdout
    assert "no problem passes" in cli("replay", "-", "--kind", "matmul", input=relu()).stderr
    done = cli("replay", "-", input="onednn_verbose,v1,primitive,error,cpu,it broke\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no exec or create line" in done.stderr
