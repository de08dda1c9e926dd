"""Softmax, and logsoftmax, which was a kind of its own before oneDNN 3.0."""

from dnntool.model.kinds.base import Attrs, Draw, Examples, Kind, Tensors, Values
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, checked_axis
from dnntool.model.kinds.base.benchdnn import Descs, Draft, options, sizes
from dnntool.model.kinds.base.samples import DIRECTIONS, sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape

_WORDS = {"softmax": "accurate", "logsoftmax": "log", "inf_as_zero": "accurate_inf_as_zero"}


def softmax(
    src: MemoryDesc,
    axis: int = -1,
    *,
    alg: str = "accurate",
    dst: MemoryDesc | None = None,
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    descs = [("src", src), ("dst", dst or src)]
    if prop.startswith("backward"):
        descs.append(("diff_dst", dst or src))
    aux = {"alg": alg, "axis": checked_axis(axis, src)}
    return assemble("softmax", prop, descs, Shape.of_tensors(src.dims), attrs, **aux)


class Softmax(Kind):
    name, driver, default_alg = "softmax", "softmax", "softmax_accurate"
    has_small_results, relative_error, sums_cancel = True, 1e-5, False
    float_roundings = 2.0  # the exponentials may wait in the destination for their sum
    benchdnn_options = (
        options.Direction(backward="backward_data"),
        options.Types("sdt", "src"),
        options.Types("ddt", "dst"),
        options.Tags("stag", src="abx", otherwise="dst"),
        options.Tags("dtag", dst="any"),
        options.Algorithm("softmax", _WORDS, writes_logged=True),
        options.Whole("axis", "1"),
    )
    benchdnn_sizes = sizes.Listed("src")
    runs_in_place = True

    def add_tensors(self, args: Tensors) -> None:
        args.add_same_size(kept="dst")

    def title(self, problem: Problem) -> str:
        return self.name

    def benchdnn_descs(self, draft: Draft) -> Descs:
        if draft.is_forward:
            return [("src", draft.desc("src")), ("dst", draft.desc("dst"))]
        if draft.tags["dst"] == "any":
            draft.tags["dst"] = draft.tags["src"]
        return [
            ("src", draft.following("src", "dst")),
            ("dst", draft.desc("dst")),
            ("diff_dst", draft.following("dst", "dst")),
        ]

    def terms(self, problem: Problem) -> int:
        return problem["dst"].dims[int(problem.number("axis", 1))]

    def reach(self, problem: Problem) -> int:
        return 40

    def infinities(self, problem: Problem) -> tuple[int, ...]:
        return (-1,)  # a mask

    def values(self, draw: Draw) -> Values:
        return draw.spread(4, whole=8)

    def examples(self) -> Examples:
        for prop in DIRECTIONS:
            for alg in "accurate", "log":
                for axis in 1, 2:
                    yield f"{alg}-{axis}", softmax(sample((2, 19, 7)), axis, alg=alg, prop=prop)
        attrs = "attr-scales:src0:0+dst:0"
        yield "int8", softmax(sample((5, 37)), dst=sample((5, 37), "s8"), attrs=attrs)


class LogSoftmax(Softmax):
    name, runs_as, default_alg = "logsoftmax", "softmax", "softmax_log"
