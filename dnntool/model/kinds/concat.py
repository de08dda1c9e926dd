"""Concatenation along one axis."""

from collections.abc import Sequence

from dnntool.errors import NotationError
from dnntool.model.kinds.base import Attrs, Examples, Kind, Tensors
from dnntool.model.kinds.base.assembly import assemble, checked_axis, source_descs
from dnntool.model.kinds.base.benchdnn import (
    Descs,
    Draft,
    options,
    sizes,
)
from dnntool.model.kinds.base.samples import sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape


def concat(
    sources: Sequence[MemoryDesc], axis: int, dst: MemoryDesc | None = None, *, attrs: Attrs = ""
) -> Problem:
    descs, axis = source_descs(sources, dst), checked_axis(axis, sources[0])
    shape = Shape.of_tensors(*(src.dims for src in sources))
    if len({(len(src.dims), src.dims[:axis], src.dims[axis + 1 :]) for src in sources}) > 1:
        raise NotationError(f"the sources {shape} may differ only along axis {axis}")
    return assemble("concat", "undef", descs, shape, attrs, axis=axis)


class Concat(Kind):
    name = driver = "concat"
    only_moves_data = ref_is_fast = True
    has_backward_pass, inner_kinds = False, ("reorder",)
    benchdnn_options = (
        options.SourceTypes("f32", is_shared=True),
        options.Types("ddt", "dst"),
        options.SourceTags(),
        options.JoinedTag(),
        options.Whole("axis", "1"),
    )
    benchdnn_sizes = sizes.Listed()

    def add_tensors(self, args: Tensors) -> None:
        problem, count = args.problem, sum(name == "src" for name, _ in args.problem.descs)
        sources, axis = args.listed(max(count, 1))[:count], int(problem.number("axis", 1))
        if not sources or not all(0 <= axis < len(dims) for dims in sources):
            raise NotationError(f"concat axis {axis} is not in {problem.shape.text[:200]!r}")
        joined = sum(dims[axis] for dims in sources)
        args.add_sources(sources, (*sources[0][:axis], joined, *sources[0][axis + 1 :]))

    def benchdnn_descs(self, draft: Draft) -> Descs:
        return draft.source_descs()

    def examples(self) -> Examples:
        src, narrow = sample((3, 18, 4, 5)), sample((3, 18, 4, 5), "u8", "last")
        yield "channels", concat([src, sample((3, 7, 4, 5)), src], 1)
        yield "mixed", concat([narrow] * 2, 0, sample((6, 18, 4, 5)), attrs="attr-scales:msrc1:0")
