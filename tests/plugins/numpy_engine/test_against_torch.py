import math
from pathlib import Path

import numpy as np
import pytest

from dnntool.analysis.problems import logged_problems
from dnntool.checks.conformance.problems import problems
from dnntool.model import MemoryDesc, build
from dnntool.runtime import Unimplemented
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.reference import reference
from dnntool.trace import read_logs

torch = pytest.importorskip("torch")

from tests.plugins.numpy_engine import in_torch  # noqa: E402

ALL_KINDS = Path(__file__).parents[3] / "sample_logs/all_kinds.log"


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def assert_agrees(problem):
    forward = build.forward_of(problem)
    inputs = make_inputs(forward) | make_inputs(problem)
    if "dst" in inputs and not problem.is_forward:  # unrounded, as autograd has it
        inputs["dst"] = reference(forward, inputs)["dst"]
    ours, theirs = reference(problem, inputs), in_torch.expected(problem, inputs)
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert np.isfinite(expected).all()
        floor = 1e-5 * np.abs(expected).max() + 1e-30
        np.testing.assert_allclose(
            ours[name], expected, 2e-5, floor, err_msg=f"{name} of {problem}"
        )


@pytest.mark.parametrize("name", problems())
def test_conformance_problem(name):
    assert_agrees(problems()[name])


def is_int8_rnn(problem):
    return problem.kind == "rnn" and problem["src_layer"].dtype in ("u8", "s8")


def test_every_logged_problem():
    logged = logged_problems(read_logs([ALL_KINDS])).runnable
    computable = [each.problem for each in logged if "dropout" not in each.text]
    for problem in filter(is_int8_rnn, computable):
        with pytest.raises(Unimplemented, match="an int8 rnn is not supported"):
            reference(problem, make_inputs(problem))
    computable = [problem for problem in computable if not is_int8_rnn(problem)]
    assert len(computable) > 570
    for problem in computable:
        assert_agrees(problem)


def test_gradient_of_rms_norm():
    assert_agrees(build.layer_normalization(MemoryDesc.plain((5, 37)), "CM", prop="backward"))


@pytest.mark.parametrize("alg", in_torch.ACTIVATIONS)
def test_activation_far_from_zero(alg):
    x = np.float32([-1e4, -100, -20, -9, -1e-6, 0, 1e-6, 9, 20, 100, 1e4])
    problem = build.eltwise(MemoryDesc.plain(x.shape), alg, 0.5, 2)
    with np.errstate(over="ignore"):
        expected = np.float32(in_torch.expected(problem, {"src": x})["dst"])
    np.testing.assert_allclose(reference(problem, {"src": x})["dst"], expected, 2e-5, 1e-14)


def test_softmax_of_a_masked_row():
    src = np.float32([[-math.inf, -math.inf], [0, -math.inf], [1000, 1000]])
    desc = MemoryDesc.plain(src.shape)
    plain = reference(build.softmax(desc), {"src": src})["dst"]
    np.testing.assert_array_equal(plain, torch.softmax(torch.from_numpy(src), 1))
    zeroed = reference(build.softmax(desc, alg="accurate_inf_as_zero"), {"src": src})["dst"]
    np.testing.assert_array_equal(zeroed, [[0, 0], [1, 0], [0.5, 0.5]])
