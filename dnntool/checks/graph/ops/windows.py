"""Ops over spatial axes: convolution, pooling and interpolation, with their gradients."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dnntool.checks.graph.model import CannotRun, GraphError, Op
from dnntool.checks.graph.steps import Steps, Value, channel_axis, channels_first, lowers
from dnntool.model import Axis, Dims, build
from dnntool.runtime.arrays import Array

_MAX_WINDOW_NUMBER = 1 << 20


def _spatial(op: Op, data: Value) -> Value:
    if not 3 <= data.rank <= 5:
        raise GraphError(f"tensor {data.key} has {data.rank} dimensions, and needs 3, 4 or 5")
    return channels_first(op, data)


def _output(op: Op, steps: Steps, like: Value, dims: Dims) -> Value:
    """`dims` and the result have their channels first, whatever the op's data format."""
    sizes = list(dims)
    sizes.insert(channel_axis(op, like), sizes.pop(1))
    return _spatial(op, steps.output(tuple(sizes)))


def _per_axis(op: Op, name: str, count: int, least: int, default: int | None = None) -> Dims:
    values = op[name] if default is None else op.get(name, ()) or (default,) * count
    if name in ("output_padding", "dilations") and set(values[count:]) <= {default}:
        values = values[:count]  # oneDNN writes these defaults out for 12 dimensions
    if len(values) != count or not all(least <= n <= _MAX_WINDOW_NUMBER for n in values):
        raise GraphError(f"{name} must be {count} numbers from {least} to {_MAX_WINDOW_NUMBER}")
    return tuple(values)


@dataclass(frozen=True)
class _Windows:
    axes: list[Axis]

    @classmethod
    def of(cls, op: Op, src: Value, kernel: Dims, transposed: bool = False) -> _Windows:
        count = src.rank - 2
        auto_pad = op.choice("auto_pad", "None", "SAME_UPPER", "SAME_LOWER", "VALID")
        round_up = op.choice("rounding_type", "floor", "ceil") == "ceil"
        numbers = zip(
            src.dims[2:],
            kernel,
            _per_axis(op, "strides", count, 1),
            _per_axis(op, "dilations", count, 1, 1),
            _per_axis(op, "pads_begin", count, -_MAX_WINDOW_NUMBER, 0),
            _per_axis(op, "pads_end", count, -_MAX_WINDOW_NUMBER, 0),
            _per_axis(op, "output_padding", count, 0, 0),
            strict=True,
        )
        axes = []
        for size, taps, stride, dilation, leading, trailing, extra in numbers:
            extent = (taps - 1) * dilation + 1
            if auto_pad != "None":
                covered = stride if transposed else size % stride or stride
                total = 0 if auto_pad == "VALID" else max(extent - covered, 0)
                leading = (total + (auto_pad == "SAME_LOWER")) // 2
                trailing = total - leading
            if transposed:
                output = (size - 1) * stride + extent + extra - leading - trailing
            else:
                room = size + leading + trailing - extent
                output = (room + (stride - 1) * round_up) // stride + 1
            if output < 1:
                raise GraphError(f"a window of {extent} leaves no output on an axis of {size}")
            axes.append(Axis(size, output, taps, stride, dilation - 1, leading))
        return cls(axes)

    def dims(self, batch: int, channels: int) -> Dims:
        return batch, channels, *(axis.output for axis in self.axes)

    @property
    def options(self) -> dict[str, Any]:
        _, _, _, strides, dilation, padding = zip(*self.axes, strict=True)
        return {"strides": strides, "dilation": dilation, "padding": padding}


def _require_dims(op: Op, gradient: Value, dims: Dims) -> None:
    if gradient.dims != dims:
        raise GraphError(
            f"diff_dst has the shape {list(gradient.dims)} with its channels first, "
            f"but the forward op gives {list(dims)}"
        )


