import random

import pytest

from dnntool.analysis.diff import diff
from dnntool.report.html.markup import to_text
from dnntool.report.text.diff import render
from dnntool.trace import read_logs, read_text
from tests.analysis import lines as log
from tests.analysis.lines import conv, matmul, reorder, run

MODEL = [conv(channels) for channels in range(16, 176, 16)]


def timed(factors=(), *, iterations=20, everything=1.0, seed=0, extra=()):
    jitter, factors = random.Random(seed), dict(factors)
    lines = []
    for iteration in range(iterations):
        for index, info in enumerate(MODEL):
            ms = factors.get(index, 1) * everything * jitter.uniform(0.97, 1.03)
            lines.append(run(info, ms * (1 if iteration else 9)))
        lines += extra
    return log.trace(lines)


def blamed(result):
    rows = result.changes.select("problem", "status").rows()
    return {problem.split("_")[1]: status for problem, status in rows if status != "same"}


@pytest.fixture(scope="module")
def resnet(samples):
    return lambda suffix="": read_logs([samples / f"resnet50_f32_nchw{suffix}.log"])


def test_a_rerun_blames_no_kernel(resnet):
    assert diff(resnet(), resnet("_rerun")).counts["same"] == 37


def test_another_isa_matches_every_convolution(resnet):
    result = diff(resnet(), resnet("_avx2"))
    convolutions = result.changes.filter(kind="convolution")
    assert convolutions.height == 11
    assert convolutions["impl_before"].str.ends_with("avx512_core").all()
    assert convolutions["impl_after"].str.ends_with("avx2").all()
    assert result.counts["added"] == result.counts["removed"] == 0
    assert result.changes["delta_ms"].sum() == pytest.approx(
        result.after.total_ms - result.before.total_ms
    )


def test_a_regression_stands_out_of_real_noise(resnet):
    after = resnet("_rerun")
    sig = after.signatures.filter(kind="convolution")["sig"][1]
    factor = (after.events["sig"] == sig).cast(int) + 1
    result = diff(
        resnet(), after.but(events=after.events.with_columns(after.events["ms"] * factor))
    )
    assert result.changes.filter(status="slower")["sig_after"].to_list() == [sig]


def test_runs_of_different_length_compare():
    result = diff(timed(iterations=5), timed(iterations=60, seed=1))
    assert (blamed(result), result.shift, result.unit) == ({}, None, "iteration")
    assert result.before.total_ms == pytest.approx(10, rel=0.02)
    assert result.change == pytest.approx(0, abs=0.02)


def test_single_kernels_are_blamed():
    result = diff(timed(), timed({0: 1.2, 1: 0.5}, seed=1))
    assert blamed(result) == {"ic16oc16": "slower", "ic32oc32": "faster"}
    assert result.shift is None


def test_a_common_shift_is_reported_once():
    result = diff(timed(), timed({3: 2}, everything=1.4, seed=1))
    assert result.shift == pytest.approx(0.4, abs=0.02)
    assert blamed(result) == {"ic64oc64": "slower"}
    assert result.change == pytest.approx(0.54, abs=0.02)


def test_a_change_in_most_kernels_is_no_common_shift():
    result = diff(timed(), timed(dict.fromkeys(range(6), 1.5), seed=1))
    assert (result.shift, result.counts["slower"], result.counts["same"]) == (None, 6, 4)


def test_added_problems_and_calls_count_in_the_total():
    extra = [run(reorder("8x8", "ab", "ba"), 2), run(MODEL[0])]
    result = diff(timed(), timed(iterations=7, extra=extra))
    assert result.change == pytest.approx(0.3, abs=0.02)
    assert result.changes["status"][0] == "added"
    assert result.changes.select("calls_before", "calls_after").row(1) == (1, 2)
    assert diff(timed(extra=extra), timed()).changes["status"][0] == "removed"


