from random import Random

import pytest

from dnntool.checks.fuzz.plan import kinds_to_fuzz
from dnntool.checks.fuzz.scout import Case
from dnntool.checks.fuzz.shrink import shrink
from dnntool.checks.fuzz.sketch import Sketch
from dnntool.checks.fuzz.variations import generate
from dnntool.model import MemoryDesc, Problem, build, kinds
from dnntool.model.kinds.base.kind import KINDS
from dnntool.runtime import Unimplemented, get_engine
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.reference import reference

ALL = kinds_to_fuzz(get_engine("numpy"), None)


def sketches(kind, count, seed=0, scale=1):
    rng, found = Random(seed), []
    for _ in range(count):
        like = rng.choice(found) if found and rng.random() < 0.3 else None
        found.append(generate(kind, rng, scale, like))
    return found


def assert_has_a_result(problem):
    assert Problem.parse(str(problem)) == problem
    try:
        results = reference(problem, make_inputs(problem))
    except Unimplemented:
        return False
    assert all(values.shape == problem[name].dims for name, values in results.items()), problem
    return True


def test_every_kind_with_examples_is_fuzzed():
    assert set(ALL) == {problem.kind for problem in kinds.examples().values()}


@pytest.mark.parametrize("kind", ALL)
def test_generated_and_shrunk_problems_have_a_reference_result(kind):
    found = sketches(kind, 30, scale=0.1)
    assert sum(assert_has_a_result(each.problem) for each in found) >= 20
    assert len({each.problem.shape for each in found}) >= 15
    rng = Random(0)

    def fails_now_and_then(case):
        assert_has_a_result(case.problem)
        return rng.random() < 0.3

    for sketch in found[:2]:
        shrink(Case(sketch, "", "any", 1), fails_now_and_then, "any")


@pytest.mark.parametrize("kind", ALL)
def test_a_fault_in_every_problem_shrinks_to_a_tiny_one(kind):
    for sketch in sketches(kind, 5):
        case = shrink(Case(sketch, "", "avx2", 7), lambda case: True, "avx512_core")
        assert (case.threads, case.isa, str(case.problem.attrs)) == (1, "avx512_core", "")
        assert max(arg.desc.elements for arg in case.problem.arguments.values()) <= 16


def test_shrinking_keeps_what_the_fault_needs():
    def fails(case):
        problem = case.problem
        return problem.shape["ic"] > 16 and any(axis.stride > 1 for axis in problem.shape.axes)

    failing = filter(fails, (Case(each, "", "any", 1) for each in sketches("convolution", 200)))
    dense = [case for case in failing if "g" not in case.problem.shape.sizes][:5]
    shapes = {shrink(case, fails, "any").problem.shape.text for case in dense}
    assert shapes == {"mb1_ic17oc1_iw1ow1kw1sw2dw0pw0"}


def test_problems_vary_in_every_respect():
    problems = [each.problem for each in sketches("convolution", 400)]
    sources = [problem.tensor("src") for problem in problems]
    assert {len(desc.dims) for desc in sources} == {3, 4, 5}
    assert {desc.dtype for desc in sources} >= {"f32", "bf16", "f16", "s8", "u8"}
    assert {desc.tag for desc in sources} >= {"any", "abcd", "acdb", "aBcd8b", "aBcd16b"}
    assert any(desc.strides for desc in sources)
    assert len({desc.dims[1] % 16 for desc in sources}) == 16
    text = " ".join(map(str, problems))
    for word in "scales", "zero-points", "sum", "binary_", "eltwise_", "prelu", "backward_weights":
        assert word in text


def test_a_new_kind_is_fuzzed_from_its_examples_alone():
    try:

        class Twin(type(kinds.of("softmax"))):
            name = "twin"

            def examples(self):
                yield "", build.softmax(MemoryDesc.plain((2, 19, 7)), 1).but(kind="twin")

        assert "twin" in kinds_to_fuzz(get_engine("numpy"), None)
        assert len({str(each.problem) for each in sketches("twin", 20)}) > 15
    finally:
        del KINDS["twin"]


def test_masks_tags_and_the_axis_follow_a_change_of_rank():
    src = MemoryDesc((2, 3, 19, 5), "f32", "abCd8c")
    problem = build.softmax(src, 2, attrs="attr-post-ops:binary_add:f32:13")
    smaller = Sketch.of(problem).without_dim(1)
    narrow = MemoryDesc((2, 19, 5), "f32", "aBc8b")
    assert smaller.problem == build.softmax(narrow, 1, attrs="attr-post-ops:binary_add:f32:7")
    wide = src.but(dims=(2, 1, 19, 5))
    assert smaller.with_dim(1).problem == build.softmax(wide, 2, attrs=problem.attrs)
