"""What the kinds that slide a window over an image share."""

from dnntool.model.kinds.base.benchdnn import Descs, Draft
from dnntool.model.kinds.base.kind import Draw, Kind, Values
from dnntool.model.kinds.base.tensors import Tensors
from dnntool.model.problem import Problem
from dnntool.model.shape import Dims, times


class Resizing(Kind):
    is_spatial = True

    def add_tensors(self, args: Tensors) -> None:
        shape = args.problem.shape
        if shape.tensors:  # resampling up to 2.2
            src, dst = args.listed(2)[:2]
        else:
            src, dst = shape.data, (*shape.data[:2], *(axis.output for axis in shape.axes))
        args.add_data(src, dst)

    def benchdnn_descs(self, draft: Draft) -> Descs:
        if draft.is_forward:
            return [("src", draft.desc("src")), ("dst", draft.following("dst", "src"))]
        # The tag is that of the forward pass, from which both gradients take their layout.
        draft.tags["dst"] = draft.tags["src"]
        return [("src", draft.desc("src")), ("dst", draft.desc("dst"))]

    def reach(self, problem: Problem) -> int:
        return 60

    def values(self, draw: Draw) -> Values:
        return draw.spread(4, whole=100)


def window_phrases(problem: Problem, name: str, channels: str) -> list[str]:
    axes = problem.shape.axes

    def each(title: str, values: Dims, usual: int) -> str:
        text = str(values[0]) if len(set(values)) == 1 else times(values)
        return "" if set(values) == {usual} else f"{title} {text}"

    return [
        f"{times(tuple(axis.kernel for axis in axes))} {name}",
        channels,
        resized(problem),
        each("stride", tuple(axis.stride for axis in axes), 1),
        each("dilation", tuple(axis.dilation + 1 for axis in axes), 1),
        each("padding", tuple(axis.padding for axis in axes), 0),
        f"batch {problem.shape['mb']}",
    ]


def resized(problem: Problem) -> str:
    before = times(tuple(axis.input for axis in problem.shape.axes))
    after = times(tuple(axis.output for axis in problem.shape.axes))
    return before if before == after else f"{before} → {after}"
