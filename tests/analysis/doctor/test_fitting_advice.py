"""Rules for excerpts and odd kernels, each with a clean twin, and remedies in each setting."""

import pytest

from dnntool.analysis.doctor import doctor
from dnntool.analysis.doctor.gpu_errors import decode
from dnntool.trace import read_text
from tests.analysis import lines as log
from tests.analysis.lines import conv, findings, hit, matmul, miss, relu, reorder, run

PACK = run(reorder("64x64x3x3", "abcd", "Acdb16a"), 1)


def notes(lines, **about):
    return " ".join(doctor(log.trace(lines, **about)).notes)


def test_a_convolution_on_a_gemm():
    assert "gemm-fallback" in findings([run(conv(impl="x64:gemm:jit"), 10)])
    assert findings([run(conv(impl="gemm:acl"), 10)], isa="AArch64 SVE (256 bits)") == {}
    assert findings([run(conv(impl="x64:gemm:jit"), 10), run(matmul(), 100)]) == {}


def test_a_matmul_on_a_gemm_is_a_fault_only_beside_a_faster_twin():
    slow, fast = run(matmul(impl="gemm:jit").replace(":ab:", ":ba:", 1), 10), run(matmul(), 2)
    assert findings([slow]) == {}
    finding = findings([slow, fast])["gemm-fallback"]
    assert finding.cost_ms == pytest.approx(8)
    assert "src in layout ab, not ba" in finding.remedy


@pytest.mark.parametrize(("ms", "is_found"), [(2, True), (0.5, False)])
def test_a_reorder_that_outweighs_its_kernel(ms, is_found):
    lines = [run(reorder("1x64x28x28", "abcd", "acdb"), ms), run(conv(), 1)] * 5
    assert list(findings(lines)) == (["costly-reorders"] if is_found else [])


def test_packing_in_a_single_pass():
    assert "cannot show" in findings([PACK, run(conv())])["weight-reorders"].message
    assert findings([PACK, run(conv(), 20)]) == {}
    assert findings([PACK, *[run(conv(), 0.1)] * 5]) == {}


@pytest.mark.parametrize(
    ("ms", "dtype", "is_found"), [(50, "f32", 1), (3, "f32", 0), (50, "s8", 0)]
)
def test_a_layer_far_slower_than_its_like(ms, dtype, is_found):
    times = {48: 0.6, 64: ms, 80: 1.5}
    lines = [run(conv(channels, dtype=dtype), each) for channels, each in times.items()] * 3
    assert ("slow-layer" in findings(lines)) == is_found


def test_a_cold_first_call_is_no_slow_layer():
    assert findings([run(conv(64), 90), run(conv(48), 0.6), run(conv(80), 1.5)]) == {}


def test_int8_saturates_only_without_vnni():
    lines = [run(matmul(dtype="s8"))]
    assert "saturate" in notes(lines)
    assert "saturate" not in notes(lines, isa="Intel AVX2 with Intel DL Boost")
    assert "saturate" not in notes([run(matmul())])


def test_one_pass_says_what_it_cannot_show():
    assert "no loop" in notes([run(conv()), run(matmul())])
    assert "no loop" not in notes([run(conv()), run(matmul())] * 3)


def test_tiny_calls_with_no_header():
    def noted(ms):
        return " ".join(doctor(read_text(log.text([run(relu("1x8x4x4"), ms)] * 4))).notes)

    assert "number of threads" in noted(0.5)
    assert "number of threads" not in noted(0.004)


def test_creating_twice_is_not_creating_for_each_call():
    assert findings([miss(conv()), hit(conv(), 20), run(conv())]) == {}
    assert "slow-create" in findings([miss(conv()), *[hit(conv(), 20), run(conv())] * 4])


@pytest.mark.parametrize(
    ("runtime", "framework", "control"),
    [
        ("OpenMP", "", "OMP_NUM_THREADS"),
        ("threadpool", "", "thread pool"),
        ("TBB", "", "tbb::"),
        ("OpenMP", "PyTorch 2.13.0", "torch.set_num_threads"),
    ],
)
def test_threads_are_set_where_the_program_sets_them(runtime, framework, control):
    text = log.text([*log.header(threads=64), *[run(relu("1x8x4x4"), 0.5)] * 30])
    recorded = f"dnntool_verbose,v1,info,framework:{framework}\n" if framework else ""
    (finding,) = doctor(read_text(recorded + text.replace("OpenMP", runtime)))
    known = ("OMP_NUM_THREADS", "thread pool", "tbb::", "torch.set_num_threads")
    assert [each for each in known if each in finding.remedy] == [control]
    assert ("dnntool optimize" in finding.remedy) == bool(framework)


@pytest.mark.parametrize(("plain", "is_advised"), [("abcd", True), ("acdb", False)])
def test_channels_last_is_advised_only_for_tensors_that_are_not(plain, is_advised):
    there, back = (
        run(reorder("1x64x28x28", *tags).replace(",,,", ",attr-scratchpad:user,,"))
        for tags in ((plain, "aBcd16b"), ("aBcd16b", plain))
    )
    lines = [there, run(conv(tag="aBcd16b")), back] * 6
    assert ("channels_last" in findings(lines)["layout-round-trip"].remedy) == is_advised


@pytest.mark.parametrize(
    ("version", "switch"),
    [("0.21.0", "MKLDNN_VERBOSE=2"), ("2.7.0", "ONEDNN_VERBOSE=2"), ("3.9.1", "VERBOSE=all")],
)
def test_the_logging_switch_is_one_that_the_version_reads(version, switch):
    assert switch in notes([run(conv())], version=version)


def test_tune_is_offered_only_for_what_it_can_run():
    slow = conv(impl="ref:any")
    assert "dnntool tune" in findings([run(slow)])["reference-fallback"].remedy
    assert "dnntool tune" not in findings([run("gpu" + slow[3:])])["reference-fallback"].remedy


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("ocl,errcode -4", "CL_MEM_OBJECT_ALLOCATION_FAILURE"),
        ("level_zero,errcode 1879048193", "ZE_RESULT_ERROR_DEVICE_LOST"),
        ("level_zero,errcode 0x78000001,src/a.cpp:5", "ZE_RESULT_ERROR_UNINITIALIZED"),
        ("ocl,errcode -9999", None),
        ("runtime,no device,src/a.cpp:5", None),
    ],
)
def test_gpu_error_codes(text, name):
    assert getattr(decode(text), "name", None) == name
