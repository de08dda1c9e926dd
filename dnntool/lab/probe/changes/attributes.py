"""Fewer or plainer post-ops, scales, zero points and biases."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from dnntool.analysis.dispatch.fixes import Effect
from dnntool.errors import NotationError
from dnntool.lab.probe.changes.change import Change, listed
from dnntool.lab.probe.changes.types import conversion_effect, quantization_of
from dnntool.model import Problem, Quantization, dtypes, kinds, layout
from dnntool.model.arguments import quantized_argument
from dnntool.model.memory import ABSENT
from dnntool.model.post_ops import Binary, PostOp, Prelu, Sum

_QUANTIZATION = {"scales": "scales", "zero_points": "zero points"}


def changes(problem: Problem) -> Iterator[Change]:
    if "dst" in problem.arguments:
        yield from _operands(problem)
        yield from _fewer_post_ops(problem)
    for field in _QUANTIZATION:
        for entry in getattr(problem.attrs, field):
            yield from _quantization(problem, field, entry)
    if len(all_of := quantization_of(problem)) > 1:
        drop = partial(_with_attrs, {"scales": (), "zero_points": ()})
        yield Change(f"drop the {listed(all_of)}", "maths", tuple(all_of), drop)
    if "bias" in problem.arguments and problem.arguments["bias"].slot is not None:
        yield from _bias(problem)
    for option in problem.attrs.options:
        rest = tuple(other for other in problem.attrs.options if other != option)
        effect: Effect = "rounding" if option[0] in ("acc-mode", "deterministic") else "maths"
        drop = partial(_with_attrs, {"options": rest})
        yield Change(f"drop the {option[0]} attribute", effect, ("options",), drop)


def _with_attrs(fields: dict[str, Any], problem: Problem) -> Problem:
    return problem.but(attrs=problem.attrs.but(**fields))


def _name(problem: Problem, index: int) -> str:
    names = [str(op).partition(":")[0] for op in problem.attrs.post_ops]
    return names[index] + (f" (number {index + 1})" if names.count(names[index]) > 1 else "")


def _masks(problem: Problem, old: int) -> Iterator[tuple[int, str, Effect]]:
    """Yields other ways to broadcast over dst. Repeating values keeps the result."""
    dims = problem["dst"].dims
    channel = 1 if kinds.of(problem.kind).has_channels else len(dims) - 1
    varying = sum(1 << dim for dim, size in enumerate(dims) if size != 1)
    shapes = {1 << channel: "one value a channel", (1 << len(dims)) - 1: "the full shape of dst"}
    for mask, words in (shapes | {0: "a single value"}).items():
        if (mask ^ old) & varying and not mask >> len(dims):
            yield mask, f"{words} (mask {mask})", "maths" if old & varying & ~mask else "same"


def _operands(problem: Problem) -> Iterator[Change]:
    dst = problem["dst"]
    for index, op in enumerate(problem.attrs.post_ops):
        name = f"the {_name(problem, index)} post-op"
        edits: list[tuple[str, Any, str, Effect]] = []
        if isinstance(op, Binary | Prelu):
            for mask, words, effect in _masks(problem, op.mask):
                edits.append(("mask", mask, f"give the operand of {name} {words}", effect))
        if isinstance(op, Binary):
            if op.dtype != "f32":
                words = f"make the operand of {name} f32 instead of {op.dtype}"
                edits.append(("dtype", "f32", words, conversion_effect(op.dtype, "f32")))
            tag = dst.tag if dst.has_layout else "any"
            if op.mask.bit_count() > 1 and op.tag not in (tag, "any"):
                edits.append(("tag", tag, f"store the operand of {name} like dst ({tag})", "same"))
        if isinstance(op, Sum):
            if op.scale != 1:
                edits.append(("scale", 1.0, f"give {name} a scale of 1", "maths"))
            if op.zero_point:
                edits.append(("zero_point", 0, f"drop the zero point of {name}", "maths"))
        for field, value, words, effect in edits:
            edit = partial(_with_operand, index, {field: value})
            yield Change(words, effect, (f"post-op {index}",), edit, is_broad=False)


def _with_operand(index: int, fields: dict[str, Any], problem: Problem) -> Problem:
    ops = list(problem.attrs.post_ops)
    if isinstance(ops[index], Binary) and "dtype" not in fields:
        fields = fields | {"strides": ()}
    ops[index] = replace(ops[index], **fields)
    return _with_attrs({"post_ops": ops}, problem)


def _fewer_post_ops(problem: Problem) -> Iterator[Change]:
    """Yields the last post-ops first, so that dropping one does not renumber the next."""
    count, dst = len(problem.attrs.post_ops), problem["dst"]
    of_dst = [name for name in quantization_of(problem) if name.endswith(" dst")]
    is_quantized = bool(of_dst) or dtypes.is_integer(dst.dtype)
    for index in reversed(range(count)):
        names = listed(_name(problem, each) for each in range(index, count))
        touches = tuple(f"post-op {each}" for each in range(index, count))
        plural = "s" if len(touches) > 1 else ""
        words = f"run the {names} post-op{plural} separately"
        if is_quantized:  # rounding to integers before them would give another result
            words += f", on an f32 dst that is converted to {dst.dtype} afterwards"
            touches += ("type of dst", *of_dst)
        effect: Effect = "same" if dst.dtype == "f32" or is_quantized else "rounding"
        yield Change(words, effect, touches, partial(_split, index, is_quantized), index == 0)
        if is_quantized or plural:
            words = f"drop the {_name(problem, index)} post-op"
            yield Change(words, "maths", touches[:1], partial(_without, index), count == 1)


def _without(index: int, problem: Problem) -> Problem:
    ops = problem.attrs.post_ops
    return _with_attrs({"post_ops": ops[:index] + ops[index + 1 :]}, problem)


def _split(index: int, is_quantized: bool, problem: Problem) -> Problem:
    kept = problem.attrs.post_ops[:index]
    if is_quantized:
        if any(isinstance(op, Sum) for op in kept):
            raise NotationError("the sum needs dst in its own type")
        if problem.arguments["dst"].slot is None or "data" in dict(problem.descs):
            raise NotationError("dst has the type of src")
        problem = problem.with_descs(dst=problem["dst"].but(dtype="f32"))
        for field in _QUANTIZATION:
            problem = _with_entry(field, "dst", None, problem)
    return _with_attrs({"post_ops": kept}, problem)


def _quantization(problem: Problem, field: str, entry: Quantization) -> Iterator[Change]:
    name = f"the {_QUANTIZATION[field]} of {quantized_argument(entry.arg, problem.arguments)}"
    others: list[tuple[Quantization | None, str, Effect]] = []
    if entry.dtype not in ("", wide := "f32" if field == "scales" else "s32"):
        others.append((replace(entry, dtype=wide), f"make {name} {wide}", "same"))
    if entry.arg == "wei" and problem.kind == "matmul":
        column = 1 << len(problem["weights"].dims) - 1
        if entry.mask != column:
            words = f"give {name} one value a column (mask {column})"
            effect: Effect = "rounding" if entry.mask else "same"
            others.append((replace(entry, mask=column, groups=()), words, effect))
    if entry.mask:
        words = f"use one value for {name} (mask 0), and quantize again"
        others.append((replace(entry, mask=0, groups=()), words, "rounding"))
    others.append((None, f"drop {name}", "maths"))
    touches = (f"{_QUANTIZATION[field]} of {entry.arg}",)
    for other, words, effect in others:
        edit = partial(_with_entry, field, entry.arg, other)
        yield Change(words, effect, touches, edit, len(quantization_of(problem)) == 1)


def _with_entry(field: str, arg: str, new: Quantization | None, problem: Problem) -> Problem:
    entries = (new if each.arg == arg else each for each in getattr(problem.attrs, field))
    return _with_attrs({field: tuple(filter(None, entries))}, problem)


def _bias(problem: Problem) -> Iterator[Change]:
    touches = ("bias", "type of bias")
    if problem.kind == "matmul" and (old := problem["bias"].mask) is not None:
        for mask, words, effect in _masks(problem, old):
            yield Change(f"give the bias {words}", effect, ("bias",), partial(_with_mask, mask))
        words = "add the bias as the first post-op (binary_add) instead"
        yield Change(words, "same", touches, partial(_bias_as_post_op, old))
    yield Change("drop the bias", "maths", touches, _without_bias)


def _with_bias(problem: Problem, mask: int | None) -> Problem:
    descs, bias = list(problem.descs), problem.arguments["bias"]
    assert bias.slot is not None
    desc = ABSENT if mask is None else bias.desc.but(mask=mask, strides=())
    descs[bias.slot] = descs[bias.slot][0], desc
    return problem.but(descs=tuple(descs))


def _with_mask(mask: int, problem: Problem) -> Problem:
    return _with_bias(problem, mask)


def _without_bias(problem: Problem) -> Problem:
    return _with_bias(problem, None)


def _bias_as_post_op(mask: int, problem: Problem) -> Problem:
    bias = problem["bias"]
    added: PostOp = Binary("binary_add", bias.dtype, mask, layout.plain(len(bias.dims)))
    return _with_attrs({"post_ops": (added, *problem.attrs.post_ops)}, _without_bias(problem))
