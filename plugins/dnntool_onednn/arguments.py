"""The numbers under which libdnnl knows a problem's arguments (DNNL_ARG_*)."""

from dnntool.model import Problem, post_ops

SCRATCHPAD = 80
_NUMBERS = {
    "src": 1, "src0": 1, "src1": 2, "src2": 3, "dst": 17, "weights": 33, "bias": 41,
    "mean": 49, "variance": 50, "scale": 51, "shift": 52, "workspace": 64,
    "diff_src": 129, "diff_src1": 130, "diff_dst": 145, "diff_weights": 161, "diff_bias": 169,
    "diff_scale": 255, "diff_shift": 256,
}  # fmt: skip
_QUANTIZATION = {"scales_": 4096, "zero_points_": 8192}
_MULTIPLE_SRC, _POST_OP = 1024, 32768


def number_of(problem: Problem, name: str) -> int:
    for prefix, bit in _QUANTIZATION.items():
        if name.startswith(prefix):
            return bit | number_of(problem, name.removeprefix(prefix))
    if name.startswith("post_op"):
        index = int(name.removeprefix("post_op"))
        is_prelu = isinstance(problem.attrs.post_ops[index], post_ops.Prelu)
        return _POST_OP * (index + 1) | _NUMBERS["weights" if is_prelu else "src1"]
    if problem.kind in ("concat", "sum") and name.startswith("src"):
        return _MULTIPLE_SRC + int(name.removeprefix("src"))
    return _NUMBERS[name]
