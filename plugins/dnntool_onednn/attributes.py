"""A problem's attributes as libdnnl's, as far as the loaded version has them."""

from __future__ import annotations

from typing import Any

from dnntool.model import Problem, Quantization, post_ops
from dnntool.model.arguments import quantized_argument
from dnntool_onednn.arguments import number_of
from dnntool_onednn.descriptors import to_native
from dnntool_onednn.library import Library, LibraryError

_USER_SCRATCHPAD = 1
_SET_ACCUMULATION = "dnnl_primitive_attr_set_accumulation_mode"
# A version that lacks these attributes already behaves as they ask, so they can be dropped.
_PERMISSIONS = (("acc-mode", "relaxed"), ("acc-mode", "any"), ("deterministic", "1"))
_DEFAULT_TYPE = {"scales": "f32", "zero_points": "s32"}


def to_native_attributes(library: Library, problem: Problem) -> Any:
    attrs = problem.attrs
    if problem.not_understood:
        raise LibraryError(f"{problem.not_understood[0][:80]!r} is not understood")
    if attrs.output_scale:
        raise LibraryError("oneDNN 3 has no output scales; use scales of the arguments")
    native = library.new("dnnl_primitive_attr_create", destroy="dnnl_primitive_attr_destroy")

    def apply(setter: str, what: str, *values: Any) -> None:
        if not library.has(function := f"dnnl_primitive_attr_set_{setter}"):
            raise LibraryError(f"{library} has no {what}")
        library.call(function, native, *values)

    # The scratchpad mode is always `user`, so that the runtime books it and checks can guard it.
    apply("scratchpad_mode", "user scratchpad", _USER_SCRATCHPAD)
    fpmath = library.value("fpmath_mode", attrs.fpmath)
    if attrs.fpmath_on_integers:
        apply("fpmath_mode_v2", "fpmath mode for integer weights", fpmath, 1)
    else:
        apply("fpmath_mode", "fpmath mode", fpmath)
    for name, value in attrs.options:
        if (name, value) in _PERMISSIONS and not library.has(_SET_ACCUMULATION):
            continue
        if name == "acc-mode":
            mode = library.value("accumulation_mode", value)
            apply("accumulation_mode", "accumulation mode", mode)
        elif name == "deterministic":
            apply("deterministic", "deterministic mode", 1)
        else:
            raise LibraryError(f"the {name} attribute is not supported")
    for kind, entries in ("scales", attrs.scales), ("zero_points", attrs.zero_points):
        for entry in entries:
            number = _quantized_number(problem, entry)
            if entry.groups or entry.dtype not in ("", _DEFAULT_TYPE[kind]):
                dtype = library.value("dt", entry.dtype)
                what = f"{kind.replace('_', ' ')} with groups or of type {entry.dtype}"
                apply(kind, what, number, entry.mask, len(entry.groups), entry.groups, dtype)
            else:
                apply(f"{kind}_mask", kind, number, entry.mask)
    if attrs.post_ops:
        apply("post_ops", "post-ops", _post_ops(library, problem))
    return native


def _quantized_number(problem: Problem, entry: Quantization) -> int:
    if any(option.startswith("dynamic") for option in entry.options):
        raise LibraryError("dynamic quantization is not supported")
    name = quantized_argument(entry.arg, problem.arguments)
    if name not in problem.arguments or not 0 <= entry.mask < 1 << 31:
        raise LibraryError(f"quantization {entry} fits no argument of this {problem.kind}")
    return number_of(problem, name)


def _post_ops(library: Library, problem: Problem) -> Any:
    native = library.new("dnnl_post_ops_create", destroy="dnnl_post_ops_destroy")
    for index, op in enumerate(problem.attrs.post_ops):
        match op:
            case post_ops.Sum():
                dtype = library.value("dt", op.dtype)
                library.call("dnnl_post_ops_append_sum", native, op.scale, op.zero_point, dtype)
            case post_ops.Eltwise(scale=1):
                alg = library.value("alg_kind", op.alg)
                library.call("dnnl_post_ops_append_eltwise", native, alg, op.alpha, op.beta)
            case post_ops.Binary() if op.alg != "binary_select":  # its condition is not modelled
                operand = problem[f"post_op{index}"]
                md = to_native(library, operand.with_tag("any") if op.tag == "any" else operand)
                alg = library.value("alg_kind", op.alg)
                library.call("dnnl_post_ops_append_binary", native, alg, md)
            case post_ops.Prelu():
                library.call("dnnl_post_ops_append_prelu", native, op.mask)
            case _:
                raise LibraryError(f"the post-op {op} is not supported")
    return native
