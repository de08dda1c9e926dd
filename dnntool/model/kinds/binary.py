"""Element-wise operations on two tensors that broadcast against each other."""

from dnntool.model.kinds.base import Attrs, Draw, Examples, Kind, Tensors, Values
from dnntool.model.kinds.base.assembly import assemble, require_broadcast, source_descs
from dnntool.model.kinds.base.benchdnn import Descs, Draft, options, sizes
from dnntool.model.kinds.base.samples import POST_OPS, sample
from dnntool.model.kinds.base.tensors import broadcast
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape

_COMPARISONS = ("eq", "ne", "ge", "gt", "le", "lt")


def binary(
    alg: str,
    src0: MemoryDesc,
    src1: MemoryDesc,
    src2: MemoryDesc | None = None,
    dst: MemoryDesc | None = None,
    *,
    attrs: Attrs = "",
) -> Problem:
    """Build a binary problem. `src2` is the condition of `select`."""
    sources = [src0, src1, src2] if src2 else [src0, src1]
    require_broadcast(*(src.dims for src in sources))
    shape = Shape.of_tensors(*(src.dims for src in sources))
    return assemble("binary", "undef", source_descs(sources, dst), shape, attrs, alg=alg)


class Binary(Kind):
    name = driver = "binary"
    has_backward_pass = sums_cancel = False
    runs_in_place = True
    sized_by, relative_error = ("src0", "src1", "src2"), 2e-6
    benchdnn_options = (
        options.Algorithm("add"),
        options.Types("sdt", "src0", "src1"),
        options.Types("ddt", "dst"),
        options.TagsOrStrides("stag", src0="abx", src1="any"),
        options.TagsOrStrides("dtag", dst="any"),
        options.Strides("src0", "src1", "dst"),
    )
    benchdnn_sizes = sizes.Listed("src0", "src1")

    def add_tensors(self, args: Tensors) -> None:
        sources = args.listed(2)[: 3 if args.problem.alg == "binary_select" else 2]
        args.add_sources(sources, broadcast(*sources))

    def benchdnn_descs(self, draft: Draft) -> Descs:
        descs = draft.source_descs()
        if draft.aux["alg"] == "binary_select":  # benchdnn derives the condition
            draft.shape = Shape.of_tensors(*draft.shape.tensors, draft.shape.data)
            descs.insert(2, ("src", draft.following("src0", "src0").but(dtype="s8")))
        return descs

    def reach(self, problem: Problem) -> int:
        return 60

    def infinities(self, problem: Problem) -> tuple[int, ...]:
        return (-1, 1)

    def values(self, draw: Draw) -> Values:
        if draw.name == "src2":
            return draw.whole(0, 1)
        if draw.problem.short_alg in _COMPARISONS:  # few values, so that some are equal
            return draw.whole(1, 3)
        return draw.operand(draw.problem.alg) if draw.name == "src1" else draw.spread(2)

    def examples(self) -> Examples:
        src, narrow = sample((2, 19, 3, 5)), sample((2, 19, 3, 5), "s8")
        for alg in "add", "sub", "mul", "div", "max", "min", *_COMPARISONS:
            yield alg, binary(alg, src, src)
        yield "select", binary("select", src, src, narrow)
        yield "channel", binary("add", sample(src.dims, tag="blocked"), sample((1, 19, 1, 1)))
        yield "both", binary("mul", sample((2, 1, 4)), sample((1, 3, 4)))
        yield "post", binary("add", src, src, attrs=POST_OPS[0])
        yield "int8", binary("add", narrow, narrow, attrs="attr-scales:src0:0+src1:0")
