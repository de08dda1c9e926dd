"""Nearest and linear resampling."""

from dnntool.model.kinds.base import Attrs, Command, Examples
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, window_axes
from dnntool.model.kinds.base.benchdnn import NoReproducer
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

    def phrases(self, problem: Problem) -> list[str]:
        name, channels = f"{problem.short_alg} resampling", f"{problem.shape['ic']} channels"
        return [name, channels, resized(problem), f"batch {problem.shape['mb']}"]

    def benchdnn(self, command: Command) -> str:
        src, dst = command.tensors("src", "dst")
        command.direction()
        command.algorithm()
        command.add("sdt", src.dtype)
        command.add("ddt", dst.dtype)
        command.add("tag", command.definite_tag(src, dst))
        if not 3 <= len(src.dims) == len(dst.dims) <= 5:
            raise NoReproducer("resampling takes 3 to 5 dimensions")
        axes = zip("dhw"[5 - len(src.dims) :], src.dims[2:], dst.dims[2:], strict=True)
        return "mb{}ic{}".format(*src.dims) + "".join(f"_i{n}{i}o{n}{o}" for n, i, o in axes)

    def examples(self) -> Examples:
        for prop in DIRECTIONS:
            for alg in "nearest", "linear":
                for small, large in ((2, 5, 4), (2, 5, 11)), ((1, 3, 2, 7, 4), (1, 3, 4, 3, 8)):
                    pair = sample(small), sample(large)
                    yield f"{alg}-{len(small) - 2}d", resampling(*pair, alg, prop=prop)
