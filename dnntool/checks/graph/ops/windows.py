"""The geometry that ops over spatial axes share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dnntool.checks.graph.model import GraphError, Op
from dnntool.checks.graph.steps import Steps, Value, channel_axis, channels_first
from dnntool.model import Axis, Dims

MAX_WINDOW_NUMBER = 1 << 20


def spatial(op: Op, data: Value) -> Value:
    if not 3 <= data.rank <= 5:
        raise GraphError(f"tensor {data.key} has {data.rank} dimensions, and needs 3, 4 or 5")
    return channels_first(op, data)


def as_stored(op: Op, like: Value, dims: Dims) -> Dims:
    """Reorders channels-first dimensions to the op's data format."""
    sizes = list(dims)
    sizes.insert(channel_axis(op, like), sizes.pop(1))
    return tuple(sizes)


def spatial_output(op: Op, steps: Steps, like: Value, dims: Dims) -> Value:
    """Declares the op's output. Both `dims` and the returned view have their channels first."""
    return spatial(op, steps.output(as_stored(op, like, dims)))


def per_axis(op: Op, name: str, count: int, least: int, default: int | None = None) -> Dims:
    values = op[name] if default is None else op.get(name, ()) or (default,) * count
    if name in ("output_padding", "dilations") and set(values[count:]) <= {default}:
        values = values[:count]  # oneDNN writes these defaults out for 12 dimensions
    if len(values) != count or not all(least <= n <= MAX_WINDOW_NUMBER for n in values):
        raise GraphError(f"{name} must be {count} numbers from {least} to {MAX_WINDOW_NUMBER}")
    return tuple(values)


@dataclass(frozen=True)
class Windows:
    axes: list[Axis]

    @classmethod
    def of(cls, op: Op, src: Value, kernel: Dims, transposed: bool = False) -> Windows:
        count = src.rank - 2
        auto_pad = op.choice("auto_pad", "None", "SAME_UPPER", "SAME_LOWER", "VALID")
        round_up = op.choice("rounding_type", "floor", "ceil") == "ceil"
        numbers = zip(
            src.dims[2:],
            kernel,
            per_axis(op, "strides", count, 1),
            per_axis(op, "dilations", count, 1, 1),
            per_axis(op, "pads_begin", count, -MAX_WINDOW_NUMBER, 0),
            per_axis(op, "pads_end", count, -MAX_WINDOW_NUMBER, 0),
            per_axis(op, "output_padding", count, 0, 0),
            strict=True,
        )
        axes = []
        for size, taps, stride, dilation, leading, trailing, extra in numbers:
            extent = (taps - 1) * dilation + 1
            if auto_pad != "None":
                covered = stride if transposed else size % stride or stride
                total = 0 if auto_pad == "VALID" else max(extent - covered, 0)
                leading = (total + 1) // 2 if auto_pad == "SAME_LOWER" else total // 2
                trailing = total - leading
            if transposed:
                output = (size - 1) * stride + extent + extra - leading - trailing
            else:
                room = size + leading + trailing - extent
                output = (room + stride - 1 if round_up else room) // stride + 1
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


def require_dims(gradient: Value, dims: Dims) -> None:
    if gradient.dims != dims:
        raise GraphError(
            f"diff_dst has the shape {list(gradient.dims)} with its channels first, "
            f"but the forward op gives {list(dims)}"
        )
