"""Decides the advice for a slow kernel: from a fast twin, else a known limit, else a guess."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dnntool.analysis.dispatch.advice import Advice
from dnntool.analysis.dispatch.fast_twins import Twin
from dnntool.analysis.dispatch.limits import LEAVE_IN_FLOAT, LIMITS, Call, has_only_reference
from dnntool.analysis.dispatch.reasons import Rejected
from dnntool.model import dtypes, kinds, post_ops
from dnntool.model.shape import format_dims

_CHANNELS_LAST = ("acb", "acdb", "acdeb")
_UPDATE = "Update oneDNN, or the framework that brings it."


def advise(call: Call, rejected: Sequence[Rejected], twin: Twin | None) -> Advice:
    """Returns the best founded advice that the log allows."""
    if twin:
        return twin.advice
    if call.impl and has_only_reference(call):
        return Advice(
            "Compute this step outside oneDNN, or from other primitives.",
            "oneDNN has no other kernel for it on this device, whatever the layout or type",
            "limit",
        )
    if known := next(filter(None, (limit(call) for limit in LIMITS)), None):
        return known
    # The wording of a rejection names the first test that failed, which may not be the only one.
    for each in rejected:
        if not each.is_routine and (guess := _GUESSES[each.category](call)):
            return replace(guess, cause=f"{each.impl} said “{each.reason}”, and {guess.cause}")
    guesses = (guess(call) for guess in (_broadcast, _decompression, _layouts, _attributes, _types))
    return next(filter(None, guesses), None) or _version(call)


def _broadcast(call: Call) -> Advice | None:
    first, second = call.tensor("src0"), call.tensor("src1")
    if call.problem.kind != "binary" or not first or not second or first.dims == second.dims:
        return None
    if sum(size > 1 for size in second.dims) < 2:  # a scalar, or a value for each channel
        return None
    return Advice(
        "Expand the second source to the shape of the first, in the same layout.",
        f"it is broadcast from {format_dims(second.dims)}, and fast kernels take only some "
        "broadcasts, more in newer versions",
        "guess",
    )


def _decompression(call: Call) -> Advice | None:
    attrs = call.problem.attrs
    if not attrs.fpmath_on_integers:
        return None
    if call.setting.is_before(3, 6):
        cause = f"it decompresses {call.dtype('weights')} weights, for which fast kernels came late"
        return Advice(_UPDATE, cause, "guess")
    source = call.dtype("src")
    if attrs.fpmath in ("strict", "any", source):
        return None
    change = f"Give the source the type of the fpmath mode, {attrs.fpmath}."
    return Advice(change, f"the source is {source}, so two conversions are needed", "guess")


def _layouts(call: Call) -> Advice | None:
    """Blames the layouts only where the program can still change them for the better."""
    setting, kind = call.setting, kinds.of(call.problem.kind)
    source, weights = call.tensor("src"), call.tensor("weights")
    fixed = {name: d for name, d in call.tensors.items() if len(d.dims) > 1 and not d.was_any}
    if strided := [name for name, desc in fixed.items() if desc.strides]:
        change = f"Make {' and '.join(strided)} dense."
        how = setting.how(pytorch="call .contiguous() on the tensor.")
        return Advice(change, "the line shows strides with gaps", "guess", how)
    if not source:
        return None
    # Frameworks leave the layout of weights to oneDNN, also where the version does not log that.
    is_free = not weights or weights.was_any or weights.is_any or setting.framework
    if kind.has_weights_pass and weights and not is_free:
        how = setting.how(api="ask for format_tag::any, and reorder the weights once.")
        if setting.version >= (3, 2):
            cause = f"the program fixes the weights as {weights.tag}"
            return Advice("Let oneDNN choose the layouts.", cause, "guess", how)
        change = "Let oneDNN choose the layouts; if it does already, update it."
        cause = f"the weights are {weights.tag}, and this version does not log who chose that"
        return Advice(change, cause, "guess", how)
    if call.problem.kind == "shuffle" and call.on_x86 and source.tag.islower():
        change = "Shuffle channels in a blocked layout, such as aBcd16b."
        return Advice(change, f"the tensor is {source.tag}", "guess")
    is_image = kind.is_spatial and len(source.dims) in (4, 5)
    if is_image and not source.was_any and not source.is_any and source.tag not in _CHANNELS_LAST:
        name = "channels_last" if len(source.dims) == 4 else "channels_last_3d"
        how = setting.how(pytorch=f"move model and input to torch.{name}.")
        how += () if call.on_gpu else setting.recipe("channels-last")
        change = "Store the activations with the channels last."
        return Advice(change, f"the source is {source.tag}", "guess", how)
    return None


def _attributes(call: Call) -> Advice | None:
    attrs = call.problem.attrs
    suspects = [f"the {op} post-op" for op in attrs.post_ops if _is_broadcast(op)]
    if suspects and not (attrs.scales or attrs.zero_points):
        return Advice(
            f"Run {' and '.join(suspects[:3])} apart from this primitive, or expand the operand.",
            "fast kernels take only some broadcasts of a post-op's operand",
            "guess",
        )
    suspects += [f"the zero points of {each.arg}" for each in attrs.zero_points]
    suspects += [
        f"the scales of {s.arg}" for s in attrs.scales if s.groups or (s.arg != "wei" and s.mask)
    ]
    suspects += [name for name, _ in attrs.options if name in ("dropout", "rounding-mode")]
    if not suspects:
        suspects = [f"the {op} post-op" for op in attrs.post_ops]
    if not suspects:
        return None
    is_quantized = attrs.scales or attrs.zero_points
    return Advice(
        f"Try it without {', or '.join(suspects[:3])}; a step of its own can do that work.",
        "fast kernels take only some attributes and broadcasts",
        "guess",
        call.setting.how(pytorch=LEAVE_IN_FLOAT) if is_quantized else (),
    )


def _is_broadcast(op: post_ops.PostOp) -> bool:
    return isinstance(op, post_ops.Binary) and op.mask != 0


def _types(call: Call) -> Advice | None:
    data = (desc.dtype for name, desc in call.tensors.items() if name != "workspace")
    types = sorted(set(data) - {"f32", dtypes.UNLOGGED})
    if not types:
        return None
    return Advice(
        f"Try f32 in place of {' and '.join(types)} for this {call.problem.kind}.",
        "not every type has a fast kernel on every device",
        "guess",
        call.setting.how(pytorch="keep this layer out of autocast and quantization."),
    )


def _shape(call: Call) -> Advice | None:
    if "runtime_dims_masks" in dict(call.problem.aux):
        change = "Create the primitive with its real sizes."
        return Advice(change, "its sizes are given only at execution", "guess")
    if not kinds.of(call.problem.kind).is_convolution:
        return None
    return Advice(
        "Try a multiple of 16 channels in each group, and padding below the kernel's size.",
        "direct kernels take only some shapes",
        "guess",
    )


def _arguments(call: Call) -> Advice:
    return Advice("Fix the call.", "its arguments do not fit together", "guess")


def _version(call: Call) -> Advice:
    if call.setting.is_before(3):
        cause = "the line shows nothing unusual, and newer versions have more fast kernels"
        return Advice(_UPDATE, cause, "guess")
    return _shape(call) or Advice(
        "Try the newest oneDNN; if the kernel stays, report the problem to its authors.",
        "the line shows nothing that fast kernels are known to refuse",
        "guess",
    )


_GUESSES: dict[str, Callable[[Call], Advice | None]] = {
    "layout": _layouts,
    "attributes": _attributes,
    "dtype": _types,
    "shape": _shape,
    "call": _arguments,
}
