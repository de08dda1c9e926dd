"""Seeded inputs on which any correct kernel agrees closely with the reference.

Values are small multiples of powers of two, so the sums of a convolution are exact in any order.
They stay inside each function's domain, and results stay mostly inside the destination's range.
"""

from __future__ import annotations

import zlib

import numpy as np

from dnntool.model import Attributes, MemoryDesc, Problem, dtypes, kinds, post_ops
from dnntool.model.build import forward_of, needs_workspace
from dnntool.runtime.arrays import convert
from dnntool.runtime.reference import Arithmetic, error_bounds, reference

_POSITIVE_DOMAIN = ("eltwise_log", "eltwise_sqrt", "eltwise_sqrt_use_dst_for_bwd", "eltwise_pow")
_FINE_BITS = 12  # more than bf16, f16 and tf32 hold, so computing in them is detected
_NEAR_KINK = 1e-3


class _Draw:
    """Draws values for one argument. They depend on its name, type and dimensions, not layout."""

    def __init__(self, problem: Problem, name: str, desc: MemoryDesc, seed: int) -> None:
        self.problem, self.name, self.dims, self.dtype = problem, name, desc.dims, desc.dtype
        self.rng = np.random.default_rng([seed % 2**64, zlib.crc32(name.encode())])
        self.is_integer = dtypes.is_integer(desc.dtype)
        self.positive = needs_positive(problem) and not name.startswith("diff_")

    def whole(self, low: int, high: int) -> np.ndarray:
        return np.asarray(self.rng.integers(low, high + 1, self.dims, np.int16), np.float32)

    def among(self, *values: float) -> np.ndarray:
        picks = self.rng.integers(0, len(values), self.dims, np.uint8)
        return np.asarray(np.array(values, np.float32)[picks])

    def chance(self, share: float) -> np.ndarray:
        return self.rng.random(self.dims, np.float32) < share

    def spread(self, limit: float = 1, whole: int = 8, bits: int = _FINE_BITS) -> np.ndarray:
        """Return non-zero reals within ±`limit`, or for an integer type, values within ±`whole`."""
        if self.is_integer:
            lowest = 1 if self.positive else 0 if self.dtype[0] == "u" else -whole
            return self.whole(lowest, whole)
        if self.problem.attrs.fpmath != "strict":  # the kernel may round to bf16: lose nothing
            bits = min(bits, 7)
        steps = 1 << bits - 1
        values = self.whole(0 if self.positive else -steps, steps - 1)
        values += 0.5
        values *= limit / steps
        return values

    def away_from_zero(self) -> np.ndarray:
        size = self.whole(1, 4) if self.is_integer else self.whole(32, 96) / 64
        return size if self.positive or self.dtype[0] == "u" else size * self.among(-1, 1)

    def operand(self, alg: str) -> np.ndarray:
        """Return values for the right side of the binary operation `alg`."""
        return self.away_from_zero() if alg == "binary_div" else self.spread(2, whole=3, bits=6)

    def to_convert(self) -> np.ndarray:
        """Return values that an integer destination must round, and now and then saturate."""
        target = self.problem["dst" if self.problem.is_forward else "diff_src"].dtype
        wide = dtypes.bits(target) >= (8 if dtypes.is_integer(target) else 16)
        whole = {"s4": 7, "u4": 15, "s8": 127, "u8": 255}.get(self.dtype, 300)
        # oneDNN goes to f8 through f16, so more bits than that has would be rounded twice.
        return self.spread(256, whole) if wide else self.spread(8, min(whole, 12), bits=9)


