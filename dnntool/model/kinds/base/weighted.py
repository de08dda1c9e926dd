"""What convolutions, inner products and matrix products share."""

import math

from dnntool.model import dtypes
from dnntool.model.kinds.base.assembly import Named, dst_or_open
from dnntool.model.kinds.base.benchdnn import (
    Command,
    Descs,
    Draft,
    NotRead,
    options,
)
from dnntool.model.kinds.base.kind import Draw, Kind, Values
from dnntool.model.kinds.base.samples import power_of_two
from dnntool.model.kinds.base.tensors import Tensors
from dnntool.model.memory import ABSENT, MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Dims

_NARROW_TERMS = 128  # non-zero terms whose sum still fits 8 bits


class Weighted(Kind):
    multiplies_weights = is_compute_heavy = has_weights_pass = True
    relative_error = 1e-5

    def terms(self, problem: Problem) -> int:
        if problem.prop == "backward_weights":
            return problem["diff_dst"].elements // max(problem["diff_dst"].dims[1], 1)
        channels = problem["dst" if problem.is_forward else "diff_src"].dims[1]
        return problem["weights"].elements // max(channels, 1)

    def reach(self, problem: Problem) -> int:
        return 30

    def values(self, draw: Draw) -> Values:
        problem, terms = draw.problem, max(self.terms(draw.problem), 1)
        if draw.name == "bias":
            return draw.spread(bits=6)
        if draw.name != ("diff_dst" if problem.prop == "backward_weights" else "weights"):
            values = draw.spread(whole=3)
            if draw.dtype == "u8":  # set the top bit of a few, to catch a kernel that reads s8
                values.flat[:: max(1021, values.size // 64)] = 200
            return values
        if draw.is_integer or dtypes.bits(draw.dtype) <= 8:
            # The values are even, because without VNNI oneDNN halves weights for s8 data.
            is_signed = not draw.positive and draw.dtype[0] != "u"
            values = draw.among(-2, 2) if is_signed else draw.among(2, 4)
            return values * draw.chance(min(_NARROW_TERMS / terms, 0.75))
        limit = 2 / (terms if draw.positive else math.sqrt(terms))
        return draw.spread(power_of_two(max(limit, 2.0**-9)), bits=3)

    def add_weighted(self, args: Tensors, src: Dims, weights: Dims, dst: Dims) -> None:
        if args.problem.prop == "backward_weights":
            args.add("src", "in", src, "src")
            args.add("diff_dst", "in", dst, "diff_dst dst")
            args.add("diff_weights", "out", weights, "diff_wei wei")
            if args.desc("diff_bia bia"):
                args.add("diff_bias", "out", dst[1:2], "diff_bia bia")
            return
        args.add_data(src, dst)
        args.add("weights", "in", weights, "wei")
        if args.problem.is_forward and args.desc("bia"):
            args.add("bias", "in", dst[1:2], "bia")

    def benchdnn_descs(self, draft: Draft) -> Descs:
        src, weights = draft.desc("src"), draft.desc("weights", draft.rank + draft.has_groups)
        if draft.prop == "backward":
            raise NotRead("this driver has no direction BWD_DW")
        has_bias = "bias" in draft.types and draft.prop != "backward_data"
        bias = draft.desc("bias", 1) if has_bias else None
        dst = draft.desc("dst", draft.rank if self.is_convolution else 2)
        return list(weighted_descs(src, weights, bias, dst))


class _BiasType(options.Option):
    def write(self, command: Command) -> None:
        if {"bias", "diff_bias"} & command.problem.arguments.keys():
            command.add(self.name, command.tensor("bias").dtype)

    def read(self, text: str, draft: Draft) -> None:
        if "bias" in draft.types:  # the direction asked for it, and benchdnn ignores this option
            draft.types["bias"] = "f64" if draft.types["weights"] == "f64" else "f32"
        elif text != self.default:
            draft.types["bias"] = options.data_type(text)


def operand_options(tags: type[options.Tags]) -> tuple[options.Option, ...]:
    """Return benchdnn's options for the types and layouts of source, weights and destination."""
    return (
        options.Types("dt", "src", "weights", "dst"),
        _BiasType("bia-dt", "undef"),
        tags("stag", src="any"),
        tags("wtag", weights="any"),
        tags("dtag", dst="any"),
    )


def weighted_descs(
    src: MemoryDesc, weights: MemoryDesc, bias: MemoryDesc | None, dst: MemoryDesc | None
) -> Named:
    return [("src", src), ("wei", weights), ("bia", bias or ABSENT), ("dst", dst_or_open(src, dst))]
