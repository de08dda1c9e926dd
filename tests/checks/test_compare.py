import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnntool.execute.verify.compare import compare
from dnntool.execute.verify.tolerance import Tolerance, tolerance_for
from dnntool.model import Attributes, MemoryDesc, build
from dnntool.runtime import Implementation
from dnntool.runtime.arrays import convert
from tests.checks.kernels import only_finding, relu

EXACT = Tolerance("f32", 1e-6)
TYPES = ["f32", "bf16", "f16", "f8_e5m2", "f8_e4m3", "f4_e2m1", "s32", "s8", "u8", "s4", "u4"]


@given(st.sampled_from(TYPES), st.lists(st.floats(width=32), min_size=1, max_size=20))
def test_correct_rounding_and_saturation_always_pass(dtype, values):
    expected = np.array(values, np.float32)
    assert compare(convert(expected, dtype), expected, Tolerance(dtype, 1e-7, steps=0.5))


@pytest.mark.parametrize(
    ("dtype", "got", "expected", "passes"),
    [
        ("s8", 3, 2.5, True),
        ("s8", 3, 2.4, False),
        ("s8", 127, 300, True),
        ("s8", 44, 300, False),
        ("u8", 0, np.nan, True),
        ("bf16", 1.0078125, 1.001, False),
        ("f16", np.inf, 70000, True),
        ("f16", -np.inf, 70000, False),
        ("f32", np.nan, np.nan, True),
        ("f32", np.nan, 1, False),
        ("f32", 1, np.nan, False),
        ("f32", 1, np.inf, False),
    ],
)
def test_single_points(dtype, got, expected, passes):
    tolerance = Tolerance(dtype, 1e-6, steps=0.5)
    assert compare(convert([got], dtype), np.float32([expected]), tolerance).passed == passes


@pytest.mark.parametrize(
    ("wrong", "error", "passes", "by_norm"),
    [
        (2, 1e-3, True, True),
        (3, 1e-3, False, False),
        (2, 1e-2, False, True),
        (1, np.nan, False, True),
    ],
)
def test_the_norm_decides_only_if_one_point_in_1024_fails(wrong, error, passes, by_norm):
    expected = np.ones(2048, np.float32)
    got = expected.copy()
    got[:wrong] += error
    result = compare(got, expected, EXACT)
    assert (result.failing, result.passed, "norm" in str(result)) == (wrong, passes, by_norm)


def test_the_worst_points_come_first_across_chunks():
    expected = np.ones((3, 50_000), np.float32)
    got = expected.copy()
    got[0, :20], got[2, 49_999], got[1, 7] = 2, 9, 5
    worst = compare(got, expected, EXACT).worst
    assert [(p.index, p.got) for p in worst[:3]] == [((2, 49_999), 9), ((1, 7), 5), ((0, 0), 2)]


def test_tolerances_follow_the_problem():
    matrix = MemoryDesc.plain((4, 4))

    def relative(attrs):
        return tolerance_for(build.matmul(matrix, matrix, attrs=Attributes.parse(attrs))).relative

    assert relative("") < relative("attr-post-ops:eltwise_gelu_erf") < relative("attr-fpmath:bf16")
    assert tolerance_for(build.reorder(matrix, matrix)).relative == 0


def test_a_pass_by_norm_is_said(check):
    def nudge(call):
        call["dst"].array[0, 0] += 1e-3

    problem = build.eltwise(MemoryDesc.plain((64, 64)), "relu")
    (case,) = check(problem, impl=relu(after=nudge), families="tame").passed
    assert "only by norm" in case.notes[0]
    assert only_finding(check(problem, impl=relu(after=nudge))).family == "full"


def test_computing_in_bf16_is_a_mismatch_and_the_seed_fixes_the_inputs(check):
    problem = build.eltwise(MemoryDesc.plain((8, 8)), "relu")
    coarse = relu(after=lambda call: call.write("dst", convert(call.read("dst"), "bf16")))
    first, again, other = (only_finding(check(problem, impl=coarse, seed=s)) for s in (1, 1, 2))
    assert first.rule == "mismatch"
    assert first.details["worst"] == again.details["worst"] != other.details["worst"]


@pytest.mark.parametrize(("error", "rules"), [(1e-6, []), (1e-2, ["mismatch"])])
def test_post_ops_may_magnify_rounding_errors_and_no_others(check, error, rules):
    class Rounding(Implementation):
        name, kind, attributes = "test:rounding", "eltwise", ["post_ops"]

        def execute(self, call):
            call.write("dst", np.rint(np.maximum(call.read("src"), 0) * (1 + error) * 512))

    # Every positive input lands on a tie, which the least error decides the other way.
    attrs = Attributes.parse("attr-post-ops:eltwise_linear:512+eltwise_round")
    result = check(build.eltwise(MemoryDesc.plain((8, 8)), "relu", attrs=attrs), impl=Rounding)
    assert [finding.rule for finding in result.findings] == rules
    assert not result.skipped
