import pytest

import dnntool
from dnntool.analysis.dispatch import why
from dnntool.trace import read_text
from tests.trace.support import CASES, SAMPLES, exec_line

ANY = "src:f32:a:any:any::f0 wei:f32:a:any:any::f0 dst:f32:a:any:any::f0"
PLAIN = ANY.replace("any:any", "blocked:ab")


def matmul(impl, shape, mds=PLAIN):
    return f"cpu,matmul,{impl},undef,{mds},,,{shape}"


def rejection(text, info="", label="matmul", file="brg.cpp"):
    fields = filter(None, ["onednn_verbose,v1,primitive,create:dispatch", label, info, text, file])
    return ",".join(fields) + ":7\n"


def create(info):
    return exec_line(op="create:cache_miss", info=info)


def links(log):
    return {
        (d.problem, d.impl): [(r.impl, r.reason, r.by_position) for r in d.rejected]
        for d in why(read_text(log)).decisions
    }


def test_lines_join_on_the_problem_even_when_creates_come_in_another_order():
    log = rejection("one, two", matmul("a", "1x2:2x3", ANY)) + rejection("late", file="x_utils.cpp")
    log += rejection("three", matmul("b", "4x2:2x3", ANY))
    log += create(matmul("gemm", "4x2:2x3")) + create(matmul("ref:any", "1x2:2x3"))
    assert links(log) == {
        ("1x2:2x3", "ref:any"): [("a", "one, two", False), ("x", "late", True)],
        ("4x2:2x3", "gemm"): [("b", "three", False)],
    }


def test_another_type_or_rank_does_not_take_the_rejection():
    log = "[rank0]:" + rejection("no", matmul("a", "1x2:2x3", ANY))
    log += "[rank1]:" + create(matmul("other rank", "1x2:2x3"))
    log += "[rank0]:" + create(matmul("other type", "1x2:2x3", PLAIN.replace("f32", "bf16")))
    found = links(log)
    assert found.pop(("1x2:2x3", None)) == [("a", "no", False)]
    assert list(found.values()) == [[], []]


def test_the_real_fallback_leads_with_what_can_be_changed():
    result = dnntool.load(SAMPLES / "cnn_int8_ref_fallback_avx2.log").why()
    first = result.decisions[0]
    assert first.impl == "ref:any"
    assert [(r.impl, r.reason) for r in first.rejected if not r.is_routine] == [
        ("x64:gemm_s8u8s32:jit", "unsupported post-ops")
    ]
    assert result.rejections["count"].sum() == 120


def test_a_wrapper_shows_its_inner_search():
    result = dnntool.load(SAMPLES / "capi_plain_layouts_v3_13.log").why(impl="ncsp")
    (decision,) = result.decisions
    assert [r.nested for r in decision.rejected][:: len(decision.rejected) - 1] == [
        None,
        "convolution",
    ]
    last, gpu = decision.rejected[-1], dnntool.load(CASES / "gpu-verbose-all.log").why()
    assert (last.impl, last.named_by_file, last.by_position) == ("gemm_convolution", True, True)
    assert {d.impl: [r.nested for r in d.rejected] for d in gpu.decisions} == {
        "jit:gemm:any": ["gemm"],
        None: [None],
    }


def test_lines_after_a_refusal_by_the_reference_open_the_next_search():
    log = rejection("last", matmul("ref:any", "1x2:2x3", ANY), file="cpu/ref_matmul.hpp")
    log += rejection("first", label="brgemm_matmul") + create(matmul("gemm", "4x2:2x3"))
    assert links(log) == {
        ("1x2:2x3", None): [("ref:any", "last", False)],
        ("4x2:2x3", "gemm"): [("brg", "first", True)],
    }


def convolution(impl, prop, shape, kind="convolution", mds=ANY):
    return f"cpu,{kind},{impl},{prop},{mds},,alg:direct,{shape}"


def test_a_search_in_the_opposite_direction_belongs_to_the_gradient_that_made_it():
    shape, transposed = "mb4_ic8oc12_iw29ow27kw3", "mb4_ic12oc8_iw27ow29kw3"
    inner = convolution("ncsp", "forward_training", transposed)
    log = rejection("inner", inner, "convolution", "jit_uni_ncsp_convolution.cpp")
    log += rejection("outer", label="convolution")
    winner = create(convolution("gemm", "backward_data", shape))
    (decision,) = why(read_text(log + winner)).decisions
    assert [(r.reason, r.nested) for r in decision.rejected] == [
        ("inner", "convolution"),
        ("outer", None),
    ]
    assert (transposed, None) in links(log + winner.replace("mb4", "mb8"))


def test_a_second_try_with_another_type_is_no_inner_search():
    shape = "mb4_ic8oc12_iw29ow27kw3"
    asked = convolution("ref", "backward_data", shape, mds=ANY.replace("f32", "f16"))
    log = rejection("no", asked, "convolution") + create(convolution("jit", "backward_data", shape))
    assert links(log) == {(shape, None): [("ref", "no", False)], (shape, "jit"): []}


@pytest.mark.parametrize(
    ("loser", "reason", "winner", "is_routine"),
    [
        ("a", "bad param: groups", "ref:any", True),
        ("a", "bad param: groups", None, False),
        ("gemm:jit", "unsupported attribute", "brg_matmul:avx2", True),
        ("gemm:jit", "unsupported attribute", "ref:any", False),
    ],
)
def test_advice_depends_on_what_won(loser, reason, winner, is_routine):
    log = rejection(reason, matmul(loser, "1x2:2x3", ANY))
    log += create(matmul(winner, "1x2:2x3")) if winner else ""
    assert why(read_text(log)).rejections["is_routine"].to_list() == [is_routine]


def test_an_unknown_id_is_named():
    with pytest.raises(dnntool.DnntoolError, match="id 99"):
        why(read_text(exec_line()), 99)
