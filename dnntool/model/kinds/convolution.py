"""Convolution and deconvolution."""

import math
import re
from functools import partial
from typing import Any

from dnntool.errors import NotationError
from dnntool.model import layout
from dnntool.model.kinds.base import Attrs, Examples, PerAxis, Tensors
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, window_axes
from dnntool.model.kinds.base.benchdnn import (
    options,
    sizes,
)
from dnntool.model.kinds.base.samples import BACKWARD_DATA, DIRECTIONS, INT8, POST_OPS, sample
from dnntool.model.kinds.base.weighted import Weighted, operand_options, weighted_descs
from dnntool.model.kinds.base.windows import window_phrases
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Axis, Dims, Shape

_MAX_COUNTED_KERNEL = 1 << 20
_EXAMPLES: dict[str, tuple[Dims, Dims, dict[str, Any]]] = {
    "1d": ((2, 5, 11), (7, 5, 3), {"strides": 2, "padding": 1}),
    "2d": ((2, 17, 7, 6), (19, 17, 3, 2), {"padding": (1, 0)}),
    "3d": ((2, 3, 5, 4, 6), (4, 3, 2, 3, 3), {"strides": (1, 1, 2), "padding": 1}),
    "1x1": ((3, 18, 5, 4), (9, 18, 1, 1), {}),
    "dilated": ((1, 4, 9, 8), (6, 4, 3, 2), {"dilation": (1, 2), "padding": 1}),
    "grouped": ((2, 12, 6, 5), (3, 5, 4, 3, 3), {"strides": 2, "padding": 1}),
    "halves": ((2, 10, 6, 5), (2, 7, 5, 3, 3), {"padding": 1}),
    "depthwise": ((2, 18, 6, 5), (18, 1, 1, 3, 3), {"padding": 1}),
    "whole": ((3, 5, 6, 7), (70, 5, 6, 7), {}),
}


def convolution(
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    bias: MemoryDesc | None = None,
    *,
    strides: PerAxis = 1,
    dilation: PerAxis = 0,
    padding: PerAxis = 0,
    prop: str = INFERENCE,
    attrs: Attrs = "",
    kind: str = "convolution",
) -> Problem:
    """Weights are [groups,] oc, ic, kernel. Dilation 0 is dense. `dst` sets the end padding."""
    rank = len(src.dims)
    if len(weights.dims) - rank not in (0, 1) or rank < 3:
        raise NotationError(f"weights {weights} do not suit src {src}")
    grouped = len(weights.dims) > rank
    groups = weights.dims[0] if grouped else 1
    kernel = weights.dims[2 + grouped :]
    axes = window_axes(src, dst, kernel, strides, dilation, padding, kind == "deconvolution")
    channels = f"mb{src.dims[0]}_ic{src.dims[1]}oc{groups * weights.dims[grouped]}"
    shape = Shape.of_windows(f"g{groups}{channels}" if grouped else channels, axes)
    descs = weighted_descs(src, weights, bias, dst)
    return assemble(kind, prop, descs, shape, attrs, alg="direct")


deconvolution = partial(convolution, kind="deconvolution")


def _options(tags: type[options.Tags]) -> tuple[options.Option, ...]:
    algorithm = options.Algorithm("direct", {"wino": "winograd"})
    return options.Direction("FWD_B"), algorithm, *operand_options(tags)


