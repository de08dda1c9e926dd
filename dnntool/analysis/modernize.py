"""Translates a problem from a log of any generation into the terms of oneDNN 3.x."""

from __future__ import annotations

from dataclasses import replace

from dnntool.errors import DnntoolError
from dnntool.model import Attributes, MemoryDesc, Problem, Quantization, dtypes, kinds, post_ops
from dnntool.model.kinds.convolution import has_groups

_RENAMED_ALGS = {
    "eltwise_gelu": "eltwise_gelu_tanh",
    "eltwise_soft_relu_v2": "eltwise_soft_relu",
    "pooling_avg": "pooling_avg_exclude_padding",
}
_MUST_BE_LOGGED = ("src", "src0", "weights", "dst", "src_layer", "weights_layer", "dst_layer")


class NotRunnable(DnntoolError):
    """The log does not say enough to run this problem. The message says what is missing."""


def modernize(problem: Problem) -> tuple[Problem, tuple[str, ...]]:
    """Return the problem to run, and what was assumed. Raises NotRunnable or NotationError."""
    kind = kinds.of(problem.kind)
    if not kind.is_runnable:
        raise NotRunnable(f"{problem.kind} is not supported")
    if problem.not_understood:
        raise NotRunnable(f"{problem.not_understood[0][:80]} is not understood")
    if any(arg.desc.has_runtime_dims for arg in problem.arguments.values()):
        raise NotRunnable("its sizes were given at execution, and the log does not have them")
    for name in _MUST_BE_LOGGED:
        if name in problem.arguments and problem.arguments[name].slot is None:
            raise NotRunnable(f"the line has no descriptor for {name}")
    if problem.kind == "matmul" and problem["src"].dims[-1] != problem["weights"].dims[-2]:
        raise NotRunnable(f"inconsistent dimensions {problem.shape}")
    notes: list[str] = []
    problem = kind.modernized(problem, notes)
    descs = tuple(
        (name, _desc(problem, slot, notes))
        for slot, (name, _) in enumerate(problem.descs)
        if name != "ws"  # the form of a workspace is up to the implementation
    )
    modern = {
        "kind": kind.runs_as or problem.kind,
        "prop": problem.prop.replace("forward_scoring", "forward_inference"),
        "descs": descs,
        "attrs": _attributes(problem),
        "aux": _aux(problem),
    }
    if any(getattr(problem, name) != value for name, value in modern.items()):
        problem = problem.but(**modern)
    return problem, tuple(dict.fromkeys(notes))


def _desc(problem: Problem, slot: int, notes: list[str]) -> MemoryDesc:
    name, desc = problem.descs[slot]
    if desc.dtype == dtypes.UNLOGGED:
        desc = desc.but(dtype="f32")
        notes.append("data types are not logged: f32 is assumed")
    if desc.is_absent or all(arg.slot != slot for arg in problem.arguments.values()):
        return desc
    dtypes.bits(desc.dtype)
    if desc.format_kind in ("sparse", "grouped"):
        raise NotRunnable(f"{name} is {desc.format_kind}, and the log does not have its pattern")
    if problem.kind == "reorder" and not desc.has_layout:
        raise NotRunnable(f"{name} has a private layout ({desc.format_kind or desc.tag})")
    if problem.kind == "reorder" or desc.is_any or (desc.has_layout and not desc.flags):
        return desc
    # Only a library's own choice is opaque or carries compensation.
    if not desc.was_any and not desc.flags:
        notes.append(f"the layout of {name} is not logged: it is left to the engine")
    is_source = name in ("src", "data") and problem.is_forward
    if is_source and not kinds.of(problem.kind).multiplies_weights:
        return MemoryDesc.plain(desc.dims, desc.dtype)
    return desc.with_tag("any")


def _activation(alg: str, alpha: float, beta: float) -> tuple[str, float, float]:
    alg = _RENAMED_ALGS.get(alg, alg)
    if alg == "eltwise_bounded_relu":
        return "eltwise_clip", 0.0, alpha
    if alg == "eltwise_logsigmoid":
        return "eltwise_soft_relu", -1.0, 0.0
    if alg == "eltwise_soft_relu" and not alpha:  # these two had no parameters before 3.0
        return alg, 1.0, 0.0
    if alg == "eltwise_hardswish" and not (alpha or beta):
        return alg, 0.166667, 0.5
    return alg, alpha, beta


def _aux(problem: Problem) -> tuple[tuple[str, str], ...]:
    aux = dict(problem.aux)
    if alg := problem.alg or kinds.of(problem.kind).default_alg:
        aux["alg"] = _RENAMED_ALGS.get(alg, alg)
    if problem.kind == "eltwise":
        logged = problem.alg, problem.number("alpha", 0.0), problem.number("beta", 0.0)
        if (modern := _activation(*logged)) != logged:
            aux |= {"alg": modern[0], "alpha": f"{modern[1]:g}", "beta": f"{modern[2]:g}"}
    if "flags" in aux:
        aux["flags"] = problem.flags
    return tuple(aux.items())


def _without_values(entries: tuple[Quantization, ...]) -> list[Quantization]:
    """Drop the values that 2.x prints, and number the sources, which it all calls `src`."""
    modern: list[Quantization] = []
    for entry in entries:
        arg = entry.arg if entry.arg != "src" else f"src{sum('src' in e.arg for e in modern)}"
        options = tuple(option for option in entry.options if option.isidentifier())
        modern.append(replace(entry, arg=arg, options=options))
    return modern


def _attributes(problem: Problem) -> Attributes:
    attrs = problem.attrs
    scales, ops = _without_values(attrs.scales), list[post_ops.PostOp]()
    if attrs.output_scale and not kinds.of(problem.kind).multiplies_weights:
        scales.append(Quantization("src0", attrs.output_scale.mask))
    elif attrs.output_scale:
        mask = attrs.output_scale.mask
        if mask and problem.kind != "matmul":  # per output channel, which groups split in two
            mask = 3 if has_groups(problem) else 1
        scales.append(Quantization("wei", mask))
    for op in attrs.post_ops:
        if not isinstance(op, post_ops.Eltwise):
            ops.append(op)
            continue
        ops.append(post_ops.Eltwise(*_activation(op.alg, op.alpha, op.beta)))
        if op.scale != 1:
            ops.append(post_ops.Eltwise("eltwise_linear", op.scale))
    return attrs.but(
        scales=scales,
        zero_points=_without_values(attrs.zero_points),
        post_ops=ops,
        output_scale=None,
        options=tuple(item for item in attrs.options if item[0] not in ("lda", "ldb", "ldc")),
    )