class _Convolution:
    """The geometry of a convolution or a transposed one, from its forward inputs."""

    def __init__(self, op: Op, steps: Steps, src: Value, weights: Value) -> None:
        self.steps, self.transposed = steps, op.kind.startswith("ConvTranspose")
        self.src, groups = _spatial(op, src), op.get("groups", 1)
        if weights.rank != src.rank:
            raise GraphError(f"the weights have {weights.rank} dimensions, and src has {src.rank}")
        formats = ("XOI", "IOX") if self.transposed else ("XIO", "OIX")
        if op.choice("weights_format", *formats) == formats[0]:
            weights = weights.moved(-2, 0).moved(-1, 0)
        # The first dimension spans all groups: the inputs of a transposed one, else the outputs.
        whole, part, *kernel = weights.dims
        inputs, outputs = (whole, part * groups) if self.transposed else (part * groups, whole)
        if groups < 1 or whole % groups or inputs != self.src.dims[1]:
            raise GraphError(
                f"weights for {inputs} input channels in {groups} groups "
                f"do not suit a source with {self.src.dims[1]}"
            )
        if groups > 1:
            weights = weights.reshaped(groups, whole // groups, part, *kernel)
        first = int(groups > 1)
        self.weights = weights.moved(first, first + 1) if self.transposed else weights
        self.windows = _Windows.of(op, self.src, tuple(kernel), self.transposed)
        self.dims = self.windows.dims(self.src.dims[0], outputs)

    def add(self, prop: str, names: str, dst: Value, bias: Value | None = None) -> None:
        """`names` are what this direction calls the source, the weights and the destination."""
        tensors, bias = (self.src, self.weights, dst), bias and bias.reshaped(self.dims[1])
        problem = (build.deconvolution if self.transposed else build.convolution)(
            *(tensor.desc for tensor in tensors),
            bias=bias and bias.desc,
            prop=prop,
            attrs=self.steps.math_attributes,
            **self.windows.options,
        )
        self.steps.primitive(problem, bias=bias, **dict(zip(names.split(), tensors, strict=True)))


@lowers("Convolution", "ConvTranspose")
def _convolution(
    op: Op, steps: Steps, src: Value, weights: Value, bias: Value | None = None
) -> None:
    conv = _Convolution(op, steps, src, weights)
    conv.add("forward_inference", "src weights dst", _output(op, steps, src, conv.dims), bias)


@lowers("ConvolutionBackwardData", "ConvTransposeBackwardData")
def _convolution_backward_data(
    op: Op, steps: Steps, diff_dst: Value, weights: Value, shape: Value | None = None
) -> None:
    diff_dst = _spatial(op, diff_dst)
    conv = _Convolution(op, steps, steps.output(steps.shape_from("dst_shape")), weights)
    _require_gradient(op, conv, diff_dst)
    conv.add("backward_data", "diff_src weights diff_dst", diff_dst)


@lowers("ConvolutionBackwardWeights", "ConvTransposeBackwardWeights")
def _convolution_backward_weights(
    op: Op, steps: Steps, src: Value, diff_dst: Value, shape: Value | None = None
) -> None:
    diff_dst = _spatial(op, diff_dst)
    conv = _Convolution(op, steps, src, steps.output(steps.shape_from("weights_shape")))
    _require_gradient(op, conv, diff_dst)
    conv.add("backward_weights", "src diff_weights diff_dst", diff_dst)


def _require_gradient(op: Op, conv: _Convolution, diff_dst: Value) -> None:
    """The gradients of a transposed convolution are not told its output padding."""
    sizes = zip(conv.windows.axes, diff_dst.dims[2:], strict=False)
    padded = conv.transposed and all(0 <= size - a.output < a.stride for a, size in sizes)
    if not (padded and diff_dst.rank == len(conv.dims) and diff_dst.dims[:2] == conv.dims[:2]):
        _require_dims(op, diff_dst, conv.dims)


def _pooling(op: Op, src: Value) -> tuple[partial[Any], Dims]:
    """What builds the problem from a destination, and that destination's dimensions."""
    kernel = _per_axis(op, "kernel", src.rank - 2, 1)
    if math.prod(kernel) > _MAX_WINDOW_NUMBER:
        raise CannotRun(f"its window is over the limit of {_MAX_WINDOW_NUMBER:,} points")
    windows, alg = _Windows.of(op, src, kernel), "max"
    if op.kind.startswith("Avg"):
        # oneDNN pads further to round up, and then counts no padding at all.
        excluded = op["exclude_pad"] or op.choice("rounding_type", "floor", "ceil") == "ceil"
        alg = "avg_exclude_padding" if excluded else "avg_include_padding"
    problem = partial(build.pooling, src.desc, alg, kernel, **windows.options)
    return problem, windows.dims(*src.dims[:2])


@lowers("AvgPool", "MaxPool")
def _pool(op: Op, steps: Steps, src: Value) -> None:
    src = _spatial(op, src)
    problem, dims = _pooling(op, src)
    dst = _output(op, steps, src, dims)
    steps.primitive(problem(dst.desc), src=src, dst=dst)


def _pool_backward(op: Op, steps: Steps, dims: Dims, diff_dst: Value, src: Value | None) -> None:
    diff_src, diff_dst = _spatial(op, steps.output(dims)), _spatial(op, diff_dst)
    problem, expected = _pooling(op, diff_src)
    _require_dims(op, diff_dst, expected)
    backward = problem(diff_dst.desc, prop="backward_data")
    steps.primitive(backward, src=src, diff_dst=diff_dst, diff_src=diff_src)


@lowers("MaxPoolBackward")
def _max_pool_backward(op: Op, steps: Steps, src: Value, diff_dst: Value) -> None:
    """`src` is for the forward pass, which runs first and leaves the workspace."""
    _pool_backward(op, steps, src.dims, diff_dst, _spatial(op, src))


@lowers("AvgPoolBackward")
def _avg_pool_backward(op: Op, steps: Steps, diff_dst: Value, shape: Value | None = None) -> None:
    _pool_backward(op, steps, steps.shape_from("src_shape"), diff_dst, None)


def _interpolate(op: Op, steps: Steps, given: Value, result: Value, is_forward: bool) -> None:
    mode = op.choice("mode", "nearest", "linear", "bilinear", "trilinear") if op["mode"] else ""
    alg = "nearest" if mode == "nearest" else "linear"
    src, dst = (given, result) if is_forward else (result, given)
    if op.choice("coordinate_transformation_mode", "half_pixel", "align_corners") != "half_pixel":
        sizes = list(zip(src.dims[2:], dst.dims[2:], strict=True))
        steps.custom(partial(_align_corners, sizes, alg, is_forward), result, values=given)
    elif is_forward:
        steps.primitive(build.resampling(src.desc, dst.desc, alg), src=src, dst=dst)
    else:
        problem = build.resampling(src.desc, dst.desc, alg, prop="backward_data")
        steps.primitive(problem, diff_src=src, diff_dst=dst)


def _align_corners(
    sizes: list[tuple[int, int]], alg: str, is_forward: bool, values: Array
) -> Array:
    """The resampling primitive knows only half-pixel coordinates."""
    values = values.astype(np.float32)
    for axis, (before, after) in enumerate(sizes, start=2):
        at = np.arange(after) * (before - 1) / max(after - 1, 1)
        at = np.floor(at + 0.5) if alg == "nearest" else at
        low = at.astype(np.intp)
        share = (at - low).astype(np.float32)
        taps = (low, 1 - share), (np.minimum(low + 1, before - 1), share)
        rows = np.moveaxis(values, axis, -1)
        result = np.zeros((*rows.shape[:-1], after if is_forward else before), np.float32)
        for index, weight in taps:
            if is_forward:
                result += rows[..., index] * weight
            else:
                np.add.at(result, (..., index), rows * weight)
        values = np.moveaxis(result, -1, axis)
    return values


@lowers("Interpolate")
def _interpolate_forward(op: Op, steps: Steps, src: Value, sizes: Value | None = None) -> None:
    src = _spatial(op, src)
    count = src.rank - 2
    if sizes:
        spatial = _spatial(op, steps.output(steps.shape_from("dst_shape"))).dims[2:]
    elif op.get("sizes", ()):
        spatial = _per_axis(op, "sizes", count, 1)
    else:
        spatial = _scaled(op, src)
    _interpolate(op, steps, src, _output(op, steps, src, (*src.dims[:2], *spatial)), True)


def _scaled(op: Op, src: Value) -> Dims:
    scales = op.get("scales", ())
    if len(scales) != src.rank - 2 or not all(0 < scale < _MAX_WINDOW_NUMBER for scale in scales):
        raise GraphError(f"sizes or scales must give {src.rank - 2} positive numbers")
    # Files hold six digits, so 17/21 times 21 can fall just short of 17.
    return tuple(int(n * scale * (1 + 5e-6)) for n, scale in zip(src.dims[2:], scales, strict=True))


@lowers("InterpolateBackward")
def _interpolate_backward(
    op: Op, steps: Steps, src: Value, diff_dst: Value, sizes: Value | None = None
) -> None:
    diff_src, diff_dst = _spatial(op, steps.output(src.dims)), _spatial(op, diff_dst)
    spatial = (*diff_dst.dims[2:], 1, 1)[: src.rank - 2]
    _require_dims(op, diff_dst, (*diff_src.dims[:2], *spatial))
    _interpolate(op, steps, diff_dst, diff_src, False)
