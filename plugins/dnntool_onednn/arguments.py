"""The numbers and macros under which libdnnl knows a problem's arguments (DNNL_ARG_*)."""

import re

from dnntool.model import Problem, post_ops

SCRATCHPAD = 80
# The library insists on these whenever their flag is set, whether the pass needs them or not.
UNUSED_IN_BACKWARD = {
    "batch_normalization": {"diff_scale", "diff_shift"},
    "group_normalization": {"diff_scale", "diff_shift"},
    "layer_normalization": {"diff_scale", "diff_shift", "shift"},
}
_NUMBERS = {
    "src": 1, "src0": 1, "src1": 2, "src2": 3, "dst": 17, "weights": 33, "bias": 41,
    "mean": 49, "variance": 50, "scale": 51, "shift": 52, "workspace": 64,
    "src_layer": 1, "src_iter": 2, "src_iter_c": 3, "attention": 4,
    "dst_layer": 17, "dst_iter": 18, "dst_iter_c": 19,
    "weights_layer": 33, "weights_iter": 34, "weights_peephole": 35, "weights_projection": 36,
    "diff_scale": 255, "diff_shift": 256,
}  # fmt: skip
_QUANTIZATION = {"scales_": 4096, "zero_points_": 8192}
_GRADIENT, _MULTIPLE_SRC, _POST_OP = 128, 1024, 32768
_MACROS = {name: "DNNL_ARG_" + re.sub("(?=[0-9])", "_", name).upper() for name in _NUMBERS}
_MACROS["attention"] = "DNNL_ARG_AUGRU_ATTENTION"


def number_of(problem: Problem, name: str) -> int:
    return number_and_macro(problem, name)[0]


def number_and_macro(problem: Problem, name: str) -> tuple[int, str]:
    for prefix, bit in _QUANTIZATION.items():
        if name.startswith(prefix):
            number, macro = number_and_macro(problem, name.removeprefix(prefix))
            return bit | number, f"DNNL_ARG_ATTR_{prefix[:-1].upper()} | ({macro})"
    if name.startswith("post_op"):
        index = int(name.removeprefix("post_op"))
        is_prelu = isinstance(problem.attrs.post_ops[index], post_ops.Prelu)
        operand = "weights" if is_prelu else "src1"
        macro = f"DNNL_ARG_ATTR_MULTIPLE_POST_OP({index}) | {_MACROS[operand]}"
        return _POST_OP * (index + 1) | _NUMBERS[operand], macro
    if problem.kind in ("concat", "sum") and name.startswith("src"):
        index = int(name.removeprefix("src"))
        return _MULTIPLE_SRC + index, f"DNNL_ARG_MULTIPLE_SRC + {index}"
    if name in _NUMBERS:
        return _NUMBERS[name], _MACROS[name]
    forward = name.removeprefix("diff_")
    return _GRADIENT + _NUMBERS[forward], _MACROS[forward].replace("ARG_", "ARG_DIFF_")
