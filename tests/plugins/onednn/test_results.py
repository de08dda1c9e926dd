"""libdnnl's results, through the engine, against the numpy references."""

import numpy as np
import pytest

from dnntool.analysis.problems import logged_problems
from dnntool.checks.conformance import conformance
from dnntool.execute.verify.compare import compare
from dnntool.execute.verify.tolerance import tolerance_for
from dnntool.model import MemoryDesc, Problem, build
from dnntool.runtime import Unimplemented
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.reference import reference
from dnntool.runtime.requests import dispatch_logged
from dnntool.runtime.trial import Trial
from dnntool.trace import read_logs, read_text
from tests.plugins.onednn.builds import both_builds, engine_of

OLD_LINES = """\
mkldnn_verbose,exec,reorder,jit:uni,undef,in:f32_nchw out:f32_nChw8c,num:1,2x16x7x9,0.012
mkldnn_verbose,exec,convolution,jit:avx2,forward_training,fsrc:nChw8c fwei:OIhw8i8o fbia:x fdst:nChw8c,alg:convolution_direct,mb2_g1ic16oc16_ih7oh7kh3sh1dh0ph1_iw9ow9kw3sw1dw0pw1,0.1
dnnl_verbose,exec,cpu,eltwise,jit:avx2,forward_training,data_f32::blocked:abcd:f0 diff_undef::undef::f0,,alg:eltwise_bounded_relu alpha:2 beta:0,2x16x7x9,0.01
dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,src_u8::blocked:ab:f0 wei_s8::blocked:ab:f0 dst_f32::blocked:ab:f0,oscale:2;,,m8n24k32,0.01
onednn_verbose,exec,cpu,softmax_v2,jit:avx2,forward_inference,src_f32::blocked:ab:f0 dst_f32::blocked:ab:f0,,alg:softmax_accurate axis:1,4x10,0.01
"""  # noqa: E501


def disagreements(engine, found, problem):
    inputs = make_inputs(problem)
    expected = reference(problem, inputs)
    outputs = Trial(engine, found, inputs).run().outputs()
    compared = (
        compare(got, expected[name], tolerance_for(found.problem, name, found.name))
        for name, got in outputs.items()
    )
    return [f"{found.name} {problem}: {each}" for each in compared if not each]


def run_log(engine, trace):
    ran, wrong = [], []
    for logged in logged_problems(trace).runnable:
        try:
            found, _ = dispatch_logged(engine, logged.problem, logged.impl)
        except Unimplemented:
            continue
        ran.append(logged)
        wrong += disagreements(engine, found, logged.problem)
    return ran, wrong


@both_builds
def test_conforms(build):
    result = conformance(engine_of(build))
    assert not result.having("failed")
    assert len(result.having("passed")) > 2 * len(result.having("skipped"))


def test_runs_all_kinds_and_agrees_with_the_references(samples):
    engine, trace = engine_of("conda"), read_logs([samples / "all_kinds.log"])
    wanted = trace.signatures
    if not engine.has_isa("avx512_core"):  # without it the library has no bf16
        wanted = wanted.filter(~wanted["mds"].str.contains("f16|f8"))
    ran, wrong = run_log(engine, trace)
    # The library reads a GRU's bf16 bias at the wrong offsets.
    assert all("vanilla_gru" in each and " bias:bf16" in each for each in wrong)
    assert len(ran) >= 0.95 * wanted.height


@both_builds
def test_runs_lines_of_old_generations(build):
    ran, wrong = run_log(engine_of(build), read_text(OLD_LINES))
    assert (len(ran), wrong) == (5, [])


def test_a_descriptor_that_the_c_api_refuses_is_refused():
    def reorder(columns):
        return build.reorder(MemoryDesc.plain((3, columns), "s4"), MemoryDesc.plain((3, columns)))

    assert engine_of("conda").dispatch(reorder(6))
    with pytest.raises(Unimplemented, match="rows of whole bytes"):
        engine_of("conda").dispatch(reorder(5))


@both_builds
def test_int8_weights_get_their_compensation(build):
    engine = engine_of(build)
    problem = Problem.parse(
        "convolution,forward_inference,src:s8::blocked:acdb::f0 wei:s8:a:any:any::f0 "
        "dst:s32::blocked:acdb::f0,attr-zero-points:src0:0,alg:convolution_direct,"
        "mb1_ic16oc16_ih5oh5kh3sh1dh0ph1_iw5ow5kw3sw1dw0pw1"
    )
    found = next(each for each in engine.offers(problem) if each.problem["weights"].flags)
    assert found.size_of("weights") > found.problem["weights"].nbytes
    assert not disagreements(engine, found, problem)


@both_builds
def test_a_matmul_with_runtime_dimensions_takes_any_sizes(build):
    open_rows = MemoryDesc((-1, 4), "f32", "ab")
    primitive = engine_of(build).create(build_matmul(open_rows))
    weights = np.arange(12, dtype="f").reshape(4, 3)
    for rows in 2, 7:
        src, dst = np.ones((rows, 4), "f"), np.empty((rows, 3), "f")
        primitive.execute(src=src, weights=weights, dst=dst)
        assert (dst == src @ weights).all()


def build_matmul(src):
    return build.matmul(src, MemoryDesc.plain((4, 3)), MemoryDesc((-1, 3), "f32", "ab"))


@both_builds
def test_the_librarys_scratchpad_overrun_harms_no_other_buffer(build, samples):
    engine = engine_of(build)
    problem = logged_problems(read_logs([samples / "scratchpad_overrun.log"])).runnable[0].problem
    bystanders = [engine.allocate(1 << 17, 64) for _ in range(20)]
    trial = Trial(engine, problem.as_requested()).run()
    assert not any(buffer.any() for buffer in bystanders)
    assert (trial.memory["src"].read() == trial.inputs["src"]).all()


def test_grouped_scales_and_zero_points_of_4_bit_weights():
    engine = engine_of("conda")
    problem = Problem.parse(
        "matmul,undef,src:f32::blocked:ab::f0 wei:u4::blocked:ab::f0 dst:f32::blocked:ab::f0,"
        "attr-fpmath:strict:true attr-scales:wei:3:f32:32x1 attr-zero-points:wei:3:u4:32x1,,"
        "4x128:128x64"
    )
    assert not disagreements(engine, engine.dispatch(problem), problem)


@pytest.mark.parametrize("eps", [1e-5, 0.5])
def test_values_that_logs_omit_reach_the_library(eps):
    src, dst = np.array([[1, 3]], "f"), np.empty((1, 2), "f")
    problem = build.layer_normalization(
        MemoryDesc.plain((1, 2)), "", eps=eps, prop="forward_inference"
    )
    engine_of("wheel").create(problem).execute(src=src, dst=dst)
    assert dst[0, 1] == pytest.approx((1 + eps) ** -0.5, rel=1e-5)
