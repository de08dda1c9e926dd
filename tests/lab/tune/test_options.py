"""Which problems are tuned, and which alternatives they get. Nothing is timed here."""

import pytest

from dnntool.lab.tune.options import Task, options
from dnntool.lab.tune.targets import targets
from dnntool.trace import read_logs, read_text
from tests.plugins.onednn.builds import engine_of

PACKED = "weights packed once"


def matmul(shape, tag):
    descs = " ".join(f"{name}:f32::blocked:{tag}::f0" for name in ("src", "wei", "dst"))
    return read_text(f"onednn_verbose,v1,primitive,exec,cpu,matmul,x,undef,{descs},,,{shape},1\n")


def options_of(trace, kind="convolution"):
    engine = engine_of("conda")
    target = next(t for t in targets(trace, 20, None)[0] if t.logged.kind == kind)
    logged = target.logged
    program = logged.problem, logged.impl, target.held, target.has_constant_weights
    task = Task(engine.spec, *program, 1, (2,), 0)
    found, _ = options(engine, task)
    return [(each.change, set(each.reordered(logged.problem))) for each in found]


def test_reorders_belong_to_the_kernel_that_they_serve(samples):
    trace = read_logs([samples / "resnet50_f32_nchw.log"])
    found, _ = targets(trace, 1000, None)
    assert {target.logged.kind for target in found} == {"convolution"}
    assert {name: desc.tag for name, desc in found[0].held.items()} == dict.fromkeys(
        ["src", "weights", "dst"], "abcd"
    )
    reorders = trace.execs.join(trace.signatures.filter(kind="reorder"), on="sig")
    steady = reorders.group_by("sig").agg("ms")
    at_median = (steady["ms"].list.median() * steady["ms"].list.len()).sum()
    assert sum(target.reorder_ms for target in found) == pytest.approx(at_median, rel=0.01)


def test_a_reorder_that_ran_once_is_no_part_of_a_call(samples):
    found, _ = targets(read_logs([samples / "capi_plain_layouts_v3_13.log"]), 10, None)
    assert [(target.held, target.reorder_ms) for target in found] == [({}, 0)] * 5


def test_a_change_of_layout_pays_for_its_reorders(samples):
    found = options_of(read_logs([samples / "capi_plain_layouts_v3_13.log"]))
    assert found[0] == (None, set())
    assert ("any layouts", {"src", "weights", "dst"}) in found
    assert (f"any layouts + {PACKED}", {"src", "dst"}) in found
    assert ("2 threads", set()) in found


def test_logged_reorders_are_in_the_pick_and_can_be_saved(samples):
    found = options_of(read_logs([samples / "resnet50_f32_nchw.log"]))
    assert found[0] == (None, {"src", "weights", "dst"})
    assert (f"channels-last throughout + {PACKED}", set()) in found


def test_weights_are_packed_once_only_if_they_can_be_constant(samples):
    def packs(found):
        return any(PACKED in (change or "") for change, _ in found)

    assert packs(options_of(matmul("256x256:256x256", "ab"), "matmul"))
    assert not packs(options_of(matmul("4x256x256:4x256x256", "abc"), "matmul"))
    assert not packs(options_of(read_logs([samples / "cnn_train_f32.log"])))
