"""Local response normalization."""

from dnntool.model.kinds.base import Attrs, Draw, Examples, Kind, Tensors, Values
from dnntool.model.kinds.base.assembly import (
    INFERENCE,
    assemble,
    data_descs,
    number_text,
    unless_default,
)
from dnntool.model.kinds.base.benchdnn import options, sizes
from dnntool.model.kinds.base.samples import DIRECTIONS, power_of_two, sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape

LRN_ALPHA, LRN_K = 1e-4, 1.0


def lrn(
    src: MemoryDesc,
    size: int = 5,
    *,
    alg: str = "across_channels",
    alpha: float = LRN_ALPHA,
    beta: float = 0.75,
    k: float = LRN_K,
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    shape = Shape.of_data(src.dims, suffix=f"ls{size}beta{number_text(float(beta))}")
    aux = {"lrn_alpha": unless_default(alpha, LRN_ALPHA), "lrn_k": unless_default(k, LRN_K)}
    return assemble("lrn", prop, data_descs(src, prop), shape, attrs, alg=alg, **aux)


def lrn_parameters(problem: Problem) -> tuple[int, float, float, float]:
    """Return size, alpha, beta and k. oneDNN logs neither alpha nor k."""
    alpha, k = problem.number("lrn_alpha", LRN_ALPHA), problem.number("lrn_k", LRN_K)
    return problem.shape.sizes.get("ls", 5), alpha, problem.shape.beta, k


class Lrn(Kind):
    name = driver = "lrn"
    is_spatial = shape_has_fraction = rounds_partial_gradients = True
    relative_error, sums_cancel = 1e-5, False
    benchdnn_options = (
        options.Direction(backward="backward_data"),
        options.Types("dt", "data"),
        options.Tags("tag", data="abx"),
        options.Algorithm("ACROSS", {"ACROSS": "across_channels", "WITHIN": "within_channel"}),
    )
    benchdnn_sizes = sizes.Named(
        "data", after={"ls": "5", "beta": "0.75"}, unlogged={"alpha": "lrn_alpha", "k": "lrn_k"}
    )

    def add_tensors(self, args: Tensors) -> None:
        args.add_same_size(kept="src")

    def needs_workspace(self, problem: Problem) -> bool:
        return True

    def modernized(self, problem: Problem, notes: list[str]) -> Problem:
        if "ls" in problem.shape.sizes:
            return problem
        notes.append("the window is not logged: 5 is assumed")
        return problem.but(shape=Shape(f"{problem.shape}ls5beta0.75"))

    def title(self, problem: Problem) -> str:
        return self.name

    def values(self, draw: Draw) -> Values:
        # The values are large enough for the neighbours to matter, whatever alpha is.
        return draw.spread(power_of_two(min(max(lrn_parameters(draw.problem)[1], 1e-4), 1) ** -0.5))

    def examples(self) -> Examples:
        for prop in DIRECTIONS:
            for alg in "across_channels", "within_channel":
                yield alg, lrn(sample((2, 16, 7, 6)), 5, alg=alg, alpha=0.01, k=2, prop=prop)
