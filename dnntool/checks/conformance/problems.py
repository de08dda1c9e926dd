"""Small problems of every kind and direction, in sizes that leave a tail in every block."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from dnntool.model import Dims, MemoryDesc, Problem, build, layout

Named = Iterator[tuple[str, Problem]]

_TRAINING, _DATA, _WEIGHTS = "forward_training", "backward_data", "backward_weights"
_POST_OPS = (
    "attr-post-ops:sum:0.5+eltwise_relu:0.25",
    "attr-post-ops:binary_add:f32:2+eltwise_gelu_erf",
    "attr-post-ops:eltwise_linear:2:1+binary_mul:f32:0+prelu:2",
)
_INT8 = "attr-scales:src0:0+wei:{}+dst:0 attr-zero-points:src0:0+dst:0"
_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(["abs", "exp", "gelu_erf", "gelu_tanh", "log", "logistic", "mish"], ()),
    **dict.fromkeys(["round", "sqrt", "square", "tanh"], ()),
    **dict.fromkeys(["clip", "clip_v2"], (-1, 2)),
    **dict.fromkeys(["hardsigmoid", "hardswish"], (0.25, 0.5)),
    **dict.fromkeys(["elu", "relu", "soft_relu", "swish"], (0.5,)),
    **dict.fromkeys(["linear", "pow"], (0.5, 1.5)),
}
_FROM_DST = ("clip_v2", "elu", "exp", "logistic", "relu", "sqrt", "tanh")


def _desc(dims: Dims, dtype: str = "f32", tag: str = "plain") -> MemoryDesc:
    named = {"plain": layout.plain(len(dims)), "last": layout.channels_last(len(dims))}
    blocked = f"aB{layout.plain(len(dims))[2:]}16b"
    return MemoryDesc(dims, dtype, {**named, "blocked": blocked}.get(tag, tag))


def _convolutions() -> Named:
    shapes: dict[str, tuple[Dims, Dims, dict]] = {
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
    for kind in "convolution", "deconvolution":

        def make(shape: str, types: str, tag: str, kind: str = kind, **options: Any) -> Problem:
            src, weights, window = shapes[shape]
            src_type, weights_type, dst_type = types.split(":")
            channels = weights[0] * (weights[1] if len(weights) > len(src) else 1)
            data, taps = _desc(src, src_type, tag), _desc(weights, weights_type, "any")
            bias = None if options.get("prop") == _DATA else _desc((channels,))
            dims = build.convolution(data, taps, kind=kind, **window)["dst"].dims
            dst = _desc(dims, dst_type, tag)
            return build.convolution(data, taps, dst, bias, kind=kind, **window, **options)

        for shape in shapes:
            for prop in _TRAINING, _DATA, _WEIGHTS:
                for tag in (
                    ("any", "plain") if shape != "2d" else ("any", "plain", "last", "blocked")
                ):
                    yield f"{shape}-{tag}", make(shape, "f32:f32:f32", tag, prop=prop)
                if shape in ("2d", "whole"):
                    yield f"{shape}-bf16", make(shape, "bf16:bf16:bf16", "any", prop=prop)
        # No strides here: oneDNN 3.13 gets the border of a strided int8 deconvolution wrong.
        for shape, mask in ("2d", 1), ("halves", 3), ("whole", 1):
            for index, attrs in enumerate(_POST_OPS):
                yield f"{shape}-post{index}", make(shape, "f32:f32:f32", "last", attrs=attrs)
            yield f"{shape}-int8", make(shape, "u8:s8:u8", "any", attrs=_INT8.format(mask))
            yield f"{shape}-s8", make(shape, "s8:s8:f32", "any", attrs=f"attr-scales:wei:{mask}")
        yield "f16", make("2d", "f16:f16:f16", "last")
        yield "fpmath", make("2d", "f32:f32:f32", "last", attrs="attr-fpmath:bf16")


def _products() -> Named:
    for prop in _TRAINING, _DATA, _WEIGHTS:
        bias = None if prop == _DATA else _desc((70,))
        for dims, dtype, tag in (
            ((5, 37), "f32", "plain"),
            ((5, 37), "bf16", "any"),
            ((3, 5, 2, 4), "f32", "last"),
        ):
            descs = _desc(dims, dtype, tag), _desc((70, *dims[1:]), dtype, tag)
            yield f"{len(dims)}d-{dtype}", build.inner_product(*descs, bias=bias, prop=prop)
    src, weights = _desc((5, 37)), _desc((37, 19))
    for index, attrs in enumerate(_POST_OPS):
        yield f"post{index}", build.inner_product(src, _desc((19, 37), tag="any"), attrs=attrs)
        yield f"post{index}", build.matmul(src, weights, attrs=attrs)
    bytes_in, bytes_out = _desc((5, 37), "u8"), _desc((5, 19), "s8")
    packed = _desc((19, 37), "s8", "any")
    yield "int8", build.inner_product(bytes_in, packed, bytes_out, attrs="attr-scales:wei:1+dst:0")
    yield "int8", build.matmul(bytes_in, _desc((37, 19), "s8"), bytes_out, attrs=_INT8.format(2))
    yield "bias", build.matmul(src, weights, bias=_desc((1, 19)))
    yield "transposed", build.matmul(src.with_tag("ba"), weights.with_tag("ba"))
    yield "strided", build.matmul(MemoryDesc.strided((5, 37), "f32", (48, 1)), weights)
    yield "large", build.matmul(_desc((131, 150)), _desc((150, 67), tag="any"))
    yield "batch", build.matmul(_desc((3, 5, 7)), _desc((3, 7, 4)))
    yield "broadcast", build.matmul(_desc((2, 1, 5, 7)), _desc((1, 3, 7, 4)))
    for dtype in "bf16", "f16", "f8_e4m3":
        yield dtype, build.matmul(_desc((5, 37), dtype), _desc((37, 19), dtype), _desc((5, 19)))
    grouped = "attr-fpmath:strict:true attr-scales:wei:3:f32:32x1 attr-zero-points:wei:3:s8:32x1"
    yield (
        "groups",
        build.matmul(_desc((5, 64)), _desc((64, 18), "s4"), _desc((5, 18)), attrs=grouped),
    )


def _pointwise() -> Named:
    src = _desc((2, 19, 3, 5))
    for alg in (*_ACTIVATIONS, *(f"{name}_use_dst_for_bwd" for name in _FROM_DST)):
        values = _ACTIVATIONS[alg.removesuffix("_use_dst_for_bwd")]
        for prop in (_TRAINING,) if alg == "round" else (_TRAINING, _DATA):
            yield alg, build.eltwise(src, alg, *values, prop=prop)
    for dtype, tag in ("f32", "blocked"), ("bf16", "last"), ("f16", "plain"), ("s8", "plain"):
        yield f"{dtype}-{tag}", build.eltwise(_desc(src.dims, dtype, tag), "linear", 1.5, 1)
    yield "relu0", build.eltwise(src, "relu")
    for alg in "add", "sub", "mul", "div", "max", "min", "eq", "ne", "ge", "gt", "le", "lt":
        yield alg, build.binary(alg, src, src)
    yield "select", build.binary("select", src, src, _desc(src.dims, "s8"))
    yield "channel", build.binary("add", _desc(src.dims, tag="blocked"), _desc((1, 19, 1, 1)))
    yield "both", build.binary("mul", _desc((2, 1, 4)), _desc((1, 3, 4)))
    yield "post", build.binary("add", src, src, attrs=_POST_OPS[0])
    narrow = _desc(src.dims, "s8")
    yield "int8", build.binary("add", narrow, narrow, attrs="attr-scales:src0:0+src1:0")
    for prop in _TRAINING, "backward":
        for name, dims in ("channel", (1, 19, 1, 1)), ("one", (1, 1, 1, 1)), ("each", src.dims):
            yield name, build.prelu(src, _desc(dims), prop=prop)
    yield "scaled", build.sum([src, src, src], scales=[1, 0.5, -2])
    yield "mixed", build.sum([narrow, _desc(src.dims, tag="last")], src)


def _normalizations() -> Named:
    for prop in "forward_inference", _TRAINING, "backward", _DATA:
        for flags in "", "CH", "GC", "CHR", "CHA":
            tag = "last" if "C" in flags else "blocked"
            yield flags, build.batch_normalization(_desc((3, 19, 4, 5), tag=tag), flags, prop=prop)
        for flags in "", "CH", "GC":
            yield flags, build.group_normalization(_desc((2, 12, 3, 5)), 3, flags, prop=prop)
            yield flags, build.layer_normalization(_desc((2, 3, 37)), flags, eps=0.01, prop=prop)
    yield "rms", build.layer_normalization(_desc((5, 37)), "CM", prop=_TRAINING)
    yield "bf16", build.batch_normalization(_desc((3, 19, 7), "bf16"), "CH", prop=_TRAINING)
    quantized = {"dst": _desc((5, 37), "s8"), "attrs": "attr-scales:src0:0+dst:0"}
    yield "int8", build.layer_normalization(_desc((5, 37)), "CH", **quantized)  # type: ignore[arg-type]
    for prop in _TRAINING, _DATA:
        for alg in "across_channels", "within_channel":
            yield alg, build.lrn(_desc((2, 16, 7, 6)), 5, alg=alg, alpha=0.01, k=2, prop=prop)
        for alg in "accurate", "log":
            for axis in 1, 2:
                yield f"{alg}-{axis}", build.softmax(_desc((2, 19, 7)), axis, alg=alg, prop=prop)
    yield "int8", build.softmax(_desc((5, 37)), **quantized)  # type: ignore[arg-type]


def _resizing() -> Named:
    for prop in _TRAINING, _DATA:
        for alg in "max", "avg_include_padding", "avg_exclude_padding":
            for dims, tag in (
                ((2, 5, 9), "plain"),
                ((2, 19, 7, 6), "blocked"),
                ((1, 3, 4, 5, 6), "last"),
            ):
                src = _desc(dims, tag=tag)
                yield f"{alg}-{tag}", build.pooling(src, alg, 3, strides=2, padding=1, prop=prop)
            yield (
                f"{alg}-dilated",
                build.pooling(_desc((2, 3, 9, 8)), alg, 2, dilation=1, prop=prop),
            )
        for alg in "nearest", "linear":
            for small, large in ((2, 5, 4), (2, 5, 11)), ((1, 3, 2, 7, 4), (1, 3, 4, 3, 8)):
                pair = _desc(small), _desc(large)
                yield f"{alg}-{len(small) - 2}d", build.resampling(*pair, alg, prop=prop)
    yield "int8", build.pooling(_desc((2, 19, 7, 6), "u8", "last"), "avg_exclude_padding", 3)
    norms = [f"norm_lp{power}_{how}" for power in ("", "_power_p") for how in ("max", "sum")]
    for alg in "max", "min", "sum", "mul", "mean", *norms:
        p, eps = (2, 0.5) if alg in norms else (0, 0)
        yield alg, build.reduction(_desc((3, 5, 19)), _desc((1, 5, 1)), alg, p=p, eps=eps)


def _movement() -> Named:
    dims = (3, 18, 4, 5)
    src = _desc(dims)
    for tag in "plain", "last", "blocked", "ABcd8b16a2b":
        yield f"to-{tag}", build.reorder(src, _desc(dims, tag=tag))
        yield f"from-{tag}", build.reorder(_desc(dims, tag=tag), _desc(dims, tag="cdba"))
    for dtype in "bf16", "f16", "f8_e5m2", "f8_e4m3", "s32", "s8", "u8", "s4", "u4":
        yield f"to-{dtype}", build.reorder(src, _desc(dims, dtype))
        yield f"from-{dtype}", build.reorder(_desc(dims, dtype), src)
    narrow = _desc(dims, "u8", "last")
    yield "quantize", build.reorder(src, narrow, attrs="attr-scales:dst:2 attr-zero-points:dst:0")
    yield (
        "dequantize",
        build.reorder(narrow, src, attrs="attr-scales:src0:2 attr-zero-points:src0:0"),
    )
    yield "sum", build.reorder(src, _desc(dims, tag="last"), attrs="attr-post-ops:sum:0.5")
    yield "strided", build.reorder(MemoryDesc.strided((5, 7), "f32", (1, 9)), _desc((5, 7)))
    yield "channels", build.concat([src, _desc((3, 7, 4, 5)), src], 1)
    yield (
        "mixed",
        build.concat([narrow, narrow], 0, _desc((6, 18, 4, 5)), attrs="attr-scales:msrc1:0"),
    )
    for prop in _TRAINING, _DATA:
        yield "channels", build.shuffle(src, 1, 3, prop=prop)
        yield "int8", build.shuffle(narrow, 2, 2, prop=prop)


@cache
def problems() -> dict[str, Problem]:
    """By names such as `convolution/backward_data/grouped-any`."""
    found = {}
    for family in _convolutions, _products, _pointwise, _normalizations, _resizing, _movement:
        for name, problem in family():
            parts = problem.kind, problem.prop.replace("undef", ""), name or "bare"
            found["/".join(filter(None, parts))] = problem
    return found
