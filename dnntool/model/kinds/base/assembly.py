"""Helpers for the builders, which check Python values and put a Problem together."""

from collections.abc import Callable, Sequence

from dnntool.errors import NotationError
from dnntool.model.attributes import Attributes
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import RUNTIME_DIM, Axis, Dims, Shape

PerAxis = int | Sequence[int]
Attrs = Attributes | str  # text is parsed: "attr-post-ops:eltwise_relu"
Named = Sequence[tuple[str, MemoryDesc]]

INFERENCE = "forward_inference"
_PROPS = (INFERENCE, "forward_training", "backward", "backward_data", "backward_weights", "undef")


def assemble(
    kind: str, prop: str, descs: Named, shape: Shape, attrs: Attrs, **aux: object
) -> Problem:
    """Return the problem, after checking its descriptors. `alg` gets its usual prefix."""
    if prop not in _PROPS:
        raise NotationError(f"unknown propagation kind {prop!r}; known: {', '.join(_PROPS)}")
    if isinstance(attrs, str):
        attrs = Attributes.parse(attrs)
    if "alg" in aux and kind != "rnn":
        aux["alg"] = f"{kind}_" + str(aux["alg"]).removeprefix(f"{kind}_")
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


def unless_default(value: float, default: float) -> float | None:
    return None if value == default else float(value)


def dst_or_open(src: MemoryDesc, dst: MemoryDesc | None = None) -> MemoryDesc:
    """Return `dst`, or one with the source's type, layout `any`, and dimensions to be filled in."""
    return dst or MemoryDesc((), src.dtype)


def data_descs(src: MemoryDesc, prop: str) -> list[tuple[str, MemoryDesc]]:
    return [("data", src), *([("diff", src)] if prop.startswith("backward") else [])]


def source_descs(sources: Sequence[MemoryDesc], dst: MemoryDesc | None) -> Named:
    if not sources:
        raise NotationError("at least one source is needed")
    return [*(("src", src) for src in sources), ("dst", dst_or_open(sources[0], dst))]


def mask_where(dims: Dims, is_set: Callable[[int], bool]) -> int:
    return sum(1 << at for at, size in enumerate(dims) if is_set(size))


def runtime_mask(desc: MemoryDesc) -> int:
    return mask_where(desc.dims, lambda size: size == RUNTIME_DIM)
