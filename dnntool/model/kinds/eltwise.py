"""Element-wise functions, such as activations."""

from dnntool.model.kinds.base import Attrs, Examples, Kind, Tensors
from dnntool.model.kinds.base.assembly import INFERENCE, assemble, data_descs
from dnntool.model.kinds.base.benchdnn import options, sizes
from dnntool.model.kinds.base.samples import DIRECTIONS, TRAINING, sample
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape

_PARAMETERS: dict[str, tuple[float, ...]] = {  # alpha and beta for the examples
    **dict.fromkeys(["abs", "exp", "gelu_erf", "gelu_tanh", "log", "logistic", "mish"], ()),
    **dict.fromkeys(["round", "sqrt", "square", "tanh"], ()),
    **dict.fromkeys(["clip", "clip_v2"], (-1, 2)),
    **dict.fromkeys(["hardsigmoid", "hardswish"], (0.25, 0.5)),
    **dict.fromkeys(["elu", "relu", "soft_relu", "swish"], (0.5,)),
    **dict.fromkeys(["linear", "pow"], (0.5, 1.5)),
}
# The others multiply powers and exponentials of their input, which overflow long before it does.
_REACH = {
    **dict.fromkeys(["abs", "clip", "clip_v2", "relu", "round"], 120),
    **dict.fromkeys(["linear", "square"], 60),
    **dict.fromkeys(["hardsigmoid", "hardswish", "log", "logistic", "sqrt", "tanh"], 60),
}
_INFINITIES = {
    **dict.fromkeys(["abs", "clip", "clip_v2", "exp", "logistic", "tanh"], (-1, 1)),
    **dict.fromkeys(["relu", "sqrt"], (1,)),  # a ReLU may multiply a negative value by zero
}
_FROM_DST = ("clip_v2", "elu", "exp", "logistic", "relu", "sqrt", "tanh")


def eltwise(
    src: MemoryDesc,
    alg: str,
    alpha: float = 0.0,
    beta: float = 0.0,
    *,
    prop: str = INFERENCE,
    attrs: Attrs = "",
) -> Problem:
    aux = {"alg": alg, "alpha": float(alpha), "beta": float(beta)}
    return assemble(
        "eltwise", prop, data_descs(src, prop), Shape.of_tensors(src.dims), attrs, **aux
    )


class Eltwise(Kind):
    name = driver = "eltwise"
    relative_error, sums_cancel = 4e-5, False
    benchdnn_options = (
        options.Direction(backward="backward_data"),
        options.Types("dt", "data"),
        options.Tags("tag", data="abx"),
        options.Algorithm("relu"),
        options.Real("alpha", "0", missing=0.0),
        options.Real("beta", "0", missing=0.0),
    )
    benchdnn_sizes = sizes.Listed("data")
    runs_in_place = True

    def add_tensors(self, args: Tensors) -> None:
        args.add_same_size(kept="dst" if args.problem.alg.endswith("_use_dst_for_bwd") else "src")

    def reach(self, problem: Problem) -> int:
        return _REACH.get(problem.short_alg.removesuffix("_use_dst_for_bwd"), 12)

    def infinities(self, problem: Problem) -> tuple[int, ...]:
        return _INFINITIES.get(problem.short_alg.removesuffix("_use_dst_for_bwd"), ())

    def title(self, problem: Problem) -> str:
        return problem.short_alg.replace("_", " ")

    def examples(self) -> Examples:
        src = sample((2, 19, 3, 5))
        for alg in (*_PARAMETERS, *(f"{name}_use_dst_for_bwd" for name in _FROM_DST)):
            values = _PARAMETERS[alg.removesuffix("_use_dst_for_bwd")]
            for prop in (TRAINING,) if alg == "round" else DIRECTIONS:
                yield alg, eltwise(src, alg, *values, prop=prop)
        for dtype, tag in ("f32", "blocked"), ("bf16", "last"), ("f16", "plain"), ("s8", "plain"):
            yield f"{dtype}-{tag}", eltwise(sample(src.dims, dtype, tag), "linear", 1.5, 1)
        yield "relu0", eltwise(src, "relu")
