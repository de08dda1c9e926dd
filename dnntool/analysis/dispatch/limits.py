"""Known limits of oneDNN's fast kernels that a single line can be held against.

tests/analysis/dispatch/test_limits.py applies the changes on a real library.
"""

from collections.abc import Callable
from dataclasses import dataclass

from dnntool.analysis.dispatch.advice import Advice
from dnntool.analysis.dispatch.setting import Setting
from dnntool.model import MemoryDesc, Problem, kinds

_FLOATS = ("f64", "f32", "bf16", "f16")
_INTEGERS = ("s8", "u8", "s4", "u4")
_X86_NEEDS = {"bf16": "AVX-512|AVX ?10|bfloat16", "f16": r"\bfloat16|AVX ?10"}
_ONLY_REFERENCE_ON_GPU = ("group_normalization", "lrn", "prelu")
LEAVE_IN_FLOAT = "or leave this layer out of quantization."


@dataclass(frozen=True)
class Call:
    """A problem that got a slow kernel or none, and where that happened."""

    problem: Problem
    tensors: dict[str, MemoryDesc]  # empty if the kind is not modelled
    impl: str | None
    on_gpu: bool
    setting: Setting

    def tensor(self, name: str) -> MemoryDesc | None:
        """Returns an argument or its gradient, if the line has either."""
        return self.tensors.get(name) or self.tensors.get(f"diff_{name}")

    def dtype(self, name: str) -> str:
        desc = self.tensor(name)
        return desc.dtype if desc else ""

    @property
    def on_x86(self) -> bool:
        return not self.on_gpu and self.setting.may_be_x86


def has_only_reference(call: Call) -> bool:
    """Tests whether the device has nothing but reference code for this kind and direction."""
    problem = call.problem
    if call.on_gpu:
        return problem.kind in _ONLY_REFERENCE_ON_GPU
    if problem.kind == "reduction":
        return problem.short_alg.startswith("norm_lp")
    return problem.kind == "group_normalization" and not problem.is_forward


def _integer_weights(call: Call) -> Advice | None:
    source, weights = call.dtype("src"), call.dtype("weights")
    if call.problem.kind != "matmul" or source not in _FLOATS or weights not in _INTEGERS:
        return None
    if call.problem.attrs.fpmath_on_integers:
        return None
    mode = source if source in ("bf16", "f16") else "strict"
    cause = f"the source is {source} and the weights are {weights}, with no fpmath for integers"
    if call.setting.is_before(3, 5):
        return Advice("Update oneDNN, and set an fpmath mode for integers.", cause, "limit")
    return Advice(
        f"Set attr-fpmath:{mode}:true, which lets the kernel decompress the weights.",
        cause,
        "limit",
        call.setting.how(api=f"attr.set_fpmath_mode(fpmath_mode::{mode}, true)."),
    )


def _mixed_floats(call: Call) -> Advice | None:
    source, weights = call.dtype("src"), call.dtype("weights")
    if source == weights or source not in _FLOATS or weights not in _FLOATS:
        return None
    if not call.problem.is_forward:  # gradients are often wider on purpose
        return None
    return Advice(
        "Cast the source and the weights to the same type.",
        f"the source is {source} and the weights are {weights}, and few kernels mix them",
        "limit",
        call.setting.how(pytorch="x.to(layer.weight.dtype) before this layer."),
    )


def _unsigned_weights(call: Call) -> Advice | None:
    if not call.on_x86 or call.dtype("weights") != "u8" or call.dtype("src") not in _INTEGERS:
        return None
    return Advice("Quantize the weights to s8.", "they are u8; the int8 kernels take s8", "limit")


def _type_that_the_cpu_lacks(call: Call) -> Advice | None:
    if call.on_gpu or not call.setting.is_x86:
        return None
    for dtype in {desc.dtype for desc in call.tensors.values()} & _X86_NEEDS.keys():
        if not call.setting.offers(_X86_NEEDS[dtype]):
            return Advice(
                f"Use f32, or a CPU with {dtype} instructions.",
                f"the header's CPU ({call.setting.isa}) has no fast {dtype} kernels",
                "limit",
                call.setting.how(pytorch="model.float(), and no autocast."),
            )
    return None


def _thin_groups(call: Call) -> Advice | None:
    sizes = call.problem.shape.sizes
    groups = sizes.get("g", 1)
    if call.problem.kind != "convolution" or groups < 2 or call.dtype("weights") != "s8":
        return None
    if call.setting.offers("AVX-512|AVX ?10"):  # their kernels take any group
        return None
    inputs, outputs = (sizes.get(key, 0) // groups for key in ("ic", "oc"))
    if not call.on_x86 or inputs == outputs == 1 or inputs % 4 == outputs % 4 == 0:
        return None
    return Advice(
        "Give each group a multiple of 4 input and output channels, or exactly one of each.",
        f"this int8 convolution has {inputs} in and {outputs} out in each of {groups} groups",
        "limit",
        call.setting.how(pytorch=LEAVE_IN_FLOAT),
    )


def _bias_along_rows(call: Call) -> Advice | None:
    bias = call.tensor("bias")
    if call.problem.kind != "matmul" or not call.on_x86 or not bias or not bias.mask:
        return None
    columns = 1 << len(bias.dims) - 1
    if bias.mask == columns:
        return None
    return Advice(
        f"Give the bias one value for each column (mask {columns}), or add it as a binary post-op.",
        f"the bias has mask {bias.mask}, so it varies along more than the columns",
        "limit",
    )


def _unlike_layouts(call: Call) -> Advice | None:
    source, result = call.tensor("src"), call.tensor("dst")
    kind = kinds.of(call.problem.kind)
    if kind.is_compute_heavy or kind.only_moves_data or not source or not result:
        return None
    if not (source.has_layout and result.has_layout) or source.tag == result.tag:
        return None
    if 1 in result.dims[1:]:  # then different tags may mean one layout
        return None
    return Advice(
        f"Give the destination the layout of the source, {source.tag}.",
        f"the source is {source.tag} and the destination {result.tag}",
        "limit",
    )


def _inner_reduction(call: Call) -> Advice | None:
    source, result = call.tensor("src"), call.tensor("dst")
    if call.problem.kind != "reduction" or not call.on_x86 or not source or not result:
        return None
    reduced = [old != new for old, new in zip(source.dims, result.dims, strict=False) if old > 1]
    if reduced == sorted(reduced):
        return None
    change = "Transpose the source, so that the reduced dimensions are its last."
    return Advice(change, "a dimension that is kept follows a reduced one", "limit")


LIMITS: tuple[Callable[[Call], Advice | None], ...] = (
    _integer_weights,
    _type_that_the_cpu_lacks,
    _mixed_floats,
    _unsigned_weights,
    _thin_groups,
    _bias_along_rows,
    _unlike_layouts,
    _inner_reduction,
)
