"""The recurrent formulas against PyTorch's layers, and against autograd where it has none."""

import numpy as np
import pytest

from dnntool.model import MemoryDesc, build
from dnntool.runtime import Unimplemented, get_engine
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.reference import reference

torch = pytest.importorskip("torch")

from tests.plugins.numpy_engine import rnn_in_torch  # noqa: E402

CELLS = [
    *(("vanilla_rnn", {"activation": name}) for name in ("relu", "tanh", "logistic")),
    *(("vanilla_lstm", more) for more in ({}, {"peephole": True}, {"projection": 5})),
    *((alg, {}) for alg in ("vanilla_gru", "lbr_gru", "vanilla_augru", "lbr_augru")),
]
FORMS = [
    {"direction": "left2right", "states": False, "bias": False},
    {"direction": "right2left", "flags": "O"},
    {"direction": "concat", "layers": 2},
    {"direction": "sum", "layers": 3},
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form["direction"])
@pytest.mark.parametrize(("alg", "options"), CELLS, ids=str)
def test_results_and_gradients_are_those_of_pytorch(alg, options, form):
    channels = options.get("projection", 7) if "layers" in form else 6
    backward = build.rnn(
        alg, MemoryDesc.plain((4, 3, channels)), 7, prop="backward", **options, **form
    )
    forward, inputs = build.forward_of(backward), make_inputs(backward, seed=3)
    given = {
        name: torch.tensor(inputs[name], dtype=torch.float64, requires_grad=True)
        for name, argument in forward.arguments.items()
        if argument.is_read
    }
    expected, results = rnn_in_torch.forward(forward, given), reference(forward, inputs)
    for name, values in results.items():
        np.testing.assert_allclose(values, expected[name].detach(), rtol=1e-4, atol=2e-6)

    sum((expected[n] * torch.tensor(inputs[f"diff_{n}"])).sum() for n in results).backward()
    gradients = reference(backward, inputs)
    assert gradients.keys() == {f"diff_{name}" for name in given}
    for name, tensor in given.items():
        is_added_to = name.startswith(("weights", "bias")) and "flags" not in form
        wanted = tensor.grad.numpy() + (inputs[f"diff_{name}"] if is_added_to else 0)
        np.testing.assert_allclose(gradients[f"diff_{name}"], wanted, rtol=1e-4, atol=1e-5)


def test_int8_is_refused_by_name():
    problem = build.rnn("vanilla_lstm", MemoryDesc.plain((2, 3, 4), "s8"), 4)
    with pytest.raises(Unimplemented, match="an int8 rnn is not supported"):
        get_engine("numpy").create(problem)
