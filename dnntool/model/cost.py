"""Operation and byte counts of one call."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dnntool.errors import NotationError
from dnntool.model import dtypes
from dnntool.model.shape import RUNTIME_DIM, Axis

if TYPE_CHECKING:
    from dnntool.model.problem import Problem

_RNN_GATES = {"vanilla_rnn": 1, "vanilla_lstm": 4}  # every GRU has 3
_MAX_COUNTED_KERNEL = 1 << 20


def flops(problem: Problem) -> int | None:
    shape = problem.shape
    try:
        if problem.kind in ("convolution", "deconvolution"):
            flipped = problem.kind == "deconvolution"
            taps = _taps([axis.transposed() if flipped else axis for axis in shape.axes])
            groups = max(shape.sizes.get("g", 1), 1)
            return 2 * shape["mb"] * shape["oc"] * shape["ic"] * taps // groups
        if problem.kind == "inner_product":
            return 2 * shape["oc"] * math.prod(shape.data)
        if problem.kind in ("matmul", "gemm", "gemm_api", "brgemm"):
            depth, batch = problem["src"].dims[-1], int(problem.number("bs", 1))
            return None if depth == RUNTIME_DIM else 2 * batch * depth * problem["dst"].elements
        if problem.kind == "rnn":
            return _rnn_flops(problem)
    except NotationError:
        pass
    return None


def _taps(axes: list[Axis]) -> int:
    """Multiplications per channel pair. Those that meet padding do not count."""
    if any(axis.stride < 1 or axis.kernel > _MAX_COUNTED_KERNEL for axis in axes):
        raise NotationError("the window is not a real one")
    outputs = math.prod(axis.output for axis in axes)
    inner = math.prod(axis.output - axis.extent + 1 for axis in axes)
    # benchdnn's shortcut where the border is negligible; a negative `inner` takes it too.
    if inner and (outputs - inner) / inner < 1e-6:
        return outputs * math.prod(axis.kernel for axis in axes)
    return math.prod(map(_axis_taps, axes))


def _axis_taps(axis: Axis) -> int:
    total = 0
    for tap in range(axis.kernel):
        offset = tap * (axis.dilation + 1) - axis.padding
        first = max(0, -(offset // axis.stride))
        last = min(axis.output - 1, (axis.input - 1 - offset) // axis.stride)
        total += max(0, last - first + 1)
    return total


def _rnn_cell(problem: Problem) -> tuple[int, int, int]:
    """Directions, gates and hidden channels."""
    shape = problem.shape
    directions = 2 if dict(problem.aux).get("direction", "").startswith("bi") else 1
    hidden = shape["dhc"] if "dhc" in shape.sizes else shape["dic"]
    return directions, _RNN_GATES.get(problem.alg, 3), hidden


def _rnn_flops(problem: Problem) -> int:
    shape = problem.shape
    directions, gates, hidden = _rnn_cell(problem)
    cell = 2 * gates * hidden * (shape["sic"] + shape["slc"])
    if any(name == "wei_proj" and not desc.is_absent for name, desc in problem.descs):
        cell += 2 * hidden * shape["dic"]
    passes = 1 if problem.is_forward else 2
    return passes * directions * shape["l"] * shape["t"] * shape["mb"] * cell


def _rnn_bits(problem: Problem) -> int:
    """The tensors that the line lists. Cell states and the workspace are not among them."""
    shape = problem.shape
    directions, gates, hidden = _rnn_cell(problem)
    cells, steps = shape["l"] * directions, shape["t"] * shape["mb"]
    output = shape["dic"] if "dic" in shape.sizes else hidden
    is_concat = dict(problem.aux).get("direction", "").endswith("concat")
    elements = {
        "src_layer": steps * shape["slc"],
        "src_iter": cells * shape["mb"] * shape["sic"],
        "wei_layer": cells * shape["slc"] * gates * hidden,
        "wei_iter": cells * shape["sic"] * gates * hidden,
        "wei_peephole": cells * 3 * hidden,
        "wei_proj": cells * hidden * output,
        "bias": cells * (gates + problem.alg.startswith("lbr")) * hidden,
        "dst_layer": steps * output * (1 + is_concat),
        "dst_iter": cells * shape["mb"] * output,
    }
    sizes = [
        elements.get(name.removeprefix("diff_"), 0) * dtypes.bits(desc.dtype)
        for name, desc in problem.descs
        if not desc.is_absent
    ]
    if not any(sizes):
        raise NotationError("the line lists no tensor")
    return sum(sizes)


def nbytes(problem: Problem) -> int | None:
    try:
        if problem.kind == "rnn":
            return _rnn_bits(problem) // 8
        bits = sum(
            (arg.is_read + arg.is_written) * arg.desc.elements * dtypes.bits(arg.desc.dtype)
            for arg in problem.arguments.values()
        )
    except NotationError:
        return None
    return (bits + 7) // 8
