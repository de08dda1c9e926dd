"""Max and average pooling."""

import math

from dnntool.model.kinds.base import Attrs, Examples, PerAxis
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, dst_or_open, window_axes
from dnntool.model.kinds.base.benchdnn import options, sizes
from dnntool.model.kinds.base.samples import DIRECTIONS, sample
from dnntool.model.kinds.base.windows import Resizing, window_phrases
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape

_AVERAGES = {"avg_np": "avg_exclude_padding", "avg_p": "avg_include_padding"}


def pooling(
    src: MemoryDesc,
    alg: str,
    kernel: PerAxis,
    dst: MemoryDesc | None = None,
    *,
    strides: PerAxis = 1,
    dilation: PerAxis = 0,
    padding: PerAxis = 0,
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    """`alg` is max, avg_include_padding or avg_exclude_padding."""
    axes = window_axes(src, dst, kernel, strides, dilation, padding)
    shape = Shape.of_windows(f"mb{src.dims[0]}ic{src.dims[1]}", axes)
    descs = [("src", src), ("dst", dst_or_open(src, dst))]
    return assemble("pooling", prop, descs, shape, attrs, alg=alg)


class Pooling(Resizing):
    name, driver = "pooling", "pool"
    relative_error, rounds_partial_gradients = 2e-6, True
    benchdnn_options = (
        options.Direction(backward="backward_data"),
        options.Algorithm("max", _AVERAGES, writes_logged=True),
        options.Types("dt", "src", "dst"),
        options.Tags("tag", src="abx", otherwise="dst"),
    )
    benchdnn_sizes = sizes.Windows()

    def needs_workspace(self, problem: Problem) -> bool:
        return problem.alg == "pooling_max"

    def terms(self, problem: Problem) -> int:
        return math.prod(axis.kernel for axis in problem.axes)

    def infinities(self, problem: Problem) -> tuple[int, ...]:
        return (-1, 1) if problem.alg == "pooling_max" else ()

    def phrases(self, problem: Problem) -> list[str]:
        name = f"{problem.short_alg.partition('_')[0]} pooling"
        return window_phrases(problem, name, f"{problem.shape['ic']} channels")

    def examples(self) -> Examples:
        forms = {"plain": (2, 5, 9), "blocked": (2, 19, 7, 6), "last": (1, 3, 4, 5, 6)}
        for prop in DIRECTIONS:
            for alg in "max", "avg_include_padding", "avg_exclude_padding":
                for tag, dims in forms.items():
                    src = sample(dims, tag=tag)
                    yield f"{alg}-{tag}", pooling(src, alg, 3, strides=2, padding=1, prop=prop)
                yield f"{alg}-dilated", pooling(sample((2, 3, 9, 8)), alg, 2, dilation=1, prop=prop)
        yield "int8", pooling(sample((2, 19, 7, 6), "u8", "last"), "avg_exclude_padding", 3)
