"""Changes to a problem that keep its layouts and masks in step with its shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from dnntool.model import MemoryDesc, Problem, Shape, layout, post_ops


def tensors(problem: Problem) -> list[tuple[int, str, MemoryDesc]]:
    """Return the position, logged name and descriptor of each tensor that the problem lists."""
    return [(at, name, desc) for at, (name, desc) in enumerate(problem.descs) if not desc.is_absent]


def with_tensors(problem: Problem, changed: dict[int, MemoryDesc]) -> Problem:
    descs = ((name, changed.get(at, desc)) for at, (name, desc) in enumerate(problem.descs))
    return problem.but(descs=tuple(descs))


def with_aux(problem: Problem, **values: object) -> Problem:
    return problem.but(aux=tuple((key, str(values.get(key, old))) for key, old in problem.aux))


def with_tag(desc: MemoryDesc, tag: str) -> MemoryDesc:
    return MemoryDesc(desc.dims, desc.dtype, tag, mask=desc.mask)


def tag_of(order: Sequence[int], blocks: Sequence[tuple[int, int]] = ()) -> str:
    """Return the tag for dimensions, outermost first, and blocks of (dimension, size)."""
    letters, blocked = layout.plain(len(order)), {dim for dim, _ in blocks}
    outer = "".join(letters[dim].upper() if dim in blocked else letters[dim] for dim in order)
    return outer + "".join(f"{size}{letters[dim]}" for dim, size in blocks)


def with_gaps(desc: MemoryDesc, gaps: dict[int, int]) -> MemoryDesc:
    """Return a layout with `gaps[dim]` unused elements between the steps along each dimension."""
    strides, step = [0] * len(desc.dims), 1
    for dim in reversed(desc.blocking.order):
        strides[dim] = step + gaps.get(dim, 0)
        step = strides[dim] * desc.dims[dim]
    is_dense = not any(gap and desc.dims[dim] > 1 for dim, gap in gaps.items())
    return desc.but(strides=() if is_dense else tuple(strides))


def gaps_of(desc: MemoryDesc) -> dict[int, int]:
    gaps, step = {}, 1
    for dim in reversed(desc.blocking.order):
        gaps[dim] = max(desc.strides[dim] - step, 0)
        step = desc.strides[dim] * desc.dims[dim]
    return gaps


def reshaped(problem: Problem, shape: Shape) -> Problem:
    """Return the problem with other sizes and the same rank. Strided tensors keep their gaps."""
    gaps = {at: gaps_of(desc) for at, _, desc in tensors(problem) if desc.strides}
    new = problem.but(shape=shape)
    if not gaps:
        return new
    return with_tensors(new, {at: with_gaps(new.descs[at][1], gaps[at]) for at in gaps})


def with_rank(problem: Problem, shape: Shape, dim: int, step: int) -> Problem:
    """Return the problem with a `shape` that gained (`step` 1) or lost (-1) dimension `dim`."""

    def mask(old: int) -> int:
        return old & (1 << dim) - 1 | old >> dim + max(-step, 0) << dim + max(step, 0)

    opened = {at: with_tag(desc, "any") for at, _, desc in tensors(problem)}
    new, changed = with_tensors(problem, opened).but(shape=shape), {}
    for at, _, old in tensors(problem):
        desc = new.descs[at][1]
        if len(desc.dims) == len(old.dims):
            changed[at] = old.but(strides=())
        elif not old.is_any:
            # Spatial axes come last, so grouped weights have theirs one place later.
            later = 0 if shape.tensors else len(old.dims) - len(problem.shape.data)
            changed[at] = with_tag(desc, _retagged(old.tag, dim + later, step))
        if old.mask is not None:
            changed[at] = changed.get(at, desc).but(mask=mask(old.mask))
    axis = int(problem.number("axis", 0))
    new = with_aux(with_tensors(new, changed), axis=axis + step if axis >= dim else axis)
    return _with_masks(new, mask)


def _retagged(tag: str, dim: int, step: int) -> str:
    old = layout.blocking(tag)
    order = [d + step if d >= dim else d for d in old.order if step > 0 or d != dim]
    blocks = [(d + step if d >= dim else d, n) for d, n in old.blocks if step > 0 or d != dim]
    if step > 0:
        order.insert(order.index(dim + 1) if dim + 1 in order else len(order), dim)
    return tag_of(order, blocks)


def _with_masks(problem: Problem, change: Callable[[int], int]) -> Problem:
    def changed(op: post_ops.PostOp) -> post_ops.PostOp:
        if isinstance(op, post_ops.Binary):
            return replace(op, mask=change(op.mask), tag="")
        return replace(op, mask=change(op.mask)) if isinstance(op, post_ops.Prelu) else op

    attrs = problem.attrs
    attrs = attrs.but(
        scales=[replace(each, mask=change(each.mask)) for each in attrs.scales],
        zero_points=[replace(each, mask=change(each.mask)) for each in attrs.zero_points],
        post_ops=map(changed, attrs.post_ops),
    )
    return problem.but(attrs=attrs)
