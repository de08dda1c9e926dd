import csv
import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnntool
from dnntool.errors import NotationError
from dnntool.model import Attributes, MemoryDesc, Problem, Quantization, impl, layout, post_ops
from dnntool.model.memory import parse_desc
from tests.trace.support import CASES, SAMPLES

REAL = dnntool.load(SAMPLES).signatures.filter(component="primitive")
FIELDS = ("kind", "prop", "mds", "attrs", "aux", "problem")


def test_real_problems_print_as_they_were_logged():
    for fields in REAL.select(FIELDS).rows():
        problem = Problem.from_fields(*fields)
        assert problem.fields == fields
        assert Problem.parse(str(problem)) == problem
        if problem.kind != "rnn":
            assert all(argument.desc.has_layout for argument in problem.arguments.values())


def test_problems_of_every_generation_get_dimensions():
    trace = dnntool.load(CASES)
    for sig in trace.signatures.filter(component="primitive")["sig"]:
        problem = trace.problem(sig)
        assert not problem.not_understood
        assert problem["dst"].elements > 0
        assert Problem.parse(str(problem)) == problem


def test_operations_are_counted_as_benchdnn_counts_them():
    rows = list(csv.DictReader(Path(__file__).with_name("benchdnn_flops.csv").read_text().split()))
    counted = [Problem.from_fields(r["kind"], "undef", "", "", "", r["problem"]) for r in rows]
    assert [f"{problem.flops:g}" for problem in counted] == [row["ops"] for row in rows]


def test_bytes_count_a_summed_destination_twice_and_no_padding():
    mds = "src:s4::blocked:ab::f0 dst:f32:p:blocked:aB16b::f0"
    assert Problem.parse(f"reorder,undef,{mds},attr-post-ops:sum,,2x3").nbytes == 3 + 2 * 24


@pytest.mark.parametrize(
    ("text", "name", "desc"),
    [
        ("fwei:gOIhw8i8o", "wei", MemoryDesc((), "unknown", "aBCde8c8b")),
        ("in:f32_hwio", "src", MemoryDesc((), "f32", "cdba")),
        ("diff_src_f8_e5m2::blocked:ab:f0", "diff_src", MemoryDesc((), "f8_e5m2", "ab")),
        ("src_f32::blocked:ab:64x1:f0", "src", MemoryDesc((), "f32", "ab", (64, 1))),
        ("wei:s8::blocked:ba::f8:zpm1", "wei", MemoryDesc((), "s8", "ba", (), "", 8, ("zpm1",))),
        ("src:f32::sparse:csr::f0", "src", MemoryDesc((), "f32", "csr", (), "sparse")),
    ],
)
def test_descriptors(text, name, desc):
    assert parse_desc(text) == (name, desc)


def test_old_and_new_attributes_mean_the_same():
    old = "scratchpad_mode:user;post_ops:'sum:0.5;eltwise_clip:0:1e+06;';scales:'src:0:2_src:0:3';"
    new = "attr-scratchpad:user attr-scales:src:0:2+src:0:3 "
    parsed = Attributes.parse(new + "attr-post-ops:sum:0.5+eltwise_clip:0:1e+06")
    assert Attributes.parse(old) == parsed
    assert parsed.post_ops == (post_ops.Sum(0.5), post_ops.Eltwise("eltwise_clip", 0, 1e6))
    grouped = Attributes.parse("attr-scales:wei:3:f16:32x1:host_scalar").scales
    assert grouped == (Quantization("wei", 3, "f16", (32, 1), ("host_scalar",)),)


@st.composite
def descs(draw):
    dims = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    letters = draw(st.permutations(layout.plain(len(dims))))
    blocks = draw(st.lists(st.tuples(st.integers(2, 4), st.sampled_from(letters)), max_size=3))
    outer = "".join(c.upper() if c in {b for _, b in blocks} else c for c in letters)
    return MemoryDesc(dims, "u8", outer + "".join(f"{size}{c}" for size, c in blocks))


