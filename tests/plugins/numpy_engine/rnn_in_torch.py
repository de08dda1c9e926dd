"""The recurrent cells written with PyTorch, in f64."""

import torch

from dnntool.model import build
from dnntool.model.kinds.rnn.cell import Cell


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
            peep = own.get("weights_peephole", (0, 0, 0))
            i, f = (sigmoid(wx[gate] + uh[gate] + peep[gate] * c) for gate in (0, 1))
            c = f * c + i * torch.tanh(wx[2] + uh[2])
            h = sigmoid(wx[3] + uh[3] + peep[2] * c) * torch.tanh(c)
            if "weights_projection" in own:
                h = h @ own["weights_projection"]
        else:
            u, r = sigmoid(wx[0] + uh[0]), sigmoid(wx[1] + uh[1])
            is_lbr = cell.alg.startswith("lbr")
            past = r * (uh[2] + bias[3]) if is_lbr else (r * h) @ own["weights_iter"][:, 2]
            u = u * (1 - own["attention"][step]) if "attention" in own else u
            h = u * h + (1 - u) * torch.tanh(wx[2] + past)
        result.append(h)
    return torch.stack(result), h, c


def forward(problem, given):
    cell = Cell.of(problem)
    zeros = {n: torch.zeros(cell.dims[n]).double() for n in ("src_iter", "src_iter_c", "bias")}
    given = zeros | given
    has_module = cell.alg in ("vanilla_rnn", "vanilla_lstm", "lbr_gru")
    has_module &= cell.activation != "logistic" and "weights_peephole" not in given
    has_module &= "weights_projection" not in given or cell.output < cell.hidden
    has_module &= given["src_iter"].shape[-1] == cell.output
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


def expected(problem, tensors):
    """Return what `problem` writes. Backward, the gradients of weights are added to."""
    arguments = build.forward_of(problem).arguments
    given = {n: tensors[n].requires_grad_() for n, each in arguments.items() if each.is_read}
    found = forward(build.forward_of(problem), given)
    results = {name: found[name] for name, each in arguments.items() if each.is_written}
    if problem.is_forward:
        return results
    sum((result * tensors[f"diff_{name}"]).sum() for name, result in results.items()).backward()
    gradients = {f"diff_{name}": tensor.grad for name, tensor in given.items()}
    if "O" not in dict(problem.aux).get("flags", ""):
        for name in gradients:
            if name.startswith(("diff_weights", "diff_bias")):
                gradients[name] = gradients[name] + tensors[name]
    return gradients
