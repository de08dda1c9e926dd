"""The recurrent formulas against PyTorch's layers, and against autograd where it has none."""

import numpy as np
import pytest

from dnntool.model import MemoryDesc, build
from dnntool.model.kinds.rnn.cell import Cell
from dnntool.runtime import Unimplemented, get_engine
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.reference import reference

torch = pytest.importorskip("torch")


def by_layer(cell, own, data, h, c):
    """Run one direction of one layer with PyTorch's own module."""
    gates = [1, 0, 2] if cell.alg == "lbr_gru" else list(range(cell.gates))  # it has reset first
    late = torch.zeros(cell.gates, cell.hidden, dtype=torch.float64)
    if cell.alg == "lbr_gru":
        late = torch.cat([late[:2], own["bias"][3:]])
    parameters = {
        "weight_ih_l0": own["weights_layer"][:, gates].flatten(1).T,
        "weight_hh_l0": own["weights_iter"][:, gates].flatten(1).T,
        "bias_ih_l0": own["bias"][gates].flatten(),
        "bias_hh_l0": late.flatten(),
    }
    sizes, state = (cell.source, cell.hidden), h[None]
    if cell.alg == "vanilla_lstm":
        module = torch.nn.LSTM(*sizes, proj_size=cell.output if cell.output < cell.hidden else 0)
        if "weights_projection" in own:
            parameters["weight_hr_l0"] = own["weights_projection"].T
        state = h[None], c[None]
    elif cell.alg == "lbr_gru":
        module = torch.nn.GRU(*sizes)
    else:
        module = torch.nn.RNN(*sizes, nonlinearity=cell.activation)
    result, state = torch.func.functional_call(module.double(), parameters, (data, state))
    return (result, state[0][0], state[1][0]) if isinstance(state, tuple) else (result, state[0], c)


def by_step(cell, own, data, h, c):
    """Follow the equations in oneDNN's manual, for the cells that PyTorch lacks."""
    result, sigmoid, bias = [], torch.sigmoid, own["bias"]
    for step, x in enumerate(data):
        wx = [x @ own["weights_layer"][:, gate] + bias[gate] for gate in range(cell.gates)]
        uh = [h @ own["weights_iter"][:, gate] for gate in range(cell.gates)]
        if cell.alg == "vanilla_rnn":
            h = sigmoid(wx[0] + uh[0])
        elif cell.alg == "vanilla_lstm":
            peep = own["weights_peephole"]
            i, f = (sigmoid(wx[gate] + uh[gate] + peep[gate] * c) for gate in (0, 1))
            c = f * c + i * torch.tanh(wx[2] + uh[2])
            h = sigmoid(wx[3] + uh[3] + peep[2] * c) * torch.tanh(c)
        else:
            u, r = sigmoid(wx[0] + uh[0]), sigmoid(wx[1] + uh[1])
            is_lbr = cell.alg.startswith("lbr")
            past = r * (uh[2] + bias[3]) if is_lbr else (r * h) @ own["weights_iter"][:, 2]
            u = u * (1 - own["attention"][step]) if "attention" in own else u
            h = u * h + (1 - u) * torch.tanh(wx[2] + past)
        result.append(h)
    return torch.stack(result), h, c


def in_torch(problem, given):
    cell = Cell.of(problem)
    zeros = {n: torch.zeros(cell.dims[n]).double() for n in ("src_iter", "src_iter_c", "bias")}
    given = zeros | given
    has_module = cell.alg in ("vanilla_rnn", "vanilla_lstm", "lbr_gru")
    has_module &= cell.activation != "logistic" and "weights_peephole" not in given
    results, states = [], {}
    for direction in range(cell.directions):
        flipped = [0] if direction or cell.direction == "right2left" else []
        data = given["src_layer"].flip(flipped)
        for layer in range(cell.layers):
            own = {name: each[layer, direction] for name, each in given.items() if each.ndim > 3}
            if "attention" in given:
                own["attention"] = given["attention"].flip(flipped)
            run = by_layer if has_module else by_step
            data, *states[layer, direction] = run(
                cell, own, data, own["src_iter"], own["src_iter_c"]
            )
        results.append(data.flip(flipped))
    found = {"dst_layer": torch.cat(results, -1) if cell.direction == "concat" else sum(results)}
    for index, name in enumerate(["dst_iter", "dst_iter_c"]):
        stacked = torch.stack([states[at][index] for at in sorted(states)])
        found[name] = stacked.reshape(cell.dims[name])
    return found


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
    expected, results = in_torch(forward, given), reference(forward, inputs)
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
