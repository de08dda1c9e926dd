"""A leaky ReLU whose slopes are learned."""

from dnntool.model.kinds.base import Attrs, Draw, Examples, Kind, Tensors, Values
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, require_reduced
from dnntool.model.kinds.base.benchdnn import Descs, Draft, options, sizes
from dnntool.model.kinds.base.samples import TRAINING, sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape


def prelu(
    src: MemoryDesc, weights: MemoryDesc, *, prop: str = INFERENCE, attrs: Attrs = ""
) -> Problem:
    require_reduced("weights", weights, src)
    descs = [("data", src), ("wei", weights)]
    if prop.startswith("backward"):
        descs += [("diff", src), ("diff_wei", weights)]
    return assemble("prelu", prop, descs, Shape.of_tensors(src.dims, weights.dims), attrs)


class Prelu(Kind):
    name = driver = "prelu"
    relative_error, sums_cancel = 2e-6, False
    benchdnn_options = (
        options.Direction(backward="backward"),
        options.Types("sdt", "src", "weights"),
        options.Tags("stag", src="abx", weights="any"),
    )
    benchdnn_sizes = sizes.Listed("src", "weights")

    def add_tensors(self, args: Tensors) -> None:
        dims, weights = args.listed(2)[:2]
        args.add_data(dims, dims)
        args.add("src", "in", dims, "data")
        args.add("weights", "in", weights, "wei")
        if not args.problem.is_forward:
            args.add("diff_weights", "out", weights, "diff_wei")

    def benchdnn_descs(self, draft: Draft) -> Descs:
        descs = [("data", draft.desc("src")), ("wei", draft.desc("weights"))]
        if not draft.is_forward:
            descs.append(("diff", draft.following("src", "src")))
            descs.append(("diff_wei", draft.following("weights", "weights")))
        return descs

    def reach(self, problem: Problem) -> int:
        return 40

    def values(self, draw: Draw) -> Values:
        return draw.spread(4, whole=8)

    def examples(self) -> Examples:
        src = sample((2, 19, 3, 5))
        for prop in TRAINING, "backward":
            for name, dims in ("channel", (1, 19, 1, 1)), ("one", (1, 1, 1, 1)), ("each", src.dims):
                yield name, prelu(src, sample(dims), prop=prop)