def _values(draw: _Draw) -> np.ndarray:
    problem, name, kind = draw.problem, draw.name, kinds.of(draw.problem.kind)
    if name == "scales_dst":  # results of at most about 1 would leave an integer type unused
        fine = kind.has_small_results and dtypes.is_integer(problem["dst"].dtype)
        return draw.among(1 / 32, 1 / 16) if fine else draw.among(0.5, 2)
    if name.startswith("scales_"):
        return draw.among(0.25, 0.5)
    if name.startswith("zero_points_"):
        return draw.among(1) if draw.positive else draw.whole(1, 2)
    if name.startswith("post_op"):
        op = problem.attrs.post_ops[int(name.removeprefix("post_op"))]
        return draw.operand(op.alg if isinstance(op, post_ops.Binary) else "")
    if name == "dst":  # under a sum post-op
        return draw.spread(2, bits=6)
    return kind.values(draw)


def make_inputs(problem: Problem, seed: int = 0) -> dict[str, np.ndarray]:
    """Return an array for each argument that `problem` reads, in its type and in logical order.

    A backward pass that needs a workspace also gets the inputs of its forward pass.
    """
    inputs = {
        name: convert(_values(_Draw(problem, name, desc, seed)), desc.dtype)
        for name, desc in input_descs(problem).items()
    }
    follow_forward(problem, inputs, seed)
    return inputs


def input_descs(problem: Problem) -> dict[str, MemoryDesc]:
    """Return the descriptors of the arrays that `make_inputs` gives."""
    descs = {name: arg.desc for name, arg in problem.arguments.items() if arg.is_read}
    if not problem.is_forward and needs_workspace(problem):
        forward = forward_of(problem).arguments
        descs = {name: arg.desc for name, arg in forward.items() if arg.is_read} | descs
    return descs


def needs_positive(problem: Problem) -> bool:
    """Return whether the problem has a function that is defined only for positive values."""
    algs = [op.alg for op in problem.attrs.post_ops if isinstance(op, post_ops.Eltwise)]
    return any(alg in _POSITIVE_DOMAIN for alg in [problem.alg, *algs])


def follow_forward(
    problem: Problem,
    inputs: dict[str, np.ndarray],
    seed: int,
    *,
    source: np.ndarray | None = None,
    arithmetic: Arithmetic | None = None,
) -> None:
    """Give a backward pass the saved tensors of a real forward pass, and no gradient near kinks.

    `source` is the forward pass's, if the backward pass does not read it. With `arithmetic`,
    near means within the error of the forward pass.
    """
    if problem.is_forward:
        return
    if problem.kind == "rnn":
        results = reference(forward_of(problem), inputs)
        inputs |= {name: convert(results[name], problem[name].dtype) for name in results}
    elif "dst" in inputs or "variance" in inputs:
        forward = forward_of(problem)
        if needs_workspace(problem):  # without the ReLU, to see how close a point is to it
            flags = problem.flags.replace("R", "").replace("A", "")
            aux = tuple((key, flags if key == "flags" else value) for key, value in forward.aux)
            forward = forward.but(aux=aux, attrs=Attributes())
        given = inputs if source is None else inputs | {"src": source}
        if not given.keys() >= input_descs(forward).keys():
            given = make_inputs(forward, seed) | given
        results = reference(forward, given)
        for name in results.keys() & inputs.keys():
            inputs[name] = convert(results[name], problem[name].dtype)
        if needs_workspace(problem):
            error = error_bounds(forward, given, arithmetic)["dst"] if arithmetic else 0
            distance = results["dst"] + np.asarray(inputs.get("src1", 0), np.float32)
            _mute(inputs, np.maximum(np.abs(distance) - 2 * error, 0))
    if problem.alg in ("eltwise_hardsigmoid", "eltwise_hardswish"):
        source = inputs["src"].astype(np.float32)
        ramp = problem.number("alpha", 0) * source + problem.number("beta", 0)
        _mute(inputs, np.minimum(np.abs(ramp), np.abs(ramp - 1)))


def _mute(inputs: dict[str, np.ndarray], distance: np.ndarray) -> None:
    """Zero the gradient of points so near a kink that rounding decides which side they are on."""
    inputs["diff_dst"] = gradient = inputs["diff_dst"].copy()
    gradient[np.abs(distance) < _NEAR_KINK] = 0