OLD = """\
dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,src_f32::blocked:ab:f0 wei_f32::blocked:ab:f0 \
dst_f32::blocked:ab:f0,,,m128n256k512,1.5
onednn_verbose,exec,cpu,matmul,gemm:jit,undef,src_f32::blocked:ab:f0 wei_f32::blocked:ab:f0 \
dst_f32::blocked:ab:f0,attr-scratchpad:user ,,7x512:512x256:7x256,1.5
mkldnn_verbose,exec,cpu,convolution,jit:avx2,forward_training,src_f32::blocked:aBcd8b:f0 \
wei_f32::blocked:ABcd8b8a:f0 bia_undef::undef::f0 dst_f32::blocked:aBcd8b:f0,\
alg:convolution_direct,mb1_ic64oc64_ih28oh28kh3sh1dh0ph1_iw28ow28kw3sw1dw0pw1,1.5
"""


def test_problems_match_across_versions():
    new = [run(matmul()), run(matmul(7)), run(conv()), run(matmul(dtype="bf16"))]
    counts = diff(read_text(OLD), log.trace(new)).counts
    assert (counts["added"], counts["removed"]) == (1, 0)


def test_changes_name_their_layers():
    calls = log.text(log.stamped([run(conv(), 10)], start=1000))
    after = read_text(calls + "dnntool_verbose,v1,1000.000000,scope,main,net.stem,10.000000\n")
    assert diff(read_text(calls), after).changes["modules"].to_list() == [["net.stem"]]


def test_an_empty_trace_has_no_total():
    assert diff(read_text(""), timed()).change is None
    assert diff(read_text(""), read_text("")).changes.is_empty()


def test_the_gate(cli, samples, tmp_path):
    base, rerun, avx2 = (samples / f"resnet50_f32_nchw{s}.log" for s in ("", "_rerun", "_avx2"))
    assert cli("diff", base, rerun, "--fail-above", "10").returncode == 0
    done = cli("diff", rerun, avx2, "--fail-above", "10%", "--json")
    assert done.returncode == 1
    assert done.json["changes"][0]["impl_after"] == "jit:avx2"
    assert "above the limit of 10%" in done.stderr
    (tmp_path / "idle.log").write_text(log.text([log.miss(conv())]))
    done = cli("diff", base, tmp_path / "idle.log", "--fail-above", "10")
    assert (done.returncode, "no timed exec lines" in done.stderr) == (2, True)


def test_a_deeper_model_is_slower_and_not_longer():
    def model(blocks, iterations):
        block = [run(info) for info in MODEL[1:5]]
        return log.trace([run(MODEL[0]), *block * blocks] * iterations)

    assert diff(model(2, 10), model(4, 25)).change == pytest.approx(17 / 9 - 1)


def test_a_regression_shows_on_a_faster_machine():
    result = diff(timed(), timed({3: 1.3}, everything=0.7, seed=1))
    assert result.shift == pytest.approx(-0.3, abs=0.02)
    assert blamed(result) == {"ic64oc64": "slower"}
    assert "lags behind the common shift" in to_text(render(result))
    most_gain = diff(timed(), timed(dict.fromkeys(range(8), 0.5), seed=1))
    assert most_gain.counts["slower"] == 0


def test_weights_packed_once_are_removed_from_the_steady_state():
    pack, layers = run(reorder("64x64x3x3", "abcd", "Acdb16a")), [run(conv()), run(matmul())]
    always, once = log.trace([pack, *layers] * 9), log.trace([pack, *layers * 9])
    assert diff(always, once).changes.row(0, named=True)["status"] == "removed"
    assert diff(once, always).changes.row(0, named=True)["status"] == "added"


def test_creation_and_stalls_count_without_timestamps():
    quiet = log.trace([log.hit(conv()), run(conv())] * 21)
    thrashing = log.trace([log.miss(conv(), 5), run(conv())] * 21)
    stalling = log.trace([run(conv(), ms) for ms in (1, 1, 31) * 7])
    result = diff(quiet, thrashing)
    assert (result.basis, result.change) == ("execution and creation", pytest.approx(6 / 1.002 - 1))
    text = to_text(render(result))
    assert "creation 2 µs → 5 ms" in text and "no usable timestamps" in text
    result = diff(quiet, stalling)
    assert (result.basis, result.after.stall_ms) == ("execution", pytest.approx(10.5))
    assert "The second log has no create lines" in result.notes[1]


def test_rows_of_one_shape_name_their_operations():
    relu = log.relu("8x8")
    result = diff(*(log.trace([run(info)] * 5) for info in (relu, relu.replace("relu", "tanh"))))
    assert {"eltwise_relu", "eltwise_tanh"} <= set(to_text(render(result)).split())


