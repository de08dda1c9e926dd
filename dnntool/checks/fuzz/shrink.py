"""Makes a failing case as simple as it can be while it still fails."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from dnntool.checks.fuzz import edits
from dnntool.checks.fuzz.scout import Case
from dnntool.checks.fuzz.shapes import broadcasting_tensors, shortened
from dnntool.checks.fuzz.sketch import Sketch, examples_of
from dnntool.checks.fuzz.variations import without_bias
from dnntool.errors import NotationError
from dnntool.model import Attributes, MemoryDesc, Problem, layout, post_ops
from dnntool.model.shape import Axis

T = TypeVar("T")
# Something to simplify, and what it could become, simplest first.
Moves = Iterator[tuple[Hashable, Iterable[T]]]

_LADDER = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129)
_TYPES = ("f32", "bf16", "s8", "u8", "f16", "s32")
_POST_OPS = (
    post_ops.Eltwise("eltwise_relu"),
    post_ops.Eltwise("eltwise_linear", 2.0, 1.0),
    post_ops.Binary("binary_add"),
)


def shrink(case: Case, fails: Callable[[Case], bool], best_isa: str) -> Case:
    """Return a case that fails, and that no single step makes simpler.

    A crash costs a new worker and a pass costs little, so the boldest steps are tried first.
    """
    tried = {_identity(case)}

    def is_better(other: Case) -> bool:
        if _identity(other) in tried or not other.sketch.is_valid:
            return False
        tried.add(_identity(other))
        return fails(other)

    start = None
    while start is not case:
        start, done = case, set[Hashable]()
        while move := next((m for m in _moves(case, best_isa) if m[0] not in done), None):
            done.add(move[0])
            case = next(filter(is_better, move[1]), case)
    return case


def _identity(case: Case) -> Hashable:
    return str(case.problem), case.isa, case.threads


def _before(value: T, order: Iterable[T]) -> list[T]:
    """Return the values that come before `value`, or all if it is not among them."""
    listed = list(dict.fromkeys(order))
    return listed[: listed.index(value)] if value in listed else listed


def _smaller(size: int) -> list[int]:
    steps = {*_LADDER, size // 2, size * 3 // 4, size - 16, size - 8, size - 1}
    return sorted(n for n in steps if 0 < n < size)


def _moves(case: Case, best_isa: str) -> Moves[Case]:
    def moved(sketch: Sketch) -> Case:
        return replace(case, sketch=sketch)

    # Sizes come first, since they make every later try quick.
    sizes = case.sketch.sizes
    capped = ({name: min(n, most) for name, n in sizes.items()} for most in (1, 2, 3, 17))
    yield "sizes", map(moved, map(case.sketch.resized, capped))
    yield "threads", (replace(case, threads=n) for n in range(1, min(case.threads or 0, 4)))
    for name, problems in _attribute_moves(case.problem):
        yield name, map(moved, map(case.sketch.showing, problems))
    for name, sketches in _shape_moves(case.sketch):
        yield name, map(moved, sketches)
    for name, problems in _form_moves(case.problem):
        yield name, map(moved, map(case.sketch.showing, problems))
    yield "isa", [replace(case, isa=best_isa)]


def _attribute_moves(problem: Problem) -> Moves[Problem]:
    attrs = problem.attrs

    def with_entries(field: str, at: int, entries: Iterable[object]) -> Problem:
        old = getattr(attrs, field)
        return problem.but(attrs=attrs.but(**{field: (*old[:at], *entries, *old[at + 1 :])}))

    def bare() -> Iterator[Problem]:
        yield without_bias(problem.but(attrs=Attributes()))
        yield problem.but(attrs=Attributes())
        yield problem.but(attrs=Attributes(post_ops=attrs.post_ops))

    yield "attributes", bare()
    yield "bias", map(without_bias, [problem])
    if attrs.fpmath != "strict":
        yield "fpmath", [problem.but(attrs=attrs.but(fpmath="strict"))]
    for field in "post_ops", "scales", "zero_points":
        for at, entry in enumerate(getattr(attrs, field)):
            simpler = _simpler_post_ops(entry) if field == "post_ops" else [replace(entry, mask=0)]
            choices = [[], *([each] for each in simpler)]
            yield (field, entry), map(partial(with_entries, field, at), choices)


def _simpler_post_ops(op: post_ops.PostOp) -> list[post_ops.PostOp]:
    simpler = _before(op, _POST_OPS)
    if isinstance(op, post_ops.Sum):
        simpler += [post_ops.Sum(), post_ops.Sum(op.scale), post_ops.Sum(1.0, op.zero_point)]
    if isinstance(op, post_ops.Binary | post_ops.Prelu):
        masks = [0, *(1 << bit for bit in range(op.mask.bit_length()) if op.mask >> bit & 1)]
        simpler += [post_ops.Binary("binary_add", mask=mask) for mask in (*masks, op.mask)]
        simpler += [replace(op, mask=mask) for mask in masks]
    if isinstance(op, post_ops.Binary):
        simpler += [replace(op, alg="binary_add"), replace(op, dtype="f32"), replace(op, tag="")]
    return simpler


def _shape_moves(sketch: Sketch) -> Moves[Sketch]:
    def without(dim: int) -> Iterator[Sketch]:
        with suppress(NotationError):
            yield sketch.without_dim(dim)

    def resized(name: str, size: int) -> Sketch:
        return sketch.resized({name: size})

    def with_axis(at: int, axis: Axis) -> Sketch:
        return sketch.with_windows([*sketch.windows[:at], axis, *sketch.windows[at + 1 :]])

    problem = sketch.problem
    if group := int(problem.number("group", 0)):
        yield "group", (sketch.showing(edits.with_aux(problem, group=n)) for n in _smaller(group))
    for dim in reversed(sketch.removable_dims):
        yield ("dim", dim), without(dim)
    for name, size in sketch.sizes.items():
        yield ("size", name), map(partial(resized, name), _smaller(size))
    for at, axis in enumerate(sketch.windows):
        for part, axes in _axis_moves(axis, sketch.has_kernel):
            yield (part, at), (with_axis(at, a) for a in axes if min(a.input, a.output) > 0)
    for tensor in broadcasting_tensors(problem.kind):
        for dim in sketch.shared_dims:
            yield ("full", tensor, dim), map(sketch.with_broadcast, [tensor], [dim], [False])


def _axis_moves(axis: Axis, has_kernel: bool) -> Moves[Axis]:
    def refitted(**changes: int) -> Iterator[Axis]:
        """Yield the changed window with the outputs that it had, and then with the inputs."""
        new = axis._replace(**changes)
        for after in 0, min(axis.trailing_padding, new.extent - 1):
            size = min(new.input + new.trailing_padding - after, axis.input)
            yield new._replace(input=size)
        yield new._replace(output=(new.input + new.padding - new.extent) // new.stride + 1)

    yield "axis", [Axis(1, 1)]
    yield "output", (shortened(axis, size, has_kernel) for size in _smaller(axis.output))
    if has_kernel:
        for name, least in ("dilation", 0), ("padding", 0), ("stride", 1), ("kernel", 1):
            values = range(least, getattr(axis, name))
            yield name, (each for value in values for each in refitted(**{name: value}))
    yield "input", (axis._replace(input=size) for size in _smaller(axis.input))


def _simple_tags(desc: MemoryDesc) -> list[str]:
    rank = len(desc.dims)
    blocked = [edits.tag_of(range(rank), [(1, size)]) for size in (16, 8) if rank > 1]
    return [layout.plain(rank), "any", layout.channels_last(rank), *blocked]


def _form_moves(problem: Problem) -> Moves[Problem]:
    listed = edits.tensors(problem)

    def retyped(places: list[int], dtype: str) -> Problem:
        changed = {at: problem.descs[at][1].but(dtype=dtype) for at in places}
        return edits.with_tensors(problem, changed)

    def retagged(places: list[int], tag: str) -> Problem:
        changed = {at: edits.with_tag(problem.descs[at][1], tag) for at in places}
        return edits.with_tensors(problem, changed)

    yield "f32", map(retyped, [[at for at, _, _ in listed]], ["f32"])
    for at, name, desc in listed:
        same_type = [other for other, _, each in listed if each.dtype == desc.dtype]
        alike = ((other, each) for other, _, each in listed if len(each.dims) == len(desc.dims))
        same_tag = [other for other, each in alike if each.tag == desc.tag]
        tags = _before(desc.tag, _simple_tags(desc))
        if desc.strides:
            tags.append(desc.tag)
        if not any(dict(e.descs).get(name, desc).is_any for e in examples_of(problem.kind)):
            tags = [tag for tag in tags if tag != "any"]
        for together, types, layouts in (True, same_type, same_tag), (False, [at], [at]):
            yield ("type", at, together), map(partial(retyped, types), _before(desc.dtype, _TYPES))
            yield ("tag", at, together), map(partial(retagged, layouts), tags)
    for flag in problem.flags:
        yield ("flag", flag), [edits.with_aux(problem, flags=problem.flags.replace(flag, ""))]
    if problem.prop == "forward_training":
        yield "prop", [problem.but(prop="forward_inference")]
    yield "algorithm", _with_earlier_algorithms(problem)


def _with_earlier_algorithms(problem: Problem) -> Iterator[Problem]:
    """Yield the problem with the first algorithms of its kind, if they take the same tensors."""
    examples = {each.alg: each for each in reversed(examples_of(problem.kind))}
    order = (each.alg for each in examples_of(problem.kind))
    for alg in _before(problem.alg, order)[:3]:
        values = {key: value for key, value in examples[alg].aux if key not in ("axis", "flags")}
        other = edits.with_aux(problem, **values)
        with suppress(NotationError):
            if other.arguments == problem.arguments:
                yield other
