"""A convolution whose kernel covers its whole source is an inner product, on any engine."""

from __future__ import annotations

import math
from string import ascii_letters, ascii_lowercase, ascii_uppercase

from dnntool.model import MemoryDesc, Problem, Quantization, Shape, layout, post_ops
from dnntool.model.impl import family_of
from dnntool.model.kinds.convolution import has_groups
from dnntool.runtime.memory import Memory
from dnntool.runtime.primitive import Call, Implementation
from dnntool.runtime.primitive.descriptor import BACKWARD, FORWARD

_SMALL_KERNEL = 27  # up to this volume a direct convolution is as fast
_NEXT_LETTER = ascii_lowercase[1:] + "a" + ascii_uppercase[1:] + "A"
_ADD_GROUP = str.maketrans(ascii_letters, _NEXT_LETTER)
_DROP_GROUP = str.maketrans(_NEXT_LETTER, ascii_letters)


class ConvolutionAsInnerProduct(Implementation):
    name, kind = "ip:any", "convolution"
    props = (*FORWARD, *BACKWARD)
    attributes = ("scales", "post_ops")
    required_isa: str | None = "avx512_core"  # a device's subclass sets None

    def setup(self) -> None:
        problem = self.problem
        self.require(problem.prop != "backward", "bad propagation kind")
        self.require(problem.alg in ("convolution_direct", "convolution_auto"), "bad algorithm")
        self.require(
            problem.is_forward or not (problem.attrs.scales or problem.attrs.post_ops),
            "unsupported attribute: a backward pass takes none",
        )
        self.src = "diff_src" if problem.prop == "backward_data" else "src"
        self.weights = "diff_weights" if problem.prop == "backward_weights" else "weights"
        self.dst = "dst" if problem.is_forward else "diff_dst"
        self.grouped = has_groups(problem)
        self._require_equivalence()
        self._require_gain()
        self._require_channels_last()
        inner = self.nest("ip", self._inner_product(), skip=_no_gain)
        self.choose(**{self.weights: self._with_group(inner.problem[self.weights])})
        self.problem = self.problem.but(aux=(("alg", "convolution_direct"),))
        self.name = f"ip:any+{inner.name}"

    def _require_equivalence(self) -> None:
        shape = self.problem.shape
        for holds, what in (
            (all(axis.dilation == 0 for axis in shape.axes), "no dilation"),
            (all(axis.stride == 1 for axis in shape.axes), "unit strides"),
            (all(axis.padding == axis.trailing_padding == 0 for axis in shape.axes), "no padding"),
            (shape.sizes.get("g", 1) == 1, "one group"),
            (all(axis.output == 1 for axis in shape.axes), "a 1x1x1 output"),
        ):
            self.require(holds, f"skipping: only with {what} is it an inner product")

    def _require_gain(self) -> None:
        shape, isa = self.problem.shape, self.required_isa
        volume = math.prod(axis.kernel for axis in shape.axes)
        self.require(shape["mb"] > 1, "heuristic fail: the batch must be over 1")
        self.require(
            volume > _SMALL_KERNEL,
            f"heuristic fail: the kernel volume {volume} must be over {_SMALL_KERNEL}",
        )
        self.require(isa is None or self.engine.has_isa(isa), f"unsupported isa: needs {isa}")

    def _require_channels_last(self) -> None:
        problem = self.problem
        dtype = problem[self.weights].dtype
        self.require(
            dtype in ("f32", "bf16", "f16")
            or (dtype == "s8" and problem.is_forward)
            or not (problem[self.src].is_any or problem[self.dst].is_any),
            f"unsupported datatype: channels-last is not chosen for {dtype} weights",
        )
        tag = layout.channels_last(len(problem[self.src].dims))
        self.require_layout(**{self.src: tag, self.dst: tag, "bias": "a", "diff_bias": "a"})
        self.require(
            not (self.grouped and "A" in problem[self.weights].tag),
            "unsupported format tag: the weights are blocked by groups",
        )

    def _inner_product(self) -> Problem:
        problem = self.problem
        src, dst = problem[self.src], problem[self.dst]
        descs = [("src", src), ("wei", self._without_group(problem[self.weights]))]
        descs += [("bia", problem[name]) for name in problem.arguments if name.endswith("bias")][:1]
        descs.append(("dst", MemoryDesc.plain(dst.dims[:2], dst.dtype)))
        attrs = problem.attrs.but(
            scales=map(self._scales, problem.attrs.scales),
            post_ops=map(_without_space, problem.attrs.post_ops),
            scratchpad="user",
        )
        shape = Shape.of_data(src.dims, suffix=f"oc{dst.dims[1]}")
        return Problem("inner_product", problem.prop, tuple(descs), shape, attrs)

    def _scales(self, entry: Quantization) -> Quantization:
        mask = {"wei": entry.mask >> self.grouped, "dst": entry.mask & 3}.get(entry.arg, entry.mask)
        return Quantization(entry.arg, mask, entry.dtype, entry.groups, entry.options)

    def _without_group(self, desc: MemoryDesc) -> MemoryDesc:
        if not self.grouped:
            return desc
        tag = desc.tag if desc.is_any else desc.tag.replace("a", "").translate(_DROP_GROUP)
        return desc.but(dims=desc.dims[1:], tag=tag, strides=desc.strides[1:])

    def _with_group(self, desc: MemoryDesc) -> MemoryDesc:
        if not self.grouped:
            return desc
        strides = desc.strides and (desc.nbytes, *desc.strides)
        tag = "a" + desc.tag.translate(_ADD_GROUP)
        return desc.but(dims=(1, *desc.dims), tag=tag, strides=strides)

    def prepare(self, call: Call) -> dict[str, Memory]:
        """Return views of the same memory with the inner product's descriptors."""
        arguments = self.nested["ip"].problem.arguments
        return {name: call[name].view(argument.desc) for name, argument in arguments.items()}

    def execute(self, call: Call) -> None:
        call.run("ip", **call.prepared)


def _without_space(op: post_ops.PostOp) -> post_ops.PostOp:
    if isinstance(op, post_ops.Prelu):
        return post_ops.Prelu(op.mask & 3)
    if not isinstance(op, post_ops.Binary):
        return op
    # Dimensions of size 1 take no room, so dropping their letters keeps every address.
    tag = op.tag if op.tag == "any" else "".join(c for c in op.tag if c in "abAB" or c.isdigit())
    return post_ops.Binary(op.alg, op.dtype, op.mask & 3, tag, op.strides[:2])


def _no_gain(inner: Implementation) -> str | None:
    """Say why `inner` is not worth nesting: it is a gemm or reference, or needs compensation."""
    family = "reference" if inner.is_reference else family_of("inner_product", inner.name)
    if family in ("gemm", "reference"):
        return f"skipping: a {family} inner product gains a convolution nothing"
    if any(name.endswith("weights") and arg.desc.flags for name, arg in inner.arguments.items()):
        return "skipping: its weights need compensation"
    return None