def test_logs_of_graph_partitions_only(samples):
    lines = (samples / "cnn_graph_fusion.log").read_text().splitlines()
    text = "\n".join(line for line in lines if ",graph," in line) + "\n"
    before = read_text(text)
    after = read_text(text.replace(",cpu,100", ",cpu,200"))  # partitions get other ids
    result = diff(before, after.but(events=after.events.with_columns(after.events["ms"] * 2)))
    assert result.after.total_ms == pytest.approx(2 * result.before.total_ms)
    assert result.counts["added"] == result.counts["removed"] == 0
    assert result.changes["problem"].str.contains("4x3x64x64:32x3x3x3").any()


def test_one_tick_of_the_clock_is_no_change():
    before, after = (log.trace([run(conv(), ms)] * 50) for ms in (0.001, 0.002))
    assert diff(before, after).counts["same"] == 1


def test_fresh_pages_in_most_calls_blame_no_kernel():
    def model(first_layer):
        steps = ([run(MODEL[0], ms), *map(run, MODEL[1:])] for ms in first_layer)
        return log.trace([line for step in steps for line in step])

    reusing = model([0.45, *[0.07] * 20])
    assert blamed(diff(reusing, model([0.45, 0.07, *[0.38] * 19]))) == {}
    assert blamed(diff(reusing, model([0.8, *[0.38] * 20]))) == {"ic16oc16": "slower"}


@pytest.mark.parametrize(("version", "is_offered"), [("3.9.1", False), ("3.12.0", True)])
def test_a_common_shift_may_be_another_library(version, is_offered):
    after = log.trace([run(info, 2.4) for info in MODEL] * 5, version=version)
    text = " ".join(to_text(render(diff(log.trace([*map(run, MODEL)] * 5), after))).split())
    assert "the machine" in text
    assert ("other version of the library" in text) == is_offered


WINDOW = "mb2ic48_ih60oh30kh2sh2ph0_iw60ow30kw2sw2pw0"
CONV = "ic24oc48_ih30oh30kh3sh1dh0ph1_iw30ow30kw3sw1dw0pw1"


@pytest.mark.parametrize(
    ("kind", "impl", "old", "dtype", "new", "is_twin"),
    [
        ("pooling", "jit:avx", f"alg:pooling_max,{WINDOW}", "f32", f",alg:pooling_max,{WINDOW}", 1),
        (
            "pooling",
            "jit:avx",
            f"alg:pooling_max,{WINDOW}",
            "bf16",
            f",alg:pooling_max,{WINDOW}",
            0,
        ),
        (
            "eltwise",
            "jit:avx",
            "alg:eltwise_relu,mb2ic8ih3iw3",
            "f32",
            ",alg:eltwise_relu,2x8x3x3",
            1,
        ),
        (
            "eltwise",
            "jit:avx",
            "alg:eltwise_relu,mb2ic8ih3iw3",
            "f32",
            ",alg:eltwise_elu,2x8x3x3",
            0,
        ),
        ("softmax", "ref:any", ",mb24ic60", "f32", ",alg:softmax_accurate axis:1,24x60", 1),
        (
            "batch_normalization",
            "jit:avx",
            "flags:3,mb2ic8ih3iw3",
            "f32",
            ",flags:GS,mb2ic8ih3iw3",
            1,
        ),
        ("convolution", "jit_int8:avx2", f",mb2_g1{CONV}", "u8", f"attr-oscale:0,,mb2_{CONV}", 1),
        ("convolution", "jit_int8:avx2", f",mb2_g1{CONV}", "f32", f",,mb2_{CONV}", 0),
    ],
)
def test_a_0x_line_matches_its_later_twin(kind, impl, old, dtype, new, is_twin):
    before = read_text(f"mkldnn_verbose,exec,{kind},{impl},forward_training,fdata:nchw,{old},1\n")
    mds = f"src_{dtype}::blocked:abcd:f0 dst_{dtype}::blocked:abcd:f0"
    after = read_text(f"dnnl_verbose,exec,cpu,{kind},ref:any,forward_inference,{mds},{new},90\n")
    statuses = set(diff(before, after).changes["status"])
    assert statuses == ({"slower"} if is_twin else {"added", "removed"})
