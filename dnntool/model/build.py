"""Problems from descriptors and Python values, in the form that oneDNN logs.

Descriptors are those of the forward pass in every direction; a gradient is described like the
tensor that it belongs to. A destination that is left out has the source's type and layout `any`.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from dnntool.errors import NotationError
from dnntool.model import layout
from dnntool.model.attributes import Attributes
from dnntool.model.memory import ABSENT, MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import RUNTIME_DIM, Axis, Dims, Shape

PerAxis = int | Sequence[int]
Attrs = Attributes | str  # text is parsed: "attr-post-ops:eltwise_relu"
Named = Sequence[tuple[str, MemoryDesc]]

_INFERENCE = "forward_inference"
_PROPS = (_INFERENCE, "forward_training", "backward", "backward_data", "backward_weights", "undef")
_EPSILON, _LRN_ALPHA, _LRN_K = 1e-5, 1e-4, 1.0


def _problem(
    kind: str, prop: str, descs: Named, shape: Shape, attrs: Attrs, **aux: object
) -> Problem:
    if prop not in _PROPS:
        raise NotationError(f"unknown propagation kind {prop!r}; known: {', '.join(_PROPS)}")
    if isinstance(attrs, str):
        attrs = Attributes.parse(attrs)
    pairs = tuple((key, _text(value)) for key, value in aux.items() if value is not None)
    problem = Problem(kind, prop, tuple(descs), shape, attrs, pairs)
    for argument in problem.arguments.values():
        if argument.slot is not None:
            name, given = descs[argument.slot]
            if given.dims and given.dims != argument.desc.dims:
                raise NotationError(
                    f"{name} is {given}, but this {kind} needs {argument.desc.but(strides=())}"
                )
    return problem


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}" if float(f"{value:g}") == value else repr(float(value))
    return str(value)


def _alg(prefix: str, alg: str) -> str:
    return f"{prefix}_{alg.removeprefix(prefix + '_')}"


def _unless(value: float, default: float) -> float | None:
    return None if value == default else float(value)


def _like(src: MemoryDesc, dst: MemoryDesc | None = None) -> MemoryDesc:
    """No dimensions: the problem fills them in."""
    return dst or MemoryDesc((), src.dtype)


def _data(src: MemoryDesc, prop: str) -> list[tuple[str, MemoryDesc]]:
    return [("data", src), *([("diff", src)] if prop.startswith("backward") else [])]


def _per_axis(name: str, value: PerAxis, count: int, least: int) -> Dims:
    values = (value,) * count if isinstance(value, int) else tuple(value)
    if len(values) != count or min(values) < least:
        raise NotationError(f"{name} {value} must be {count} numbers of at least {least}")
    return values


def _axes(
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


def _weighted(
    src: MemoryDesc, weights: MemoryDesc, bias: MemoryDesc | None, dst: MemoryDesc | None
) -> Named:
    return [("src", src), ("wei", weights), ("bia", bias or ABSENT), ("dst", _like(src, dst))]


def convolution(
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    bias: MemoryDesc | None = None,
    *,
    strides: PerAxis = 1,
    dilation: PerAxis = 0,
    padding: PerAxis = 0,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
    kind: str = "convolution",
) -> Problem:
    """Weights are [groups,] oc, ic, kernel. Dilation 0 is dense. `dst` sets the trailing padding."""
    rank = len(src.dims)
    if len(weights.dims) - rank not in (0, 1) or rank < 3:
        raise NotationError(f"weights {weights} do not suit src {src}")
    grouped = len(weights.dims) > rank
    groups = weights.dims[0] if grouped else 1
    kernel = weights.dims[2 + grouped :]
    axes = _axes(src, dst, kernel, strides, dilation, padding, kind == "deconvolution")
    channels = f"mb{src.dims[0]}_ic{src.dims[1]}oc{groups * weights.dims[grouped]}"
    shape = Shape.of_windows(f"g{groups}" * grouped + channels, axes)
    descs = _weighted(src, weights, bias, dst)
    return _problem(kind, prop, descs, shape, attrs, alg=f"{kind}_direct")


deconvolution = partial(convolution, kind="deconvolution")


def inner_product(
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    bias: MemoryDesc | None = None,
    *,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    if not 2 <= len(src.dims) == len(weights.dims) <= 5:
        raise NotationError(f"weights {weights} do not suit src {src}")
    shape = Shape.of_data(src.dims, suffix=f"oc{weights.dims[0]}")
    return _problem("inner_product", prop, _weighted(src, weights, bias, dst), shape, attrs)


def _mask(dims: Dims, is_set: Callable[[int], bool]) -> int:
    return builtins.sum(1 << at for at, size in enumerate(dims) if is_set(size))


def _runtime_mask(desc: MemoryDesc) -> int:
    return _mask(desc.dims, lambda size: size == RUNTIME_DIM)


def matmul(
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    bias: MemoryDesc | None = None,
    *,
    attrs: Attrs = "",
) -> Problem:
    """Any dimension may be RUNTIME_DIM. The bias has the rank of the destination."""
    if not 2 <= len(src.dims) == len(weights.dims) or src.dims[-1] != weights.dims[-2]:
        raise NotationError(f"src {src} cannot be multiplied by weights {weights}")
    _require_broadcast(src.dims[:-2], weights.dims[:-2])
    descs = [("src", src), ("wei", weights), ("dst", _like(src, dst))]
    if bias:
        descs.insert(2, ("bia", bias.but(mask=_mask(bias.dims, lambda size: size != 1))))
    masks = _runtime_mask(src), _runtime_mask(weights)
    runtime = f"{masks[0]}:{masks[1]}" if any(masks) else None
    shape = Shape.of_tensors(src.dims, weights.dims)
    return _problem("matmul", "undef", descs, shape, attrs, runtime_dims_masks=runtime)


def _require_broadcast(*tensors: Dims) -> None:
    if any(len(set(sizes) - {1}) > 1 for sizes in zip(*tensors, strict=False)):
        raise NotationError(f"{Shape.of_tensors(*tensors)} do not broadcast")


def _require_reduced(name: str, reduced: MemoryDesc, src: MemoryDesc) -> None:
    sizes = zip(reduced.dims, src.dims, strict=False)
    if len(reduced.dims) != len(src.dims) or any(size not in (1, full) for size, full in sizes):
        raise NotationError(f"each dimension of {name} {reduced} must be 1 or that of src {src}")


def _axis(axis: int, src: MemoryDesc) -> int:
    if not -len(src.dims) <= axis < len(src.dims):
        raise NotationError(f"{src} has no axis {axis}")
    return axis % len(src.dims)


def pooling(
    src: MemoryDesc,
    alg: str,
    kernel: PerAxis,
    dst: MemoryDesc | None = None,
    *,
    strides: PerAxis = 1,
    dilation: PerAxis = 0,
    padding: PerAxis = 0,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """`alg` is max, avg_include_padding or avg_exclude_padding."""
    axes = _axes(src, dst, kernel, strides, dilation, padding)
    shape = Shape.of_windows(f"mb{src.dims[0]}ic{src.dims[1]}", axes)
    descs = [("src", src), ("dst", _like(src, dst))]
    return _problem("pooling", prop, descs, shape, attrs, alg=_alg("pooling", alg))


def resampling(
    src: MemoryDesc, dst: MemoryDesc, alg: str, *, prop: str = _INFERENCE, attrs: Attrs = ""
) -> Problem:
    axes = _axes(src, dst, 1, 1, 0, 0)
    shape = Shape.of_windows(f"mb{src.dims[0]}ic{src.dims[1]}", axes, "io")
    descs = [("src", src), ("dst", dst)]
    return _problem("resampling", prop, descs, shape, attrs, alg=_alg("resampling", alg))


def eltwise(
    src: MemoryDesc,
    alg: str,
    alpha: float = 0.0,
    beta: float = 0.0,
    *,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    aux = {"alg": _alg("eltwise", alg), "alpha": float(alpha), "beta": float(beta)}
    return _problem("eltwise", prop, _data(src, prop), Shape.of_tensors(src.dims), attrs, **aux)


def softmax(
    src: MemoryDesc,
    axis: int = -1,
    *,
    alg: str = "accurate",
    dst: MemoryDesc | None = None,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    descs = [("src", src), ("dst", dst or src)]
    if prop.startswith("backward"):
        descs.append(("diff_dst", dst or src))
    aux = {"alg": _alg("softmax", alg), "axis": _axis(axis, src)}
    return _problem("softmax", prop, descs, Shape.of_tensors(src.dims), attrs, **aux)


def lrn(
    src: MemoryDesc,
    size: int = 5,
    *,
    alg: str = "across_channels",
    alpha: float = _LRN_ALPHA,
    beta: float = 0.75,
    k: float = _LRN_K,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    shape = Shape.of_data(src.dims, suffix=f"ls{size}beta{_text(float(beta))}")
    aux = {"lrn_alpha": _unless(alpha, _LRN_ALPHA), "lrn_k": _unless(k, _LRN_K)}
    return _problem("lrn", prop, _data(src, prop), shape, attrs, alg=_alg("lrn", alg), **aux)


def shuffle(
    src: MemoryDesc, axis: int, group: int, *, prop: str = _INFERENCE, attrs: Attrs = ""
) -> Problem:
    axis, shape = _axis(axis, src), Shape.of_tensors(src.dims)
    if group < 1 or src.dims[axis] % group:
        raise NotationError(f"group size {group} does not divide axis {axis} of {src}")
    return _problem("shuffle", prop, [("data", src)], shape, attrs, axis=axis, group=group)


def prelu(
    src: MemoryDesc, weights: MemoryDesc, *, prop: str = _INFERENCE, attrs: Attrs = ""
) -> Problem:
    _require_reduced("weights", weights, src)
    descs = [("data", src), ("wei", weights)]
    if prop.startswith("backward"):
        descs += [("diff", src), ("diff_wei", weights)]
    return _problem("prelu", prop, descs, Shape.of_tensors(src.dims, weights.dims), attrs)


def batch_normalization(
    src: MemoryDesc,
    flags: str = "",
    *,
    eps: float = _EPSILON,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """Flags: G given statistics, C scale, H shift, R relu, A add and relu."""
    aux = {"flags": flags, "eps": _unless(eps, _EPSILON)}
    shape = Shape.of_data(src.dims)
    return _problem("batch_normalization", prop, _data(src, prop), shape, attrs, **aux)


def _normalized(src: MemoryDesc, dst: MemoryDesc | None, prop: str) -> Named:
    gradient = [("diff_src", src)] if prop.startswith("backward") else []
    return [("src", src), ("dst", dst or src), *gradient]


def group_normalization(
    src: MemoryDesc,
    groups: int,
    flags: str = "",
    *,
    dst: MemoryDesc | None = None,
    eps: float = _EPSILON,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    if groups < 1 or len(src.dims) < 2 or src.dims[1] % groups:
        raise NotationError(f"{groups} groups do not divide the channels of {src}")
    aux = {"flags": flags, "eps": _unless(eps, _EPSILON)}
    shape = Shape.of_data(src.dims, prefix=f"g{groups}")
    return _problem("group_normalization", prop, _normalized(src, dst, prop), shape, attrs, **aux)


def layer_normalization(
    src: MemoryDesc,
    flags: str = "",
    *,
    dst: MemoryDesc | None = None,
    eps: float = _EPSILON,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """Over the last dimension. Flag M gives RMS normalization."""
    aux = {"flags": flags, "eps": _unless(eps, _EPSILON)}
    shape = Shape.of_tensors(src.dims)
    return _problem("layer_normalization", prop, _normalized(src, dst, prop), shape, attrs, **aux)


def _sources(sources: Sequence[MemoryDesc], dst: MemoryDesc | None) -> Named:
    if not sources:
        raise NotationError("at least one source is needed")
    return [*(("src", src) for src in sources), ("dst", _like(sources[0], dst))]


def binary(
    alg: str,
    src0: MemoryDesc,
    src1: MemoryDesc,
    src2: MemoryDesc | None = None,
    dst: MemoryDesc | None = None,
    *,
    attrs: Attrs = "",
) -> Problem:
    """`src2` is the condition of `select`."""
    sources = [src0, src1, *([src2] if src2 else [])]
    _require_broadcast(*(src.dims for src in sources))
    shape = Shape.of_tensors(*(src.dims for src in sources))
    return _problem(
        "binary", "undef", _sources(sources, dst), shape, attrs, alg=_alg("binary", alg)
    )


def reduction(
    src: MemoryDesc, dst: MemoryDesc, alg: str, *, p: float = 0, eps: float = 0, attrs: Attrs = ""
) -> Problem:
    _require_reduced("dst", dst, src)
    aux = {"alg": _alg("reduction", alg), "p": float(p), "eps": float(eps)}
    shape = Shape.of_tensors(src.dims, dst.dims)
    return _problem("reduction", "undef", _sources([src], dst), shape, attrs, **aux)


def reorder(src: MemoryDesc, dst: MemoryDesc, *, attrs: Attrs = "") -> Problem:
    if src.is_any or dst.is_any:
        raise NotationError("a reorder needs definite layouts, not `any`")
    descs = _sources([src.but(props="", mask=None)], dst.but(props="", mask=None))
    aux = {"runtime-dim-mask": _runtime_mask(src) or None}
    return _problem("reorder", "undef", descs, Shape.of_tensors(src.dims), attrs, **aux)


def concat(
    sources: Sequence[MemoryDesc], axis: int, dst: MemoryDesc | None = None, *, attrs: Attrs = ""
) -> Problem:
    descs, axis = _sources(sources, dst), _axis(axis, sources[0])
    shape = Shape.of_tensors(*(src.dims for src in sources))
    if len({(len(src.dims), src.dims[:axis], src.dims[axis + 1 :]) for src in sources}) > 1:
        raise NotationError(f"the sources {shape} may differ only along axis {axis}")
    return _problem("concat", "undef", descs, shape, attrs, axis=axis)


def sum(
    sources: Sequence[MemoryDesc],
    dst: MemoryDesc | None = None,
    scales: Sequence[float] | None = None,
    *,
    attrs: Attrs = "",
) -> Problem:
    descs = _sources(sources, dst)
    if scales is not None and len(scales) != len(sources):
        raise NotationError(f"{len(sources)} sources cannot have {len(scales)} scales")
    scaled = scales is not None and any(scale != 1 for scale in scales)
    text = ":".join(_text(float(scale)) for scale in scales or ()) if scaled else None
    return _problem("sum", "undef", descs, Shape.of_tensors(sources[0].dims), attrs, scales=text)


def epsilon(problem: Problem) -> float:
    return problem.number("eps", _EPSILON)


def lrn_parameters(problem: Problem) -> tuple[int, float, float, float]:
    """Size, alpha, beta and k."""
    alpha, k = problem.number("lrn_alpha", _LRN_ALPHA), problem.number("lrn_k", _LRN_K)
    return problem.shape.sizes.get("ls", 5), alpha, problem.shape.beta, k


def sum_scales(problem: Problem) -> list[float]:
    count = builtins.sum(name.startswith("src") for name in problem.arguments)
    text = dict(problem.aux).get("scales")
    with suppress(ValueError):
        scales = [1.0] * count if text is None else [float(part) for part in text.split(":")]
        if len(scales) == count:
            return scales
    raise NotationError(f"scales:{text} must be {count} numbers")


def needs_workspace(problem: Problem) -> bool:
    """Whether a training pass may hand data of its own to the backward pass."""
    if problem.prop == _INFERENCE:
        return False
    if problem.kind == "batch_normalization":
        return "R" in problem.flags or "A" in problem.flags
    return problem.kind == "lrn" or problem.alg == "pooling_max"


def forward_of(problem: Problem) -> Problem:
    """The training pass whose gradient a backward problem computes."""
    if problem.is_forward:
        return problem
    names = {name for name, _ in problem.descs}
    descs = []
    for name, desc in problem.descs:
        forward = "data" if name == "diff" else name.removeprefix("diff_")
        if name != "ws" and (forward == name or forward not in names):
            descs.append((forward, desc))
    attrs = Attributes(fpmath=problem.attrs.fpmath, scratchpad=problem.attrs.scratchpad)
    twin = problem.but(prop="forward_training", descs=tuple(descs), attrs=attrs)
    src, dst = twin["src"], twin["dst"]
    if src.is_any and "weights" not in twin.arguments:  # only a weighted kind may leave src open
        tag = dst.tag if dst.has_layout else layout.plain(len(src.dims))
        twin = twin.with_descs(src=MemoryDesc(src.dims, src.dtype, tag))
    return twin
