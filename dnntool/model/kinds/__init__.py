"""What the core knows about each kind of primitive."""

from collections.abc import Callable

from dnntool.model.arguments import KNOWN_KINDS
from dnntool.model.problem import Problem


class Kind:
    def __init__(self, name: str) -> None:
        def among(names: str) -> bool:
            return name in names.split()

        self.name = name
        self.is_convolution = among("convolution deconvolution")
        self.has_weights_pass = self.is_convolution or among("inner_product")
        self.multiplies_weights = self.has_weights_pass or among("matmul")
        self.is_compute_heavy = self.multiplies_weights or among("rnn")
        self.is_spatial = self.is_convolution or among(
            "pooling resampling lrn batch_normalization group_normalization"
        )
        self.prints_shape = name in KNOWN_KINDS and not among("sdpa zero_pad gated_mlp")
        self.shape_has_fraction = among("lrn")
        self.needs_own_inputs = name.endswith("_normalization") or among("reduction")
        self.sized_by = {"matmul": ("src", "weights"), "binary": ("src0", "src1", "src2")}.get(
            name, ("src",)
        )
        inner = {"matmul": "gemm", "convolution": "gemm", "deconvolution": "convolution"}
        inner |= dict.fromkeys(["inner_product", "rnn"], "matmul gemm reorder")
        inner |= dict.fromkeys(["concat", "sum"], "reorder")
        self.inner_kinds = tuple(inner.get(name, "").split())
        self.only_moves_data = among("reorder concat shuffle")
        self.sums_cancel = not among("binary softmax lrn prelu eltwise")
        self.relative_error = 4e-5 if among("eltwise") else 5e-5
        if among("binary prelu sum pooling"):
            self.relative_error = 2e-6
        if self.multiplies_weights or among("softmax logsoftmax lrn reduction resampling"):
            self.relative_error = 1e-5
        self.float_roundings = 2.0 if among("softmax") else 1.0
        self.rounds_partial_gradients = among("pooling lrn")

    def terms(self, problem: Problem) -> int:
        if problem.kind == "matmul":
            return problem["src"].dims[-1]
        return problem["weights"].elements // problem["dst"].dims[1]


KINDS = {name: Kind(name) for name in sorted(KNOWN_KINDS)}


def of(name: str) -> Kind:
    return KINDS.get(name) or Kind("")


def where(test: Callable[[Kind], object]) -> tuple[str, ...]:
    return tuple(name for name, kind in KINDS.items() if test(kind))
