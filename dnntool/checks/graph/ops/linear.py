"""MatMul."""

from __future__ import annotations

from dnntool.checks.graph.model import GraphError, Op
from dnntool.checks.graph.steps import Steps, Value, broadcast, lowers
from dnntool.model import build

_ACCUMULATION_MODES = ("strict", "relaxed", "any", "f32", "s32", "f16")


@lowers("MatMul")
def _matmul(op: Op, steps: Steps, src: Value, weights: Value, bias: Value | None = None) -> None:
    if not (src.rank and weights.rank):
        raise GraphError("a scalar cannot be multiplied as a matrix")
    left, right = (
        value.moved(-1, -2) if op.get(flag, False) and value.rank > 1 else value
        for value, flag in ((src, "transpose_a"), (weights, "transpose_b"))
    )
    right = right if right.rank > 1 else right.reshaped(right.elements, 1)
    rank = max(left.rank, right.rank)
    left, right = left.at_rank(rank), right.at_rank(rank)
    full = build.matmul(left.desc, right.desc)["dst"].dims
    # A vector's dimension of size 1 is not in the result.
    kept = [True] * (len(full) - 2) + [src.rank > 1, weights.rank > 1]
    dims = tuple(size for size, is_kept in zip(full, kept, strict=True) if is_kept)
    dst = steps.output(dims)
    if bias:
        if broadcast(bias, dst) != dims:
            raise GraphError(f"the bias {list(bias.dims)} is larger than the result {list(dims)}")
        sizes = iter(bias.at_rank(dst.rank).dims)
        bias = bias.reshaped(*(next(sizes) if is_kept else 1 for is_kept in kept))
    dst, attrs = dst.reshaped(*full), steps.math_attributes
    if (mode := op.choice("accumulation_mode", *_ACCUMULATION_MODES)) != "strict":
        attrs = attrs.but(options=(("acc-mode", mode),))
    bias_desc = bias.desc if bias else None
    problem = build.matmul(left.desc, right.desc, dst.desc, bias_desc, attrs=attrs)
    steps.primitive(problem, src=left, weights=right, bias=bias, dst=dst)
