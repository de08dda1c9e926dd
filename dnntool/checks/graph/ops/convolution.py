"""Convolution and ConvTranspose, with their gradients."""

from __future__ import annotations

from dnntool.checks.graph.model import GraphError, Op
from dnntool.checks.graph.ops.windows import (
    Windows,
    as_stored,
    require_dims,
    spatial,
    spatial_output,
)
from dnntool.checks.graph.steps import Steps, Value, lowers
from dnntool.model import build


def _filters(op: Op, weights: Value, data: Value) -> Value:
    """Returns the weights viewed as OIX, or as IOX for a transposed convolution."""
    if weights.rank != data.rank:
        raise GraphError(f"the weights have {weights.rank} dimensions, and the data {data.rank}")
    formats = ("XOI", "IOX") if op.kind.startswith("ConvTranspose") else ("XIO", "OIX")
    is_spatial_first = op.choice("weights_format", *formats) == formats[0]
    return weights.moved(-2, 0).moved(-1, 0) if is_spatial_first else weights


class _Convolution:
    """The geometry of a convolution or a transposed one, from its forward inputs."""

    def __init__(self, op: Op, steps: Steps, src: Value, weights: Value) -> None:
        self.steps, self.transposed = steps, op.kind.startswith("ConvTranspose")
        self.src, groups = spatial(op, src), op.get("groups", 1)
        weights = _filters(op, weights, src)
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
        first = 1 if groups > 1 else 0
        self.weights = weights.moved(first, first + 1) if self.transposed else weights
        self.windows = Windows.of(op, self.src, tuple(kernel), self.transposed)
        self.dims = self.windows.dims(self.src.dims[0], outputs)

    def add(self, prop: str, names: str, dst: Value, bias: Value | None = None) -> None:
        """Adds the primitive. `names` are its argument names for src, weights and dst."""
        tensors, bias = (self.src, self.weights, dst), bias and bias.reshaped(self.dims[1])
        problem = (build.deconvolution if self.transposed else build.convolution)(
            self.src.desc,
            self.weights.desc,
            dst.desc,
            bias.desc if bias else None,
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
    conv.add(
        "forward_inference", "src weights dst", spatial_output(op, steps, src, conv.dims), bias
    )


@lowers("ConvolutionBackwardData", "ConvTransposeBackwardData")
def _convolution_backward_data(
    op: Op, steps: Steps, diff_dst: Value, weights: Value, shape: Value | None = None
) -> None:
    diff_dst = spatial(op, diff_dst)
    if op.kind.startswith("ConvTranspose") and not (op.outputs and op.outputs[0].has_shape):
        channels, _, *kernel = _filters(op, weights, diff_dst).dims
        windows = Windows.of(op, diff_dst, tuple(kernel))
        dims = as_stored(op, diff_dst, windows.dims(diff_dst.dims[0], channels))
    else:
        dims = steps.shape_from("dst_shape")
    conv = _Convolution(op, steps, steps.output(dims), weights)
    _require_gradient(conv, diff_dst)
    conv.add("backward_data", "diff_src weights diff_dst", diff_dst)


@lowers("ConvolutionBackwardWeights", "ConvTransposeBackwardWeights")
def _convolution_backward_weights(
    op: Op, steps: Steps, src: Value, diff_dst: Value, shape: Value | None = None
) -> None:
    diff_dst = spatial(op, diff_dst)
    conv = _Convolution(op, steps, src, steps.output(steps.shape_from("weights_shape")))
    _require_gradient(conv, diff_dst)
    conv.add("backward_weights", "src diff_weights diff_dst", diff_dst)


def _require_gradient(conv: _Convolution, diff_dst: Value) -> None:
    """Checks the shape of diff_dst, allowing for output padding, which backward ops omit."""
    sizes = zip(conv.windows.axes, diff_dst.dims[2:], strict=False)
    padded = conv.transposed and all(0 <= size - a.output < a.stride for a, size in sizes)
    if not (padded and diff_dst.rank == len(conv.dims) and diff_dst.dims[:2] == conv.dims[:2]):
        require_dims(diff_dst, conv.dims)