@given(descs())
def test_a_layout_prints_parses_and_fills_its_bytes(desc):
    assert parse_desc(desc.notation("src"))[1].but(dims=desc.dims) == desc
    outer = [range(n // b) for n, b in zip(desc.padded_dims, desc.block_sizes, strict=True)]
    offsets = sorted(np.dot(index, desc.outer_strides) for index in itertools.product(*outer))
    assert offsets == list(range(0, desc.nbytes, int(np.prod(desc.block_sizes))))
    assert layout.from_name(layout.familiar_name(desc.tag)) == desc.tag


@given(st.sampled_from(REAL.select(FIELDS).rows()), st.data())
def test_a_corrupt_problem_is_understood_or_refused_cleanly(fields, data):
    text = ",".join(fields)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(text)))
        new = data.draw(st.sampled_from(["", "0", "-1", "*", ":", "x", " ", "9" * 17, "nan", "²"]))
        text = text[:at] + new + text[at + data.draw(st.integers(0, 6)) :]
    try:
        problem = Problem.parse(text)
    except NotationError:
        return
    assert problem.flops is None or isinstance(problem.flops, int)
    assert problem.nbytes is None or isinstance(problem.nbytes, int)
    assert str(Problem.parse(str(problem))) == str(problem)


@pytest.mark.parametrize(
    ("kind", "name", "family", "isa"),
    [
        ("convolution", "jit_uni_ncsp:conv+ref:any", "reference", None),
        ("matmul", "ref_int8:any", "reference", None),
        ("convolution", "gemm_s8u8s32:ref", "reference", None),
        ("rnn", "ref", "gemm", None),
        ("sum", "ref:any", "other", None),
        ("convolution", "ref_fused_convolution:any:jit_1x1:avx2:jit_dw:avx2", "jit", "avx2"),
        ("deconvolution", "brg_deconv:avx2+brgconv:avx512_core_amx", "brgemm", "avx512_core_amx"),
        ("convolution", "x64:gemm:jit", "gemm", None),
        ("matmul", "brg:sme", "brgemm", "sme"),
        ("matmul", "brg_matmul:avx10_2_ace", "brgemm", "avx10_2_ace"),
        ("eltwise", "jit:rvv_zvfh", "jit", "rvv_zvfh"),
        ("reduction", "jit:xe", "gpu", None),
        ("matmul", "jit:xe_hp:gemm:any", "gpu", None),
        ("matmul", "conv:ir", "gpu", None),
        ("reorder", "gpu:direct_copy", "gpu", None),
        ("reorder", "cross_engine::rnn", "gpu", None),
        ("concat", "xe:any", "gpu", None),
        ("concat", "multi:any", "gpu", None),
        ("sum", "reorder+post_ops", "gpu", None),
        ("shuffle", "reorder-based:any", "gpu", None),
        ("layer_normalization", "lnorm_simple:any", "gpu", None),
        ("matmul", "ocl:ref_grouped:any", "reference", None),
    ],
)
def test_implementation_names(kind, name, family, isa):
    assert (impl.family_of(kind, name), impl.isa_of(name)) == (family, isa)


def test_the_alpha_of_gemm_api_is_a_scale():
    descs = "src_f32::blocked:ab:f0 wei_f32::blocked:ab:f0 dst_f32::blocked:ab:f0"
    attrs = "lda:9 attr-scales:src:common:0.5 attr-post-ops:sum:2"
    problem = Problem.parse(f"gemm_api,undef,{descs},{attrs},,4x8:8x2")
    assert not problem.not_understood
    [scale] = problem.attrs.scales
    assert (scale.arg, scale.mask, scale.options) == ("src", 0, ("0.5",))
    assert problem["scales_src"].elements == 1


@pytest.mark.parametrize(
    ("layouts", "shape", "dst"),
    [
        ("sparse:grouped:0:4 blocked:abc sparse:grouped:0:4", "32x64:4x64x16", (32, 16)),
        ("sparse:grouped:1:4 sparse:grouped:0:4 blocked:abc", "32x64:64x16", (4, 32, 16)),
    ],
)
def test_a_grouped_matmul_multiplies_each_part_once(layouts, shape, dst):
    descs = "src:f32::{}::f0 wei:f32::{}::f0 dst:f32::{}::f0".format(*layouts.split())
    problem = Problem.parse(f"matmul,undef,{descs},,,{shape}")
    assert (problem["dst"].dims, problem.flops) == (dst, 2 * 32 * 64 * 16)
