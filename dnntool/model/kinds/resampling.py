"""Nearest and linear resampling."""

from dnntool.model.kinds.base import Attrs, Examples
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, window_axes
from dnntool.model.kinds.base.benchdnn import options, sizes
from dnntool.model.kinds.base.samples import DIRECTIONS, sample
from dnntool.model.kinds.base.windows import Resizing, resized
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape


def resampling(
    src: MemoryDesc, dst: MemoryDesc, alg: str, *, prop: str = INFERENCE, attrs: Attrs = ""
) -> Problem:
    axes = window_axes(src, dst, 1, 1, 0, 0)
    shape = Shape.of_windows(f"mb{src.dims[0]}ic{src.dims[1]}", axes, "io")
    descs = [("src", src), ("dst", dst)]
    return assemble("resampling", prop, descs, shape, attrs, alg=alg)


class Resampling(Resizing):
    name = driver = "resampling"
    relative_error = 1e-5
    benchdnn_options = (
        options.Direction(backward="backward_data"),
        options.Algorithm("nearest"),
        options.Types("sdt", "src"),
        options.Types("ddt", "dst"),
        options.Tags("tag", src="abx", otherwise="dst"),
    )
    benchdnn_sizes = sizes.Windows("io")

    def phrases(self, problem: Problem) -> list[str]:
        name, channels = f"{problem.short_alg} resampling", f"{problem.shape['ic']} channels"
        return [name, channels, resized(problem), f"batch {problem.shape['mb']}"]

    def examples(self) -> Examples:
        for prop in DIRECTIONS:
            for alg in "nearest", "linear":
                for small, large in ((2, 5, 4), (2, 5, 11)), ((1, 3, 2, 7, 4), (1, 3, 4, 3, 8)):
                    pair = sample(small), sample(large)
                    yield f"{alg}-{len(small) - 2}d", resampling(*pair, alg, prop=prop)
