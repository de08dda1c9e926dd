"""Recurrent layers, forward and backward.

As in oneDNN, each direction is a stack of its own, and the two meet only after the last layer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from dnntool.model import Problem, dtypes
from dnntool.model.kinds.rnn.cell import Cell
from dnntool.runtime.arrays import Array
from dnntool_numpy.reference.eltwise import Arrays
from dnntool_numpy.reference.rnn_cells import Layer, Rounding, product, transposed_product

_WEIGHTS = ("weights_layer", "weights_iter", "weights_peephole", "weights_projection", "bias")


def refusals(problem: Problem) -> Iterator[str]:
    if dtypes.is_integer(problem["weights_layer"].dtype):
        yield "unsupported datatype: an int8 rnn is not supported"
    if problem.attrs.post_ops or problem.attrs.scales or problem.attrs.zero_points:
        yield "unsupported attribute: an rnn takes no scales, zero points or post-ops"
    if not Cell.of(problem).is_consistent:
        yield f"inconsistent dimensions {problem.shape}"


def rnn(problem: Problem, arrays: Arrays, stored: Rounding = np.asarray) -> Arrays:
    """A backward pass computes the forward one again. `stored` may round each gate and state."""
    cell, dtype = Cell.of(problem), arrays["src_layer"].dtype
    values = dict(arrays)
    for name in "src_iter", "src_iter_c", "bias":
        values.setdefault(name, np.zeros(cell.dims[name], dtype))
    for name in "dst_iter", "dst_iter_c":
        values[name] = np.zeros(cell.dims[name], dtype)
    diffs: Arrays = {}
    if not problem.is_forward:  # gradients that are given, or added to, start from their input
        for name in [name for name in values if not name.startswith("diff_")]:
            diffs[name] = arrays.get(f"diff_{name}", np.zeros_like(values[name])).copy()

    results = []
    for direction in range(cell.directions):
        data, passes = values["src_layer"], []
        for layer in range(cell.layers):
            data, backward = _sequence(problem, values, diffs, (layer, direction), data, stored)
            passes.append(backward)
        results.append(data)
        if diffs:
            diff = arrays["diff_dst_layer"]
            if cell.direction == "concat":
                diff = np.split(diff, 2, axis=-1)[direction]
            for backward in reversed(passes):
                diff = backward(diff)
            diffs["src_layer"] += diff
    is_concat = cell.direction == "concat"
    values["dst_layer"] = np.concatenate(results, -1) if is_concat else np.sum(results, 0)
    values |= {f"diff_{name}": diff for name, diff in diffs.items()}
    return {name: values[name] for name, arg in problem.arguments.items() if arg.is_written}


def _sequence(
    problem: Problem,
    values: Arrays,
    diffs: Arrays,
    at: tuple[int, int],
    data: Array,
    stored: Rounding,
) -> tuple[Array, Callable[[Array], Array]]:
    """Run the layer and direction `at` over all steps. Return its result and its backward pass."""
    cell = Cell.of(problem)
    own, own_diffs = (
        {name: tensors[name][at] for name in _WEIGHTS if name in tensors}
        | {name: tensors[name] for name in tensors.keys() & {"attention"}}
        for tensors in (values, diffs)
    )
    layer = Layer(own, own_diffs, cell.activation, problem.number("alpha", 0), stored)
    step = {"vanilla_rnn": layer.vanilla, "vanilla_lstm": layer.lstm}.get(cell.alg, layer.gru)
    is_reversed = at[1] == 1 or cell.direction == "right2left"
    order = range(cell.steps)[:: -1 if is_reversed else 1]

    gates = product(data, own["weights_layer"]) + own["bias"][: cell.gates]
    h, c = values["src_iter"][at], values["src_iter_c"][at]
    result, steps = np.empty((cell.steps, cell.batch, cell.output), data.dtype), {}
    for time in order:
        h, c, step_back = step(gates[time], h, c, time)
        result[time] = h = stored(h)
        if diffs:
            steps[time] = step_back
    values["dst_iter"][at], values["dst_iter_c"][at] = h, c

    def backward(diff: Array) -> Array:
        dh, dc, d_gates = diffs["dst_iter"][at], diffs["dst_iter_c"][at], np.empty_like(gates)
        for time in reversed(order):
            d_gates[time], dh, dc = steps[time](dh + diff[time], dc)
        diffs["src_iter"][at], diffs["src_iter_c"][at] = dh, dc
        own_diffs["bias"][: cell.gates] += d_gates.sum((0, 1))
        own_diffs["weights_layer"] += np.tensordot(data, d_gates, ((0, 1), (0, 1)))
        return transposed_product(d_gates, own["weights_layer"])

    return result, backward
