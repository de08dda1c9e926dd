import pytest

import dnntool
from dnntool.analysis.select import select
from dnntool.runtime import EngineUnavailable, get_engine
from dnntool.trace import Selection
from tests import cpu
from tests.checks.kernels import RELU, only_finding, relu
from tests.plugins.onednn.builds import path_of


def test_the_overrun_in_libdnnl_is_found_from_its_log_line(check, samples, libdnnl):
    result = check(samples / "scratchpad_overrun.log", libdnnl)
    finding = only_finding(result)
    assert finding.rule == "scratchpad-overrun"
    assert "ic3oc16" in finding.details["problem"]
    assert ["ic16oc16" in case.problem for case in result.passed] == [True]


def test_libdnnl_raises_no_false_alarm(check, samples, libdnnl):
    trace = dnntool.load(samples / "all_kinds.log")
    result = check(select(trace, Selection.of(kind="softmax,pooling,prelu")), libdnnl)
    assert not result.findings
    assert len(result.passed) >= (65 if cpu.has(cpu.AVX512) else 33)  # many are bf16


@pytest.fixture
def device():
    try:
        return get_engine("opencl")
    except EngineUnavailable as error:
        pytest.skip(str(error))


def test_on_a_device_guards_are_skipped_and_not_passed(check, device):
    (case,) = check(RELU, device).passed
    assert set(case.ran) == {"poison", "stack", "reference", "calls", "state"}
    assert "device memory" in case.not_run["guard"]
    assert check(RELU, device, checks="guard").skipped


def test_on_a_device_changed_inputs_and_uninitialised_reads_are_found(check, device):
    def add_old(call):
        call.write("dst", call.read("dst") + call.scratch("tmp").read())

    changes = relu(after=lambda call: call.write("src", 0))
    assert only_finding(check(RELU, device, impl=changes)).rule == "input-modified"
    reads = relu(after=add_old, book={"tmp": RELU["src"]})
    assert only_finding(check(RELU, device, impl=reads)).details["buffer"] == "tmp"


def test_threads_that_openmp_replaces_in_each_call_are_no_leak(check):
    problem = (
        "deconvolution,backward_weights,src:f32::blocked:abc::f0 wei:f32:a:any:any::f0 "
        "bia:f32::blocked:a::f0 dst:f32::blocked:abc::f0,,alg:deconvolution_direct,"
        "mb1_ic17oc2_iw2ow2kw2sw1dw0pw0"
    )
    result = check(problem, lib=path_of("conda"), impl="all", checks="state", threads=7)
    assert result.ok


SOUND = {
    "gradients through saturated gates that are kept in bf16": (
        "rnn,backward,src_layer:bf16::blocked:abc::f0 src_iter:bf16::blocked:abcd::f0 "
        "wei_layer:bf16:a:any:any::f0 wei_iter:bf16:a:any:any::f0 bias:f32::blocked:abcd::f0 "
        "dst_layer:bf16::blocked:abc::f0 dst_iter:bf16::blocked:abcd::f0 "
        "diff_src_layer:f32::blocked:abc::f0 diff_src_iter:f32::blocked:abcd::f0 "
        "diff_wei_layer:f32:a:any:any::f0 diff_wei_iter:f32:a:any:any::f0 "
        "diff_bias:f32::blocked:abcd::f0 diff_dst_layer:f32::blocked:abc::f0 "
        "diff_dst_iter:f32::blocked:abcd::f0,,alg:vanilla_lstm "
        "direction:unidirectional_left2right activation:undef flags:,l1t31mb51sic1slc1dhc1dic1"
    ),
    "ties that an interpolation misses by a rounding": (
        "resampling,forward_inference,src:s8::blocked:abcd::f0 dst:s8::blocked:abcd::f0,,"
        "alg:resampling_linear,mb7ic16_ih3oh2_iw4ow10"
    ),
    "a reorder that adds the old destination with its zero point": (
        "reorder,undef,src:f32::blocked:ab::f0 dst:s8::blocked:ab::f0,"
        "attr-zero-points:dst:0 attr-post-ops:sum:0.5,,3x20"
    ),
    "a gemm that starts from the destination": (
        "convolution,forward_inference,src:f32::blocked:abc::f0 wei:f32::blocked:abc::f0 "
        "bia:undef::undef::: dst:f32::blocked:abc::f0,attr-post-ops:sum,alg:convolution_direct,"
        "mb4_ic165oc3_iw2ow1kw2sw1dw0pw0"
    ),
    "in place, where the library's layout ends in a gap": (
        "sum,undef,src:f32::blocked:abcd:14x7x1x1:f0 src:f32::blocked:abcd::f0 "
        "dst:f32:a:any:any::f0,,scales:1:0.5,1x2x1x1"
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_the_library_may_do_is_no_finding(check, libdnnl, name):
    if "bf16" in name:
        cpu.require(cpu.AVX512)
    result = check(SOUND[name], libdnnl, impl="all", threads=3, seed=11)
    assert result.ok, [finding.message for finding in result.findings]


def test_threads_that_start_and_end_in_each_call_are_no_leak(check, libdnnl):
    problem = (
        "convolution,backward_weights,src:f32::blocked:abcd::f0 wei:f32:a:any:any::f0 "
        "bia:f32::blocked:a::f0 dst:f32::blocked:abcd::f0,,alg:convolution_direct,"
        "g3mb4_ic96oc3_ih3oh1kh3sh1dh0ph0_iw9ow7kw3sw1dw0pw0"
    )
    assert check(problem, libdnnl, impl="all", threads=7, checks="state").ok


def test_an_output_that_overlaps_itself_is_skipped(check):
    text = "reorder,undef,src:f32::blocked:ab::f0 dst:f32::blocked:ab:{}x1:f0,,,3x4"
    assert "one address" in check(text.format(3), "numpy").skipped[0].reason
    assert check(text.format(5), "numpy").ok
