"""Inner product, also known as a fully connected layer."""

import math

from dnntool.errors import NotationError
from dnntool.model.kinds.base import Attrs, Examples, Tensors
from dnntool.model.kinds.base.assembly import INFERENCE, assemble
from dnntool.model.kinds.base.benchdnn import (
    options,
    sizes,
)
from dnntool.model.kinds.base.samples import BACKWARD_DATA, DIRECTIONS, POST_OPS, sample
from dnntool.model.kinds.base.weighted import Weighted, operand_options, weighted_descs
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape, times


def inner_product(
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    bias: MemoryDesc | None = None,
    *,
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    if not 2 <= len(src.dims) == len(weights.dims) <= 5:
        raise NotationError(f"weights {weights} do not suit src {src}")
    shape = Shape.of_data(src.dims, suffix=f"oc{weights.dims[0]}")
    return assemble("inner_product", prop, weighted_descs(src, weights, bias, dst), shape, attrs)


class InnerProduct(Weighted):
    name, driver = "inner_product", "ip"
    inner_kinds = ("matmul", "gemm", "reorder")
    benchdnn_options = (
        options.Direction("FWD_B"),
        *operand_options(options.Tags),
    )
    benchdnn_sizes = sizes.Named("src", after={"oc": None})

    def add_tensors(self, args: Tensors) -> None:
        shape = args.problem.shape
        self.add_weighted(
            args, shape.data, (shape["oc"], *shape.data[1:]), (shape["mb"], shape["oc"])
        )

    def flops(self, problem: Problem) -> int:
        return 2 * problem.shape["oc"] * math.prod(problem.shape.data)

    def phrases(self, problem: Problem) -> list[str]:
        features = f"{times(problem.shape.data[1:])} → {problem.shape['oc']} features"
        return ["inner product", features, f"batch {problem.shape['mb']}"]

    def examples(self) -> Examples:
        forms = ((5, 37), "f32", "plain"), ((5, 37), "bf16", "any"), ((3, 5, 2, 4), "f32", "last")
        for prop in *DIRECTIONS, "backward_weights":
            bias = None if prop == BACKWARD_DATA else sample((70,))
            for dims, dtype, tag in forms:
                descs = sample(dims, dtype, tag), sample((70, *dims[1:]), dtype, tag)
                yield f"{len(dims)}d-{dtype}", inner_product(*descs, bias=bias, prop=prop)
        src, weights = sample((5, 37)), sample((19, 37), tag="any")
        for index, attrs in enumerate(POST_OPS):
            yield f"post{index}", inner_product(src, weights, attrs=attrs)
        narrow = src.but(dtype="u8"), weights.but(dtype="s8"), sample((5, 19), "s8")
        yield "int8", inner_product(*narrow, attrs="attr-scales:wei:1+dst:0")
