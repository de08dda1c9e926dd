"""Reduction over the dimensions that are 1 in the destination."""

from dnntool.model import dtypes
from dnntool.model.kinds.base import Attrs, Draw, Examples, Kind, Tensors, Values
from dnntool.model.kinds.base.assembly import assemble, require_reduced, source_descs
from dnntool.model.kinds.base.benchdnn import Descs, Draft, options, sizes
from dnntool.model.kinds.base.samples import sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape, times


def reduction(
    src: MemoryDesc, dst: MemoryDesc, alg: str, *, p: float = 0, eps: float = 0, attrs: Attrs = ""
) -> Problem:
    require_reduced("dst", dst, src)
    aux = {"alg": alg, "p": float(p), "eps": float(eps)}
    shape = Shape.of_tensors(src.dims, dst.dims)
    return assemble("reduction", "undef", source_descs([src], dst), shape, attrs, **aux)


class Reduction(Kind):
    name = driver = "reduction"
    has_backward_pass, needs_own_inputs, relative_error = False, True, 1e-5
    benchdnn_options = (
        options.Types("sdt", "src"),
        options.Types("ddt", "dst"),
        options.Tags("stag", src="abx", otherwise="dst"),
        options.Tags("dtag", dst="any"),
        options.Algorithm("sum"),
        options.Real("p", "1"),
        options.Real("eps", "0"),
    )
    benchdnn_sizes = sizes.Listed("src", "dst")

    def add_tensors(self, args: Tensors) -> None:
        args.add_data(*args.listed(2)[:2])

    def phrases(self, problem: Problem) -> list[str]:
        sizes = problem.shape.tensors or [problem.shape.data]
        return [f"{self.title(problem)} of {' to '.join(map(times, sizes))}"]

    def benchdnn_descs(self, draft: Draft) -> Descs:
        return [("src", draft.desc("src")), ("dst", draft.desc("dst"))]

    def terms(self, problem: Problem) -> int:
        return max(problem["src"].elements // max(problem["dst"].elements, 1), 1)

    def reach(self, problem: Problem) -> int:
        if "norm" in problem.alg:
            return int(60 / max(problem.number("p", 2), 1))
        return 0 if problem.alg == "reduction_mul" else 60

    def infinities(self, problem: Problem) -> tuple[int, ...]:
        return (1,) if problem.alg == "reduction_min" else (-1,)

    def values(self, draw: Draw) -> Values:
        problem, terms = draw.problem, self.terms(draw.problem)
        if problem.alg == "reduction_mul":
            ones = draw.among(1) if draw.positive or draw.dtype[0] == "u" else draw.among(-1, 1)
            return ones + ones * draw.chance(min(3 / terms, 0.5))
        if problem.alg in ("reduction_max", "reduction_min"):
            return draw.spread(4, whole=100)
        values = draw.spread()
        if problem.alg != "reduction_mean" and dtypes.bits(problem["dst"].dtype) <= 16:
            values *= draw.chance((8 if dtypes.bits(problem["dst"].dtype) <= 8 else 4096) / terms)
        return values

    def examples(self) -> Examples:
        norms = [f"norm_lp{power}_{how}" for power in ("", "_power_p") for how in ("max", "sum")]
        for alg in "max", "min", "sum", "mul", "mean", *norms:
            p, eps = (2, 0.5) if alg in norms else (0, 0)
            yield alg, reduction(sample((3, 5, 19)), sample((1, 5, 1)), alg, p=p, eps=eps)
