"""Channel shuffle."""

from dnntool.errors import NotationError
from dnntool.model.kinds.base import Attrs, Examples, Kind, Tensors
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, checked_axis
from dnntool.model.kinds.base.benchdnn import Descs, Draft, options, sizes
from dnntool.model.kinds.base.samples import DIRECTIONS, sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape


def shuffle(
    src: MemoryDesc, axis: int, group: int, *, prop: str = INFERENCE, attrs: Attrs = ""
) -> Problem:
    axis, shape = checked_axis(axis, src), Shape.of_tensors(src.dims)
    if group < 1 or src.dims[axis] % group:
        raise NotationError(f"group size {group} does not divide axis {axis} of {src}")
    return assemble("shuffle", prop, [("data", src)], shape, attrs, axis=axis, group=group)


class Shuffle(Kind):
    name = driver = "shuffle"
    only_moves_data = True
    benchdnn_options = (
        options.Direction(backward="backward_data"),
        options.Types("dt", "data"),
        options.Tags("tag", data="abx"),
        options.Whole("axis", "1"),
        options.Whole("group", "1", keys=("group", "group_size")),
    )
    benchdnn_sizes = sizes.Listed("data")

    def add_tensors(self, args: Tensors) -> None:
        args.add_same_size()

    def benchdnn_descs(self, draft: Draft) -> Descs:
        return [("data", draft.desc("data"))]

    def examples(self) -> Examples:
        for prop in DIRECTIONS:
            yield "channels", shuffle(sample((3, 18, 4, 5)), 1, 3, prop=prop)
            yield "int8", shuffle(sample((3, 18, 4, 5), "u8", "last"), 2, 2, prop=prop)
