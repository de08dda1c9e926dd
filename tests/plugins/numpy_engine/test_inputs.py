import numpy as np
import pytest

from dnntool.checks.conformance.problems import problems
from dnntool.model import MemoryDesc, build, dtypes
from dnntool.runtime import InvalidArguments, OutOfMemory, Unimplemented, get_engine
from dnntool.runtime.arrays import convert, integer_range
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.reference import reference
from dnntool.runtime.trial import Trial, require_memory

plain = MemoryDesc.plain


def test_inputs_depend_on_the_seed_and_not_on_the_layout():
    problem = build.convolution(plain((2, 3, 5, 5)), plain((4, 3, 3, 3)))
    first, blocked = make_inputs(problem), make_inputs(problem.with_descs(src="nChw8c"))
    for name, values in first.items():
        assert np.array_equal(values, blocked[name])
        assert not np.array_equal(values, make_inputs(problem, seed=-1)[name])


def test_results_are_finite_varied_and_mostly_unsaturated():
    for name, problem in problems().items():
        for output, values in reference(problem, make_inputs(problem)).items():
            dtype = problem[output].dtype
            stored = np.float32(convert(values, dtype))
            assert np.isfinite(stored).all(), name
            assert values.size < 6 or len(np.unique(stored)) > 1, name
            if dtypes.is_integer(dtype):
                assert (values > integer_range(dtype)[1]).mean() < 0.3, name


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16", "f8_e4m3", "f8_e5m2"])
def test_long_sums_are_exact_in_any_order(dtype):
    problem = build.matmul(plain((3, 20_000), dtype), plain((20_000, 4), dtype))
    src, weights = (np.float32(values) for values in make_inputs(problem).values())
    one_by_one = np.cumsum(src[:, :, None] * weights, axis=1, dtype=np.float32)[:, -1]
    assert np.array_equal(one_by_one, np.float64(src) @ np.float64(weights))
    assert 0.1 < np.abs(one_by_one).max() < 448


@pytest.mark.parametrize("op", ["eltwise_log", "eltwise_sqrt", "eltwise_pow:1:0.5"])
def test_post_ops_get_their_domain(op):
    attrs = f"attr-post-ops:sum+binary_div:u8:2+{op}"
    problem = build.matmul(plain((9, 50)), plain((50, 7)), bias=plain((1, 7)), attrs=attrs)
    assert np.isfinite(reference(problem, make_inputs(problem))["dst"]).all()


def test_long_reductions_do_not_overflow():
    for alg in "mul", "sum":
        problem = build.reduction(plain((4, 300_000), "f16"), plain((4, 1), "f16"), alg)
        assert 0 < np.abs(reference(problem, make_inputs(problem))["dst"]).max() < 65504


def test_backward_inputs_are_those_of_a_forward_pass():
    inputs = make_inputs(build.layer_normalization(plain((50, 2)), prop="backward"))
    np.testing.assert_allclose(inputs["mean"], inputs["src"].mean(1), 1e-6)
    np.testing.assert_allclose(inputs["variance"], inputs["src"].var(1), 1e-6)
    assert inputs["variance"].min() > 0.2
    inputs = make_inputs(build.softmax(plain((5, 7)), prop="backward_data"))
    np.testing.assert_allclose(inputs["dst"].sum(1), 1, 1e-6)


def test_trial_runs_the_forward_pass_for_a_workspace():
    problem = build.pooling(plain((1, 1, 4)), "max", 2, strides=2, prop="backward_data")
    inputs = {"src": np.float32([[[1, 5, 7, 7]]]), "diff_dst": np.float32([[[10, 20]]])}
    trial = Trial(get_engine("numpy"), problem, inputs)
    assert trial.run().outputs()["diff_src"].tolist() == [[[0, 10, 20, 0]]]
    del inputs["src"]
    with pytest.raises(InvalidArguments, match="'src'"):
        Trial(get_engine("numpy"), problem, inputs)
    with pytest.raises(InvalidArguments, match="'src'"):
        reference(problem, inputs)


def test_a_sum_post_op_reads_the_destination_as_its_own_type():
    attrs = "attr-post-ops:sum:2:1:s8"
    problem = build.matmul(plain((1, 1), "u8"), plain((1, 1), "s8"), attrs=attrs)
    inputs = {"src": np.uint8([[10]]), "weights": np.int8([[10]]), "dst": np.uint8([[254]])}
    assert reference(problem, inputs)["dst"].item() == 100 + 2 * (-2 - 1)


def test_no_reference_for_what_is_random():
    problem = build.softmax(plain((2, 3)), attrs="attr-dropout")
    with pytest.raises(Unimplemented, match="dropout"):
        reference(problem, make_inputs(problem))


def test_memory_limit():
    problem = build.eltwise(plain((1000, 1000)), "relu")
    require_memory(problem, 2**26)
    with pytest.raises(OutOfMemory, match=r"needs 53\.4 MiB, the limit is 32 MiB"):
        require_memory(problem, 2**25)
