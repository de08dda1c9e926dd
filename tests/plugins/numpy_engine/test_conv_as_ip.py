import os
import subprocess
import sys

import pytest

from dnntool.checks.conformance.results import check_problem
from dnntool.model import MemoryDesc, build
from dnntool.runtime import Implementation, Observer, Rejection, get_engine
from dnntool.runtime.conv_as_ip import ConvolutionAsInnerProduct
from dnntool_numpy.linear import BlockedInnerProduct

NAME = "ip:any+blocked:any"
PROPS = ["forward_inference", "backward_data", "backward_weights"]


@pytest.fixture
def engine():
    return get_engine("numpy", isa="avx512_core")


def conv(src=(2, 3, 6, 5), weights=(70, 3, 6, 5), types="f32:f32", tags="any:any", **options):
    (src_type, weights_type), (src_tag, weights_tag) = types.split(":"), tags.split(":")
    bias = None if options.get("prop") == "backward_data" else MemoryDesc((70,))
    descs = MemoryDesc(src, src_type, src_tag), MemoryDesc(weights, weights_type, weights_tag)
    return build.convolution(*descs, options.pop("dst", None), bias, **options)


@pytest.mark.parametrize("prop", PROPS)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"types": "bf16:bf16"},
        {"types": "f16:f16"},
        {"tags": "nhwc:oihw"},
        {"tags": "nhwc:ABcd16b16a"},
        {"weights": (1, 70, 3, 6, 5)},
        {"weights": (1, 70, 3, 6, 5), "tags": "any:decab"},
        {"src": (2, 3, 28), "weights": (70, 3, 28)},
        {"src": (2, 3, 2, 4, 4), "weights": (70, 3, 2, 4, 4)},
    ],
    ids=str,
)
def test_is_chosen_and_right(engine, prop, changes):
    assert check_problem(engine, conv(prop=prop, **changes))[0] == NAME


@pytest.mark.parametrize(
    "changes",
    [
        {"types": "u8:s8", "attrs": "attr-scales:src0:0+wei:1+dst:0"},
        {"types": "s8:s8", "weights": (1, 70, 3, 6, 5), "attrs": "attr-scales:wei:3"},
        {"attrs": "attr-post-ops:sum:2+binary_add:f32:3:acdb+eltwise_tanh+prelu:2"},
        {"attrs": "attr-post-ops:binary_mul:bf16:15:aBcd16b"},
        {"attrs": "attr-scratchpad:user"},
    ],
    ids=str,
)
def test_forward_attributes(engine, changes):
    assert check_problem(engine, conv(**changes))[0] == NAME


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"src": (2, 3, 11, 9), "dilation": 1}, "no dilation"),
        ({"src": (2, 3, 4, 3), "padding": 1}, "no padding"),
        ({"src": (2, 3, 5, 5), "dst": MemoryDesc((2, 70, 1, 1))}, "no padding"),
        ({"strides": 2}, "unit strides"),
        ({"src": (2, 6, 6, 5), "weights": (2, 35, 3, 6, 5)}, "one group"),
        ({"src": (2, 3, 7, 5)}, "1x1x1 output"),
        ({"src": (1, 3, 6, 5)}, "batch must be over 1"),
        ({"src": (2, 3, 3, 3, 3), "weights": (70, 3, 3, 3, 3)}, "volume 27 must be over 27"),
        ({"tags": "nchw:any"}, "src must be acdb"),
        ({"dst": MemoryDesc((2, 70, 1, 1), tag="nChw16c")}, "dst must be acdb"),
        ({"types": "u8:s8", "prop": "backward_data"}, "not chosen for s8"),
        ({"types": "u8:s8", "attrs": "attr-zero-points:src0:0"}, "zero-points"),
        ({"prop": "backward_data", "attrs": "attr-scales:wei:0"}, "backward pass takes none"),
    ],
    ids=str,
)
def test_each_refusal_has_its_reason(engine, changes, reason):
    first = next(engine.walk(conv(**changes)))
    assert isinstance(first, Rejection)
    assert first.impl == "ip:any"
    assert reason in first.reason


def test_needs_a_capable_isa():
    engine = get_engine("numpy", isa="avx2")
    assert "needs avx512_core" in next(engine.walk(conv())).reason

    class OnAvx2(ConvolutionAsInnerProduct):
        required_isa = "avx2"

    assert engine.dispatch(conv(), impl=OnAvx2).name == NAME


def test_layouts_and_scratchpad_come_from_the_winner(engine):
    outer = engine.dispatch(conv(weights=(1, 70, 3, 6, 5)))
    inner = outer.nested["ip"]
    assert (inner.problem["weights"].tag, outer.problem["weights"].tag) == ("Acdb64a", "aBdec64b")
    assert (inner.problem["dst"].dims, outer.problem["src"].tag) == ((2, 70), "acdb")
    assert (
        list(outer.scratchpad.regions)
        == ["ip/rows"]
        == [f"ip/{n}" for n in inner.scratchpad.regions]
    )


def test_walks_past_gemm_reference_and_compensation(engine):
    @engine.register
    class Slow(Implementation):
        name, kind, is_reference = "loops:any", "inner_product", True

    @engine.register
    class Compensating(BlockedInnerProduct):
        name = "vnni:any"

        def setup(self):
            super().setup()
            self.problem = self.problem.with_descs(weights=self.problem["weights"].but(flags=1))

    heard = {}

    class Listener(Observer):
        def rejected(self, engine, rejection):
            heard[rejection.impl] = rejection.reason

    with Listener():
        assert engine.dispatch(conv()).name == NAME
    assert list(heard) == ["vnni:any", "loops:any", "gemm:blas"]
    assert "compensation" in heard["vnni:any"]
    assert "a reference" in heard["loops:any"]
    assert "a gemm" in heard["gemm:blas"]


def test_gives_way_if_no_inner_product_is_worth_it(engine):
    class Fewer(type(engine)):
        implementations = tuple(c for c in engine.implementations if c is not BlockedInnerProduct)

    engine = Fewer(isa="avx512_core")
    assert "failed to create nested" in next(engine.walk(conv())).reason
    assert engine.dispatch(conv()).name == "im2col:gemm"


def test_why_shows_the_nesting(cli):
    code = (
        "from dnntool.model import Problem; from dnntool.runtime import get_engine\n"
        f"get_engine('numpy', isa='avx512_core').create(Problem.parse('{conv()}'))"
    )
    environment = {**os.environ, "ONEDNN_VERBOSE": "all"}
    log = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    [decision] = cli("why", "-", "--json", input=log).json["decisions"]
    [inner] = decision["rejected"]
    assert (decision["impl"], inner["impl"], inner["nested"]) == (
        NAME,
        "gemm:blas",
        "inner_product",
    )