class Convolution(Weighted):
    name, driver, default_alg = "convolution", "conv", "convolution_direct"
    is_convolution = is_spatial = True
    inner_kinds = ("gemm",)
    benchdnn_options: tuple[options.Option, ...] = (
        *_options(options.TagsOrStrides),
        options.Strides("src", "weights", "dst"),
    )
    benchdnn_sizes = sizes.Windows(has_weights=True)

    def add_tensors(self, args: Tensors) -> None:
        shape = args.problem.shape
        groups, kernel = shape.sizes.get("g", 1), tuple(axis.kernel for axis in shape.axes)
        if groups < 1 or shape["ic"] % groups or shape["oc"] % groups:
            raise NotationError(
                f"{groups} groups do not divide the channels of {shape.text[:200]!r}"
            )
        src, weights = args.desc("src"), args.desc("wei")
        ranks = [layout.rank_of(desc.tag) if desc else None for desc in (src, weights)]
        # Up to 2.2, g1 is printed whether or not the weights have a group dimension.
        grouped = "g" in shape.sizes and (groups > 1 or None in ranks or ranks[0] != ranks[1])
        dims = (shape["oc"] // groups, shape["ic"] // groups, *kernel)
        dst = (shape["mb"], shape["oc"], *(axis.output for axis in shape.axes))
        self.add_weighted(args, shape.data, (groups, *dims) if grouped else dims, dst)

    def flops(self, problem: Problem) -> int:
        shape, flipped = problem.shape, self.name == "deconvolution"
        taps = _taps([axis.transposed() if flipped else axis for axis in shape.axes])
        return 2 * shape["mb"] * shape["oc"] * shape["ic"] * taps // max(shape.sizes.get("g", 1), 1)

    def modernized(self, problem: Problem, notes: list[str]) -> Problem:
        # Up to 2.2, g1 is printed even if the weights have no group dimension.
        text = re.sub(r"g1(?=mb|ic)", "", problem.shape.text)
        if text == problem.shape.text or has_groups(problem):
            return problem
        return problem.but(shape=Shape(text))

    def phrases(self, problem: Problem) -> list[str]:
        shape, groups = problem.shape, problem.shape.sizes.get("g", 1)
        channels = f"{shape['ic']} → {shape['oc']} channels"
        if 1 < groups == shape["ic"] == shape["oc"]:
            return window_phrases(problem, f"depthwise {self.name}", channels)
        if groups > 1:
            channels += f" in {groups} groups"
        return window_phrases(problem, self.name, channels)

    def examples(self) -> Examples:
        def make(shape: str, types: str, tag: str, **options: Any) -> Problem:
            src, weights, window = _EXAMPLES[shape]
            src_type, weights_type, dst_type = types.split(":")
            channels = weights[0] * (weights[1] if len(weights) > len(src) else 1)
            data, taps = sample(src, src_type, tag), sample(weights, weights_type, "any")
            bias = None if options.get("prop") == BACKWARD_DATA else sample((channels,))
            dims = convolution(data, taps, kind=self.name, **window)["dst"].dims
            dst = sample(dims, dst_type, tag)
            return convolution(data, taps, dst, bias, kind=self.name, **window, **options)

        for shape in _EXAMPLES:
            tags = ("any", "plain", "last", "blocked") if shape == "2d" else ("any", "plain")
            for prop in *DIRECTIONS, "backward_weights":
                for tag in tags:
                    yield f"{shape}-{tag}", make(shape, "f32:f32:f32", tag, prop=prop)
                if shape in ("2d", "whole"):
                    yield f"{shape}-bf16", make(shape, "bf16:bf16:bf16", "any", prop=prop)
        # No strides here: oneDNN 3.13 has a race at the border of a strided s8 deconvolution.
        for shape, mask in ("2d", 1), ("halves", 3), ("whole", 1):
            for index, attrs in enumerate(POST_OPS):
                yield f"{shape}-post{index}", make(shape, "f32:f32:f32", "last", attrs=attrs)
            yield f"{shape}-int8", make(shape, "u8:s8:u8", "any", attrs=INT8.format(mask))
            yield f"{shape}-s8", make(shape, "s8:s8:f32", "any", attrs=f"attr-scales:wei:{mask}")
        yield "f16", make("2d", "f16:f16:f16", "last")
        yield "fpmath", make("2d", "f32:f32:f32", "last", attrs="attr-fpmath:bf16")


class Deconvolution(Convolution):
    name, driver, default_alg = "deconvolution", "deconv", "deconvolution_direct"
    inner_kinds = ("convolution",)
    benchdnn_options = _options(options.Tags)


def has_groups(problem: Problem) -> bool:
    """Return whether the weights have a group dimension."""
    return len(problem.tensor("weights").dims) > len(problem.tensor("src").dims)


def _taps(axes: list[Axis]) -> int:
    """Count the multiplications for one pair of channels, without those that meet padding."""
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
