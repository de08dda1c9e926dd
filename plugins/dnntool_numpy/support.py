"""Checks whether the formulas can compute a problem."""

from __future__ import annotations

from collections.abc import Iterator

from dnntool.model import RUNTIME_DIM, Dims, Problem, build, kinds, post_ops
from dnntool.model.arguments import quantized_argument
from dnntool.runtime.arrays import NUMPY_TYPES
from dnntool_numpy.reference import FORMULAS, rnn
from dnntool_numpy.reference.eltwise import ACTIVATIONS
from dnntool_numpy.reference.pointwise import BINARY

# These options are ignored: each permits less accuracy, or asks for what is done anyway.
_HARMLESS_OPTIONS = ("acc-mode", "deterministic")
_COMPUTED_SCALES = ("dynamic_mx", "dynamic_fp")


def refusal(problem: Problem) -> str | None:
    """Return the first reason why the formulas cannot compute `problem`, or None."""
    if problem.kind not in FORMULAS:
        return "the kind is not supported"
    checks = (_operation, _attributes, _shapes)
    if problem.kind == "rnn":
        checks = (rnn.refusals, _operation, _attributes)
    return next((reason for check in checks for reason in check(problem)), None)


def _operation(problem: Problem) -> Iterator[str]:
    kind, alg = kinds.of(problem.kind), problem.alg
    if (known := FORMULAS[kind.name].algorithms) and alg not in known:
        yield f"bad algorithm {alg or '(none)'}"
    if not problem.is_forward and (
        not kind.has_backward_pass
        or (problem.prop == "backward_weights" and not kind.has_weights_pass)
        or (problem.prop == "backward" and kind.has_weights_pass)
        or (kind.name == "eltwise" and not ACTIVATIONS[alg].slope)
    ):
        yield f"bad propagation kind: {alg or kind.name} has no {problem.prop} pass"
    if unknown := set(problem.flags) - set("O" if kind.name == "rnn" else "GCHRAM"):
        yield f"bad flags {''.join(sorted(unknown))}"
    for name, argument in problem.arguments.items():
        if argument.desc.dtype not in NUMPY_TYPES:
            yield f"unsupported datatype: {name} is {argument.desc.dtype}"
    if problem.unknown_descs:
        yield f"unsupported descriptor {problem.unknown_descs[0]}"


def _attributes(problem: Problem) -> Iterator[str]:
    attrs = problem.attrs
    others = [name for name, _ in attrs.options if name not in _HARMLESS_OPTIONS]
    for name in [*others, *attrs.unknown, *(["oscale"] if attrs.output_scale else [])]:
        yield f"unsupported attribute {name}"
    if not problem.is_forward and (attrs.scales or attrs.zero_points or attrs.post_ops):
        yield "unsupported attribute: a backward pass takes no scales, zero points or post-ops"
    for entry in (*attrs.scales, *attrs.zero_points):
        target = problem.arguments.get(quantized_argument(entry.arg, problem.arguments))
        if (
            target is None
            or len(entry.groups) > len(target.desc.dims)
            or set(entry.options) & set(_COMPUTED_SCALES)
        ):
            yield f"unsupported scales or zero-point configuration {entry}"
    for op in attrs.post_ops:
        if (
            isinstance(op, post_ops.Depthwise | post_ops.UnknownPostOp)
            or (isinstance(op, post_ops.Eltwise) and op.alg not in ACTIVATIONS)
            or (isinstance(op, post_ops.Binary) and op.alg not in BINARY)
        ):
            yield f"unsupported post-ops: {op}"


def _broadcasts(dims: Dims, to: Dims) -> bool:
    pairs = zip(dims, to, strict=False)
    return len(dims) == len(to) and all(n in (1, m) or RUNTIME_DIM in (n, m) for n, m in pairs)


def _shapes(problem: Problem) -> Iterator[str]:
    kind = problem.kind
    dims = {name: arg.desc.dims for name, arg in problem.arguments.items()}
    data = dims.get("dst") or dims["diff_dst"]
    sources = [dims[name] for name in dims if name.startswith("src")]
    axis = int(problem.number("axis", 1))
    consistent = all(size >= RUNTIME_DIM for each in dims.values() for size in each)
    if kind in ("softmax", "shuffle") and not 0 <= axis < len(data):
        yield f"bad axis {axis}"
    if kind == "shuffle":
        group = int(problem.number("group", 1))
        consistent &= group > 0 and data[axis] % group == 0
    elif kind == "matmul":
        depths = {dims["src"][-1], dims["weights"][-2]} - {RUNTIME_DIM}
        batches = (_broadcasts(dims[name][:-2], data[:-2]) for name in ("src", "weights"))
        consistent &= len(depths) <= 1 and all(batches)
    elif kind == "binary":
        consistent &= all(_broadcasts(each, data) for each in sources)
    elif kind in ("prelu", "reduction"):
        consistent &= _broadcasts(dims.get("weights", data), dims["src"])
    elif kind == "concat":
        consistent &= len({each[:axis] + each[axis + 1 :] for each in sources}) == 1
    elif kind == "sum":
        build.sum_scales(problem)
    elif kind == "group_normalization":
        consistent &= problem.shape["g"] > 0 and len(data) > 1 and data[1] % problem.shape["g"] == 0
    elif kind in ("convolution", "deconvolution", "pooling"):
        axes = problem.shape.axes
        consistent &= len(data) > 2 and len(axes) >= len(data) - 2
        consistent &= all(min(a.kernel, a.stride, a.dilation + 1) > 0 for a in axes)
    elif kinds.of(kind).is_spatial:
        consistent &= len(data) > 1 and problem.shape.sizes.get("ls", 1) > 0
    if not consistent:
        yield f"inconsistent dimensions {problem.shape}"
