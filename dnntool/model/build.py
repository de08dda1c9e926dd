"""Problems from descriptors and Python values, in the form that oneDNN logs.

Descriptors are those of the forward pass in every direction; a gradient is described like the
tensor that it belongs to. A destination that is left out has the source's type and layout `any`.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dnntool.errors import NotationError
from dnntool.model.assembly import (
    Attrs,
    Named,
    PerAxis,
    assemble,
    checked_axis,
    number_text,
    require_broadcast,
    require_reduced,
    window_axes,
)
from dnntool.model.memory import ABSENT, MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import RUNTIME_DIM, Dims, Shape
from dnntool.model.unlogged import EPSILON, LRN_ALPHA, LRN_K, unless_default
from dnntool.model.unlogged import epsilon as epsilon
from dnntool.model.unlogged import forward_of as forward_of
from dnntool.model.unlogged import lrn_parameters as lrn_parameters
from dnntool.model.unlogged import needs_workspace as needs_workspace
from dnntool.model.unlogged import sum_scales as sum_scales

_INFERENCE = "forward_inference"


def _alg(prefix: str, alg: str) -> str:
    return f"{prefix}_{alg.removeprefix(prefix + '_')}"


def _like(src: MemoryDesc, dst: MemoryDesc | None = None) -> MemoryDesc:
    """No dimensions: the problem fills them in."""
    return dst or MemoryDesc((), src.dtype)


def _data(src: MemoryDesc, prop: str) -> list[tuple[str, MemoryDesc]]:
    return [("data", src), *([("diff", src)] if prop.startswith("backward") else [])]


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
    """Weights are [groups,] oc, ic, kernel. Dilation 0 is dense. `dst` sets the far padding."""
    rank = len(src.dims)
    if len(weights.dims) - rank not in (0, 1) or rank < 3:
        raise NotationError(f"weights {weights} do not suit src {src}")
    grouped = len(weights.dims) > rank
    groups = weights.dims[0] if grouped else 1
    kernel = weights.dims[2 + grouped :]
    axes = window_axes(src, dst, kernel, strides, dilation, padding, kind == "deconvolution")
    channels = f"mb{src.dims[0]}_ic{src.dims[1]}oc{groups * weights.dims[grouped]}"
    shape = Shape.of_windows(f"g{groups}" * grouped + channels, axes)
    descs = _weighted(src, weights, bias, dst)
    return assemble(kind, prop, descs, shape, attrs, alg=f"{kind}_direct")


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
    return assemble("inner_product", prop, _weighted(src, weights, bias, dst), shape, attrs)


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
    require_broadcast(src.dims[:-2], weights.dims[:-2])
    descs = [("src", src), ("wei", weights), ("dst", _like(src, dst))]
    if bias:
        descs.insert(2, ("bia", bias.but(mask=_mask(bias.dims, lambda size: size != 1))))
    masks = _runtime_mask(src), _runtime_mask(weights)
    runtime = f"{masks[0]}:{masks[1]}" if any(masks) else None
    shape = Shape.of_tensors(src.dims, weights.dims)
    return assemble("matmul", "undef", descs, shape, attrs, runtime_dims_masks=runtime)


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
    axes = window_axes(src, dst, kernel, strides, dilation, padding)
    shape = Shape.of_windows(f"mb{src.dims[0]}ic{src.dims[1]}", axes)
    descs = [("src", src), ("dst", _like(src, dst))]
    return assemble("pooling", prop, descs, shape, attrs, alg=_alg("pooling", alg))


def resampling(
    src: MemoryDesc, dst: MemoryDesc, alg: str, *, prop: str = _INFERENCE, attrs: Attrs = ""
) -> Problem:
    axes = window_axes(src, dst, 1, 1, 0, 0)
    shape = Shape.of_windows(f"mb{src.dims[0]}ic{src.dims[1]}", axes, "io")
    descs = [("src", src), ("dst", dst)]
    return assemble("resampling", prop, descs, shape, attrs, alg=_alg("resampling", alg))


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
    return assemble("eltwise", prop, _data(src, prop), Shape.of_tensors(src.dims), attrs, **aux)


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
    aux = {"alg": _alg("softmax", alg), "axis": checked_axis(axis, src)}
    return assemble("softmax", prop, descs, Shape.of_tensors(src.dims), attrs, **aux)


def lrn(
    src: MemoryDesc,
    size: int = 5,
    *,
    alg: str = "across_channels",
    alpha: float = LRN_ALPHA,
    beta: float = 0.75,
    k: float = LRN_K,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    shape = Shape.of_data(src.dims, suffix=f"ls{size}beta{number_text(float(beta))}")
    aux = {"lrn_alpha": unless_default(alpha, LRN_ALPHA), "lrn_k": unless_default(k, LRN_K)}
    return assemble("lrn", prop, _data(src, prop), shape, attrs, alg=_alg("lrn", alg), **aux)


def shuffle(
    src: MemoryDesc, axis: int, group: int, *, prop: str = _INFERENCE, attrs: Attrs = ""
) -> Problem:
    axis, shape = checked_axis(axis, src), Shape.of_tensors(src.dims)
    if group < 1 or src.dims[axis] % group:
        raise NotationError(f"group size {group} does not divide axis {axis} of {src}")
    return assemble("shuffle", prop, [("data", src)], shape, attrs, axis=axis, group=group)


def prelu(
    src: MemoryDesc, weights: MemoryDesc, *, prop: str = _INFERENCE, attrs: Attrs = ""
) -> Problem:
    require_reduced("weights", weights, src)
    descs = [("data", src), ("wei", weights)]
    if prop.startswith("backward"):
        descs += [("diff", src), ("diff_wei", weights)]
    return assemble("prelu", prop, descs, Shape.of_tensors(src.dims, weights.dims), attrs)


def batch_normalization(
    src: MemoryDesc,
    flags: str = "",
    *,
    eps: float = EPSILON,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """Flags: G given statistics, C scale, H shift, R relu, A add and relu."""
    aux = {"flags": flags, "eps": unless_default(eps, EPSILON)}
    shape = Shape.of_data(src.dims)
    return assemble("batch_normalization", prop, _data(src, prop), shape, attrs, **aux)


def group_normalization(src: MemoryDesc, groups: int, flags: str = "", **options: Any) -> Problem:
    """The options are those of `layer_normalization`."""
    if groups < 1 or len(src.dims) < 2 or src.dims[1] % groups:
        raise NotationError(f"{groups} groups do not divide the channels of {src}")
    shape = Shape.of_data(src.dims, prefix=f"g{groups}")
    return layer_normalization(src, flags, **options).but(kind="group_normalization", shape=shape)


def layer_normalization(
    src: MemoryDesc,
    flags: str = "",
    *,
    dst: MemoryDesc | None = None,
    eps: float = EPSILON,
    prop: str = _INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """Over the last dimension. Flag M gives RMS normalization."""
    aux = {"flags": flags, "eps": unless_default(eps, EPSILON)}
    shape = Shape.of_tensors(src.dims)
    descs = [("src", src), ("dst", dst or src), *[("diff_src", src)] * prop.startswith("backward")]
    return assemble("layer_normalization", prop, descs, shape, attrs, **aux)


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
    require_broadcast(*(src.dims for src in sources))
    shape = Shape.of_tensors(*(src.dims for src in sources))
    return assemble(
        "binary", "undef", _sources(sources, dst), shape, attrs, alg=_alg("binary", alg)
    )


def reduction(
    src: MemoryDesc, dst: MemoryDesc, alg: str, *, p: float = 0, eps: float = 0, attrs: Attrs = ""
) -> Problem:
    require_reduced("dst", dst, src)
    aux = {"alg": _alg("reduction", alg), "p": float(p), "eps": float(eps)}
    shape = Shape.of_tensors(src.dims, dst.dims)
    return assemble("reduction", "undef", _sources([src], dst), shape, attrs, **aux)


def reorder(src: MemoryDesc, dst: MemoryDesc, *, attrs: Attrs = "") -> Problem:
    if src.is_any or dst.is_any:
        raise NotationError("a reorder needs definite layouts, not `any`")
    descs = _sources([src.but(props="", mask=None)], dst.but(props="", mask=None))
    aux = {"runtime-dim-mask": _runtime_mask(src) or None}
    return assemble("reorder", "undef", descs, Shape.of_tensors(src.dims), attrs, **aux)


def concat(
    sources: Sequence[MemoryDesc], axis: int, dst: MemoryDesc | None = None, *, attrs: Attrs = ""
) -> Problem:
    descs, axis = _sources(sources, dst), checked_axis(axis, sources[0])
    shape = Shape.of_tensors(*(src.dims for src in sources))
    if len({(len(src.dims), src.dims[:axis], src.dims[axis + 1 :]) for src in sources}) > 1:
        raise NotationError(f"the sources {shape} may differ only along axis {axis}")
    return assemble("concat", "undef", descs, shape, attrs, axis=axis)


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
    text = ":".join(number_text(float(scale)) for scale in scales or ()) if scaled else None
    return assemble("sum", "undef", descs, Shape.of_tensors(sources[0].dims), attrs, scales=text)
