"""Advice is a claim: each problem is slow on a real libdnnl, and fast once changed as advised."""

import pytest

from dnntool.analysis.dispatch import why
from dnntool.model import Problem
from dnntool.model.impl import is_reference
from tests.analysis import lines as log
from tests.plugins.onednn.builds import engine_of


def desc(name, dtype="f32", tag="ab"):
    return f"{name}:{dtype}::blocked:{tag}::f0"


def matmul(source="f32", weights="f32", bias="", attrs=""):
    descs = [desc("src", source), desc("wei", weights), bias, desc("dst")]
    return f"matmul,undef,{' '.join(filter(None, descs))},{attrs},,96x160:160x72"


def pooling(result):
    descs = f"{desc('src', tag='aBcd8b')} {desc('dst', tag=result)}"
    shape = "mb2ic48_ih60oh30kh2sh2dh0ph0_iw60ow30kw2sw2dw0pw0"
    return f"pooling,forward_inference,{descs},,alg:pooling_max,{shape}"


def reduction(shape):
    descs = f"{desc('src', tag='abc')} {desc('dst', tag='abc')}"
    return f"reduction,undef,{descs},,alg:reduction_sum p:1 eps:0,{shape}"


def convolution(weights):
    descs = f"{desc('src', tag='acdb')} {weights} {desc('dst', tag='acdb')}"
    shape = "mb1_ic64oc64_ih28oh28kh3sh1dh0ph1_iw28ow28kw3sw1dw0pw1"
    return f"convolution,forward_inference,{descs},,alg:convolution_direct,{shape}"


FULL_BIAS, BIAS = desc("bia") + "_mask3", desc("bia") + "_mask2"
ADD = "attr-post-ops:binary_add:f32:{}:ab"
CASES = {
    "bias": (matmul(bias=FULL_BIAS), "one value for each column", matmul(bias=BIAS)),
    "bias as post-op": (matmul(bias=FULL_BIAS), "binary post-op", matmul(attrs=ADD.format(3))),
    "post-op": (matmul(attrs=ADD.format(1)), "expand the operand", matmul(attrs=ADD.format(3))),
    "u8 weights": (matmul("u8", "u8"), "weights to s8", matmul("u8", "s8")),
    "pooling": (pooling("abcd"), "layout of the source, aBcd8b", pooling("aBcd8b")),
    "reduction": (reduction("10x16x32:10x1x32"), "its last", reduction("10x32x16:10x32x1")),
    "weights": (
        convolution(desc("wei", tag="abcd")),
        "choose the layouts",
        convolution("wei:f32:a:any:any::f0"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_advised_change_reaches_a_fast_kernel(name):
    slow, words, changed = CASES[name]
    engine, problem = engine_of("conda"), Problem.parse(slow)
    impl = engine.dispatch(problem).name
    assert is_reference(problem.kind, impl)
    (decision,) = why(log.trace([log.run(problem.info("cpu", impl))])).decisions
    assert words in decision.advice.change
    assert not is_reference(problem.kind, engine.dispatch(Problem.parse(changed)).name)


@pytest.mark.parametrize("tag", ["abcd", "acdb", "aBcd16b"])
def test_backward_group_normalization_has_only_reference_code(tag):
    descs = " ".join(desc(name, tag=tag) for name in ("src", "dst", "diff_src"))
    problem = Problem.parse(f"group_normalization,backward,{descs},,flags:CH,g4mb2ic32ih8iw8")
    assert engine_of("conda").dispatch(problem).name == "ref:any"
    assert log.findings([log.run(problem.info("cpu", "ref:any"))]) == {}


@pytest.mark.parametrize(("isa", "is_blamed"), [(log.AVX2, True), (log.AVX512, False)])
def test_the_cpu_is_blamed_only_if_it_lacks_the_type(isa, is_blamed):
    trace = log.trace([log.run(log.matmul(impl="ref:any", dtype="bf16"))], isa=isa)
    assert ("bf16 instructions" in why(trace).decisions[0].advice.change) == is_blamed
