"""Element-wise operations on two tensors that broadcast against each other."""

from dnntool.model.kinds.base import Attrs, Command, Draw, Examples, Kind, Tensors, Values
from dnntool.model.kinds.base.assembly import assemble, require_broadcast, source_descs
from dnntool.model.kinds.base.benchdnn import strides_of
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
    sized_by, relative_error = ("src0", "src1", "src2"), 2e-6

    def add_tensors(self, args: Tensors) -> None:
        sources = args.listed(2)[: 3 if args.problem.alg == "binary_select" else 2]
        args.add_sources(sources, broadcast(*sources))

    def benchdnn(self, command: Command) -> str:
        # benchdnn derives the condition of a select.
        descs = *command.sources()[:2], command.problem.tensor("dst")
        command.algorithm()
        command.add("sdt", descs[0].dtype, descs[1].dtype)
        command.add("ddt", descs[2].dtype)
        # Next to strides, only the default tag is allowed.
        tags = zip(descs, ("abx", "any"), strict=False)
        command.add(
            "stag", *(default if strides_of(desc) else command.tag(desc) for desc, default in tags)
        )
        command.add("dtag", "" if strides_of(descs[2]) else command.tag(descs[2]))
        command.add("strides", *map(strides_of, descs))
        return command.dims(*descs[:2])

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
