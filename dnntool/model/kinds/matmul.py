"""Matrix multiplication, and the GEMM calls and microkernels that are logged like it."""

import re

from dnntool.errors import NotationError
from dnntool.model.kinds.base import Attrs, Examples, Kind, Tensors
from dnntool.model.kinds.base.assembly import (
    assemble,
    dst_or_open,
    mask_where,
    require_broadcast,
    runtime_mask,
)
from dnntool.model.kinds.base.benchdnn import (
    Command,
    Descs,
    Draft,
    options,
    sizes,
)
from dnntool.model.kinds.base.benchdnn.draft import whole
from dnntool.model.kinds.base.samples import INT8, POST_OPS, sample
from dnntool.model.kinds.base.tensors import broadcast, masked
from dnntool.model.kinds.base.weighted import Weighted, operand_options
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import RUNTIME_DIM, Dims, Shape, times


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
    descs = [("src", src), ("wei", weights), ("dst", dst_or_open(src, dst))]
    if bias:
        descs.insert(2, ("bia", bias.but(mask=mask_where(bias.dims, lambda size: size != 1))))
    masks = runtime_mask(src), runtime_mask(weights)
    runtime = f"{masks[0]}:{masks[1]}" if any(masks) else None
    shape = Shape.of_tensors(src.dims, weights.dims)
    return assemble("matmul", "undef", descs, shape, attrs, runtime_dims_masks=runtime)


def _groups(desc: MemoryDesc | None) -> int:
    """Return the count in a tag such as `grouped:0:8`, or 0 for any other tensor."""
    found = re.fullmatch(r"grouped:[0-9]+:([0-9]{1,9})", desc.tag) if desc else None
    return int(found[1]) if found else 0


class _MatrixProduct(Kind):
    has_channels = has_backward_pass = False

    def add_tensors(self, args: Tensors) -> None:
        shape = args.problem.shape
        if "m" in shape.sizes:
            batch: Dims = (shape["b"],) if "b" in shape.sizes else ()
            src, weights = (*batch, shape["m"], shape["k"]), (*batch, shape["k"], shape["n"])
        else:
            src, weights = args.listed(2)[:2]
        if min(len(src), len(weights)) < 2:
            raise NotationError(f"matmul needs matrices, not {shape.text[:200]!r}")
        if _groups(args.desc("dst")):  # each row of src meets the weights of one group
            batch = ()
        elif groups := _groups(args.desc("wei")):  # each group of k has a result of its own
            batch = (groups,)
        else:
            batch = broadcast(src[:-2], weights[:-2])
        dst = (*batch, src[-2], weights[-1])
        args.add("src", "in", src, "src src_a")
        args.add("weights", "in", weights, "wei src_b")
        if bias := args.desc("bia"):
            mask = 1 << len(dst) - 1 if bias.mask is None else bias.mask
            groups = _groups(args.desc("dst"))
            args.add("bias", "in", (groups, dst[-1]) if groups else masked(dst, mask), "bia")
        args.add("dst", "out", dst, "dst")

    def terms(self, problem: Problem) -> int:
        return problem["src"].dims[-1]

    def flops(self, problem: Problem) -> int | None:
        depth, batch = self.terms(problem), int(problem.number("bs", 1))
        if depth == RUNTIME_DIM:
            return None
        return 2 * batch * depth * problem["dst"].elements // (_groups(problem["weights"]) or 1)

    def phrases(self, problem: Problem) -> list[str]:
        left, right, batch = problem["src"].dims, problem["weights"].dims, problem["dst"].dims[:-2]
        product = f"{self.title(problem)} of {times(left[-2:])} by {times(right[-2:])}"
        return [product, f"batch {times(batch)}" if batch else ""]


class _BiasMask(options.Option):
    def write(self, command: Command) -> None:
        problem = command.problem
        if "bias" in problem.arguments:
            last = 1 << len(problem["dst"].dims) - 1
            command.add(self.name, last if problem["bias"].mask is None else problem["bias"].mask)

    def read(self, text: str, draft: Draft) -> None:
        draft.details["bias"] = {"mask": whole(text) & (1 << draft.rank) - 1}


class Matmul(_MatrixProduct, Weighted):
    name = driver = "matmul"
    has_weights_pass = False
    sized_by, inner_kinds = ("src", "weights"), ("gemm",)
    benchdnn_options = (
        *operand_options(options.TagsOrStrides),
        options.Strides("src", "weights", "dst"),
        _BiasMask("bia_mask", "2"),
        options.Masks("runtime_dims_masks", 2),
    )
    benchdnn_sizes = sizes.Listed("src", "weights")

    def benchdnn_descs(self, draft: Draft) -> Descs:
        descs = [("src", draft.desc("src")), ("wei", draft.desc("weights"))]
        if "bias" in draft.types:
            descs.append(("bia", draft.desc("bias")))
        return [*descs, ("dst", draft.desc("dst"))]

    def examples(self) -> Examples:
        src, weights, dst = sample((5, 37)), sample((37, 19)), sample((5, 19))
        for index, attrs in enumerate(POST_OPS):
            yield f"post{index}", matmul(src, weights, attrs=attrs)
        narrow = src.but(dtype="u8"), weights.but(dtype="s8"), dst.but(dtype="s8")
        yield "int8", matmul(*narrow, attrs=INT8.format(2))
        yield "bias", matmul(src, weights, bias=sample((1, 19)))
        yield "transposed", matmul(src.with_tag("ba"), weights.with_tag("ba"))
        yield "strided", matmul(MemoryDesc.strided((5, 37), "f32", (48, 1)), weights)
        yield "large", matmul(sample((131, 150)), sample((150, 67), tag="any"))
        yield "batch", matmul(sample((3, 5, 7)), sample((3, 7, 4)))
        yield "broadcast", matmul(sample((2, 1, 5, 7)), sample((1, 3, 7, 4)))
        for dtype in "bf16", "f16", "f8_e4m3":
            yield dtype, matmul(src.but(dtype=dtype), weights.but(dtype=dtype), dst)
        attrs = "attr-fpmath:strict:true attr-scales:wei:3:f32:32x1 attr-zero-points:wei:3:s8:32x1"
        yield (
            "groups",
            matmul(sample((5, 64)), sample((64, 18), "s4"), sample((5, 18)), attrs=attrs),
        )


class Gemm(_MatrixProduct):
    name, runs_as = "gemm", "matmul"


class GemmApi(Gemm):
    name = "gemm_api"


class _LeadingDimensions(options.Option):
    def write(self, command: Command) -> None:
        descs = map(command.tensor, ("src", "weights", "dst"))
        command.add(self.name, *(desc.strides[0] if desc.strides else "" for desc in descs))


class Brgemm(_MatrixProduct):
    name = driver = "brgemm"
    is_runnable = False
    benchdnn_options = (
        options.Types("dt", "src", "weights", "dst"),
        _LeadingDimensions("ld"),
        options.Whole("bs"),
        options.Real("beta"),
    )
    benchdnn_sizes = sizes.Listed("src", "weights")
