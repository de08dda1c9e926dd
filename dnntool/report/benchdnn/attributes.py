"""Primitive attributes as benchdnn's `--attr-` options."""

from dnntool.model import Attributes, Quantization, post_ops
from dnntool.model.kinds.base.benchdnn import Command
from dnntool.model.shape import format_dims

# Logs have no values, and benchdnn wants one where a single value covers a tensor.
_SCALE, _ZERO_POINT, _DROPOUT_PROBABILITY, _DROPOUT_SEED = "0.5", "1", "0.5", "1"
_POLICIES = {"host_scalar": "host_scalar", "dynamic_mx": "mx", "dynamic_fp": "dynamic_fp"}


def add_attributes(command: Command, attrs: Attributes) -> None:
    command.add("attr-scratchpad", "" if attrs.scratchpad == "library" else attrs.scratchpad)
    if attrs.fpmath_on_integers:
        command.add("attr-fpmath", attrs.fpmath, "true")
    elif attrs.fpmath != "strict":
        command.add("attr-fpmath", attrs.fpmath)
    command.add("attr-scales", "+".join(_quantization(q, _SCALE, "f32") for q in attrs.scales))
    zero_points = (_quantization(q, _ZERO_POINT, "s32") for q in attrs.zero_points)
    command.add("attr-zero-points", "+".join(zero_points))
    command.add("attr-post-ops", "+".join(map(_post_op, attrs.post_ops)))
    for name, value in attrs.options:
        if name == "dropout":
            tag, _, has_offset, on_host = [*value.split(":"), "", "", ""][:4]
            if tag == "s64":  # a mask with one long dimension prints no tag
                tag, has_offset, on_host = "", *[*value.split(":"), "", ""][1:3]
            extras = int(has_offset == "1"), "true" if on_host == "1" else "false"
            command.add("attr-dropout", _DROPOUT_PROBABILITY, _DROPOUT_SEED, tag or "abx", *extras)
        elif name == "deterministic":
            command.add("attr-deterministic", "true")
        elif name in ("acc-mode", "rounding-mode", "precomputed-reductions"):
            command.add(
                f"attr-{name}", value.replace("src0:", "src:").replace("_wei:", "_weights:")
            )


def _quantization(entry: Quantization, value: str, default_dtype: str) -> str:
    policy = next((_POLICIES[option] for option in entry.options if option in _POLICIES), "")
    parts = ["src" if entry.arg == "src0" else entry.arg, policy or str(entry.mask)]
    if parts[1] in ("0", "host_scalar"):
        parts.append(value)
    if entry.groups or entry.dtype not in ("", default_dtype):
        parts += [entry.dtype, format_dims(entry.groups)]
    return ":".join(filter(None, parts))


def _post_op(op: post_ops.PostOp) -> str:
    if isinstance(op, post_ops.Binary):
        # An operand with at most one long dimension prints a tag only if that is `any`.
        tag = op.tag or ("abx" if op.mask.bit_count() <= 1 else "any")
        operand = [op.dtype, str(op.mask), "" if tag == "any" else tag, format_dims(op.strides)]
        separator = "." if op.alg == "binary_select" else ":"
        return f"{op.alg.removeprefix('binary_')}:{separator.join(filter(None, operand))}"
    return str(op).removeprefix("eltwise_").replace("_use_dst_for_bwd", "_dst").replace("e+", "e")
