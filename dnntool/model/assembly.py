"""What the builders share: checking Python values and putting a Problem together."""

from __future__ import annotations

from collections.abc import Sequence

from dnntool.errors import NotationError
from dnntool.model.attributes import Attributes
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Axis, Dims, Shape

PerAxis = int | Sequence[int]
Attrs = Attributes | str  # text is parsed: "attr-post-ops:eltwise_relu"
Named = Sequence[tuple[str, MemoryDesc]]

_PROPS = (
    "forward_inference",
    "forward_training",
    "backward",
    "backward_data",
    "backward_weights",
    "undef",
)


def assemble(
    kind: str, prop: str, descs: Named, shape: Shape, attrs: Attrs, **aux: object
) -> Problem:
    if prop not in _PROPS:
        raise NotationError(f"unknown propagation kind {prop!r}; known: {', '.join(_PROPS)}")
    if isinstance(attrs, str):
        attrs = Attributes.parse(attrs)
    pairs = tuple((key, number_text(value)) for key, value in aux.items() if value is not None)
    problem = Problem(kind, prop, tuple(descs), shape, attrs, pairs)
    for argument in problem.arguments.values():
        if argument.slot is not None:
            name, given = descs[argument.slot]
            if given.dims and given.dims != argument.desc.dims:
                raise NotationError(
                    f"{name} is {given}, but this {kind} needs {argument.desc.but(strides=())}"
                )
    return problem


def number_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}" if float(f"{value:g}") == value else repr(float(value))
    return str(value)


def _per_axis(name: str, value: PerAxis, count: int, least: int) -> Dims:
    values = (value,) * count if isinstance(value, int) else tuple(value)
    if len(values) != count or min(values) < least:
        raise NotationError(f"{name} {value} must be {count} numbers of at least {least}")
    return values


def window_axes(
    src: MemoryDesc,
    dst: MemoryDesc | None,
    kernel: PerAxis,
    strides: PerAxis,
    dilation: PerAxis,
    padding: PerAxis,
    transposed: bool = False,
) -> list[Axis]:
    count = len(src.dims) - 2
    if not 1 <= count <= 3 or (dst and len(dst.dims) != len(src.dims)):
        raise NotationError(f"src and dst must both have 3, 4 or 5 dimensions; src is {src}")
    windows = zip(
        _per_axis("kernel", kernel, count, 1),
        _per_axis("strides", strides, count, 1),
        _per_axis("dilation", dilation, count, 0),
        _per_axis("padding", padding, count, -(2**31)),
        strict=True,
    )
    axes = []
    for at, window in enumerate(windows, start=2):
        axis = Axis(src.dims[at], 0, *window)
        if dst:
            output = dst.dims[at]
        elif transposed:
            output = (axis.input - 1) * axis.stride + axis.extent - 2 * axis.padding
        else:
            output = (axis.input + 2 * axis.padding - axis.extent) // axis.stride + 1
        if output < 1 and not dst:
            raise NotationError(f"a window of {axis.extent} does not fit src {src}")
        axes.append(axis._replace(output=output))
    return axes


def require_broadcast(*tensors: Dims) -> None:
    if any(len(set(sizes) - {1}) > 1 for sizes in zip(*tensors, strict=False)):
        raise NotationError(f"{Shape.of_tensors(*tensors)} do not broadcast")


def require_reduced(name: str, reduced: MemoryDesc, src: MemoryDesc) -> None:
    sizes = zip(reduced.dims, src.dims, strict=False)
    if len(reduced.dims) != len(src.dims) or any(size not in (1, full) for size, full in sizes):
        raise NotationError(f"each dimension of {name} {reduced} must be 1 or that of src {src}")


def checked_axis(axis: int, src: MemoryDesc) -> int:
    if not -len(src.dims) <= axis < len(src.dims):
        raise NotationError(f"{src} has no axis {axis}")
    return axis % len(src.dims)
