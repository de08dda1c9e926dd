"""The implementation list, the reasons, and descriptors, as the library itself has them."""

# ruff: noqa: E501

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnntool.model import MemoryDesc, Problem, layout
from dnntool.runtime import Implementation, InvalidArguments, Rejection, Unimplemented
from dnntool_onednn import descriptors
from dnntool_onednn.capi import ffi
from tests.plugins.onednn.builds import both_builds, engine_of

CONVOLUTION = (
    "convolution,forward_inference,src:f32::blocked:abcd::f0 wei:f32::blocked:abcd::f0 "
    "dst:f32::blocked:abcd::f0,{},alg:convolution_direct,"
    "mb1_ic16oc16_ih8oh8kh3sh1dh0ph1_iw8ow8kw3sw1dw0pw1"
)
PLAIN = Problem.parse(CONVOLUTION.format(""))
ffi.cdef("int dnnl_memory_desc_create_with_tag(md *, int, int64_t *, int, int);")


@both_builds
def test_the_list_ends_in_the_reference_and_any_entry_can_be_forced(build):
    engine = engine_of(build)
    offers = list(engine.offers(PLAIN))
    assert offers[-1].name == "ref:any" and offers[-1].is_reference
    assert any("gemm" in offer.name and not offer.is_reference for offer in offers)
    assert engine.create(PLAIN, impl="ref:any").name == "ref:any"


def test_reasons_are_the_librarys_and_stay_off_stdout(capfd):
    engine = engine_of("conda")
    engine.create(PLAIN)  # a cached primitive must not hide them
    rejections = [each for each in engine.walk(PLAIN) if isinstance(each, Rejection)]
    assert any("unsupported format tag" in each.reason for each in rejections)
    assert any(each.impl.startswith("brdgmm_dw") for each in rejections)
    assert all(each.location.startswith("src/") for each in rejections)
    assert capfd.readouterr() == ("", "")


@both_builds
def test_any_is_resolved(build):
    found = engine_of(build).dispatch(PLAIN.with_descs(src="any", weights="any", dst="any"))
    assert all(each.desc.has_layout and each.desc.was_any for each in found.arguments.values())
    assert found.problem["weights"].blocking.blocks


@both_builds
def test_the_scratchpad_is_booked_with_the_runtime(build):
    engine = engine_of(build)
    gemm = next(offer for offer in engine.offers(PLAIN) if "gemm" in offer.name)
    assert gemm.scratchpad.regions["libdnnl"].nbytes >= 16 * 9 * 8 * 4


def test_a_registered_kernel_comes_before_the_librarys():
    engine = engine_of("wheel")

    @engine.register
    class Mine(Implementation):
        name, kind = "mine", "convolution"

    names = [offer.name for offer in engine.offers(PLAIN)]
    assert names[0] == "mine" and "ref:any" in names


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("group_normalization,forward_inference,src:f32::blocked:abc::f0 dst:f32::blocked:abc::f0,,flags:,g2mb1ic4iw3", "3.2.0 has no group normalization"),
        ("reorder,undef,src:f32::blocked:a::f0 dst:s4::blocked:a::f0,,,8", "no data type 's4'"),
        ("reorder,undef,src:f32::blocked:a::f0 dst:s8::blocked:a::f1:s8m64,,,8", "compensation mask"),
        ("reorder,undef,src:f32::blocked:ab::f0 dst:f32::blocked:ab::f0,,,9999999999x9999999999", "size"),
        ("softmax,forward_inference,src:f32::blocked:ab::f0 dst:f32::blocked:ab::f0,,alg:softmax_log axis:7,2x3", "axis"),
        (CONVOLUTION.format("attr-post-ops:eltwise_new"), "no algorithm 'eltwise_new'"),
        (CONVOLUTION.format("attr-scales:wei:1:f16"), "no scales with groups or of type f16"),
        (CONVOLUTION.format("attr-post-ops:binary_select:f32:2"), "post-op binary_select"),
        (CONVOLUTION.format("attr-dropout"), "dropout attribute"),
        (CONVOLUTION.format("attr-future:1"), "'attr-future:1' is not understood"),
    ],
)  # fmt: skip
def test_a_refusal_names_its_cause(text, reason):
    with pytest.raises(Unimplemented, match=reason):
        engine_of("wheel").create(Problem.parse(text))


def test_a_primitive_keeps_its_thread_count():
    engine = engine_of("wheel")
    one = engine.create(PLAIN)
    with engine.using_threads(3):
        three = engine.create(PLAIN)
    assert (one.impl.threads, three.impl.threads, engine.threads) == (1, 3, 1)
    with pytest.raises(InvalidArguments, match="threads"), engine.using_threads(0):
        pass


@both_builds
@given(number=st.integers(2, 400), sizes=st.lists(st.integers(1, 40), min_size=12, max_size=12))
def test_descriptors_equal_those_that_the_library_builds(build, number, sizes):
    library = engine_of(build).library
    tag = library.text("dnnl_fmt_tag2str", number)
    rank = layout.rank_of(tag) or 1
    desc = MemoryDesc(tuple(sizes[:rank]) if rank < 7 else (2,) * rank, "f32", tag)
    own = ffi.new("md *")
    f32 = library.value("dt", "f32")
    if not desc.has_layout or library.c.dnnl_memory_desc_create_with_tag(
        own, rank, desc.dims, f32, number
    ):
        return  # a few names in the library's list are not tags
    assert library.c.dnnl_memory_desc_equal(own[0], descriptors.to_native(library, desc))
    assert descriptors.from_native(library, own[0]).same_layout(desc)
