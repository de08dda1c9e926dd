"""Random types, layouts, attributes and algorithms, and whole problems made with them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from random import Random

from dnntool.checks.fuzz import edits, shapes
from dnntool.checks.fuzz.sketch import Sketch, examples_of
from dnntool.errors import NotationError
from dnntool.model import Attributes, MemoryDesc, Problem, dtypes, kinds, layout, post_ops
from dnntool.model.arguments import quantized_argument
from dnntool.model.attributes import Quantization
from dnntool.model.memory import ABSENT

_FLOATS = ("f32", "f32", "bf16", "bf16", "f16")
_BYTES = ("s8", "u8")
_WHOLE_NUMBERS = ("axis", "group")


def role(logged: str) -> str:
    """Return the name that a tensor shares with its gradient."""
    return "data" if logged == "diff" else logged.removeprefix("diff_")


@cache
def _example_types(kind: str) -> tuple[str, ...]:
    return tuple(sorted({d.dtype for each in examples_of(kind) for _, _, d in edits.tensors(each)}))


def _types(problem: Problem, rng: Random) -> Problem:
    choices: tuple[str, ...] = _FLOATS
    if problem.is_forward:  # gradients are never integers
        choices += (*_BYTES, *_BYTES, rng.choice(("s32", *_example_types(problem.kind))))
    main, is_mixed = rng.choice(choices), rng.random() < 0.4
    is_quantized = dtypes.is_integer(main) and kinds.of(problem.kind).multiplies_weights
    chosen: dict[object, str] = {}
    changed = {}
    for at, name, desc in edits.tensors(problem):
        if role(name).startswith("wei") and is_quantized:
            dtype = "s8"
        elif role(name).startswith("bia"):
            dtype = rng.choice(("f32", "f32", main))
        elif at and (is_quantized or (is_mixed and not role(name).startswith("wei"))):
            dtype = rng.choice(("f32", main, rng.choice(choices)))
        else:
            dtype = main
        key = at if problem.is_forward else role(name)
        changed[at] = desc.but(dtype=chosen.setdefault(key, dtype))
    return edits.with_tensors(problem, changed)


def _layout(rank: int, rng: Random) -> str:
    order, style = list(range(rank)), rng.random()
    if style < 0.3 or rank == 1:
        return layout.plain(rank)
    if style < 0.6:
        return layout.channels_last(rank)
    if style < 0.8:
        return edits.tag_of(order, [(1, rng.choice((4, 8, 8, 16, 16)))])
    if style < 0.87:
        return edits.tag_of([*order[:-2], rank - 1, rank - 2])
    if style < 0.94:
        return edits.tag_of(rng.sample(order, rank))
    first, second = rng.sample(range(min(rank, 3)), 2)
    size = rng.choice((4, 8, 16))
    blocks = [(first, size), (second, size), (first, rng.choice((2, 4)))]
    return edits.tag_of(order, blocks[: rng.randint(1, 3)])


@cache
def _may_be_open(kind: str) -> frozenset[str]:
    """Return the tensors that some example leaves to the implementation."""
    found = (edits.tensors(example) for example in examples_of(kind))
    return frozenset(name for each in found for _, name, desc in each if desc.is_any)


def _layouts(problem: Problem, rng: Random) -> Problem:
    if kinds.of(problem.kind).has_fixed_layouts:
        like = dict(rng.choice(examples_of(problem.kind)).descs)
        found = edits.tensors(problem)
        tags = {at: edits.with_tag(desc, like.get(name, desc).tag) for at, name, desc in found}
        return edits.with_tensors(problem, tags)
    weighted, is_mixed = kinds.of(problem.kind).multiplies_weights, rng.random() < 0.25
    all_open = weighted and rng.random() < 0.3
    by_rank: dict[int, str] = {}
    changed = {}
    for at, name, desc in edits.tensors(problem):
        rank, is_weights = len(desc.dims), role(name).startswith("wei")
        chance = 0.7 if is_weights else 0.0 if weighted or not at else 0.3
        if role(name).startswith("bia"):
            continue
        if all_open or (name in _may_be_open(problem.kind) and rng.random() < chance):
            changed[at] = edits.with_tag(desc, "any")
            continue
        tag = _layout(rank, rng)
        is_own = is_mixed or kinds.of(problem.kind).only_moves_data or (weighted and is_weights)
        changed[at] = edits.with_tag(desc, tag if is_own else by_rank.setdefault(rank, tag))
    return edits.with_tensors(problem, changed)


def _strides(problem: Problem, rng: Random) -> Problem:
    changed = {}
    for at, _, desc in edits.tensors(problem):
        if desc.has_layout and desc.tag.islower() and len(desc.dims) > 1 and rng.random() < 0.5:
            dim = rng.choice(desc.blocking.order[:-1])
            changed[at] = edits.with_gaps(desc, {dim: rng.choice((2, 4, 6, 16))})
    return edits.with_tensors(problem, changed)


def _mask(rank: int, rng: Random) -> int:
    everything = (1 << rank) - 1
    return rng.choice((0, 2, 2, 1 << rank - 1, everything, rng.randint(0, everything))) & everything


def _post_op(dst: MemoryDesc, rng: Random, may_sum: bool) -> post_ops.PostOp:
    style, rank = rng.random(), len(dst.dims)
    if style < 0.2 and may_sum:
        zero_point = rng.choice((0, 0, 2)) if dst.dtype in _BYTES else 0
        return post_ops.Sum(rng.choice((1.0, 0.5, 2.0)), zero_point)
    if style < 0.5:
        like = rng.choice([e for e in examples_of("eltwise") if not e.alg.endswith("_bwd")])
        return post_ops.Eltwise(like.alg, like.number("alpha", 0), like.number("beta", 0))
    if style < 0.6:
        return post_ops.Prelu(_mask(rank, rng))
    alg = rng.choice([e.alg for e in examples_of("binary") if "src2" not in e.arguments])
    tag = rng.choice(("", layout.channels_last(rank), dst.tag if dst.has_layout else ""))
    dtype, mask = rng.choice(("f32", "f32", "f32", "bf16", *_BYTES)), _mask(rank, rng)
    return post_ops.Binary(alg, dtype, mask, tag if mask.bit_count() > 1 else "")


def _post_ops(problem: Problem, rng: Random) -> Problem:
    if not problem.is_forward or "dst" not in problem.arguments:
        return problem
    chain: list[post_ops.PostOp] = []
    for _ in range(rng.choice((0, 1, 1, 1, 2, 2, 3))):
        may_sum = not any(isinstance(op, post_ops.Sum) for op in chain)
        chain.append(_post_op(problem["dst"], rng, may_sum))
    return problem.but(attrs=problem.attrs.but(post_ops=chain))


@cache
def _quantized(kind: str, field: str) -> dict[str, bool]:
    """Map the arguments with scales, or zero points, in some example to whether they may vary."""
    entries = [each for example in examples_of(kind) for each in getattr(example.attrs, field)]
    by_channel = field == "zero_points" and kinds.of(kind).is_convolution
    return {e.arg: by_channel or any(o.mask for o in entries if o.arg == e.arg) for e in entries}


def _quantization(problem: Problem, rng: Random) -> Problem:
    if not problem.is_forward:
        return problem
    kind = kinds.of(problem.kind)
    found: dict[str, list[Quantization]] = {"scales": [], "zero_points": []}
    for field, entries in found.items():
        for arg, may_vary in _quantized(problem.kind, field).items():
            target = problem.arguments.get(quantized_argument(arg, problem.arguments))
            if not target or rng.random() < 0.5:
                continue
            if field == "zero_points" and not dtypes.is_integer(target.desc.dtype):
                continue
            rank = len(target.desc.dims)
            channels = 2 if kind.has_channels and rank > 1 else 1 << rank - 1
            if arg == "wei" and kind.has_channels:  # output channels, with their groups
                channels = 3 if rank > len(problem["src"].dims) else 1
            varies = may_vary and rng.random() < 0.5
            entries.append(Quantization(arg, channels if varies else 0))
    return problem.but(attrs=problem.attrs.but(**found))


def _no_attributes(problem: Problem, rng: Random) -> Problem:
    return problem.but(attrs=Attributes())


def _math_mode(problem: Problem, rng: Random) -> Problem:
    if not kinds.of(problem.kind).is_compute_heavy:
        return problem
    return problem.but(attrs=problem.attrs.but(fpmath=rng.choice(("bf16", "f16", "tf32"))))


def _direction(problem: Problem, rng: Random) -> Problem:
    if not problem.prop.startswith("forward"):
        return problem
    return problem.but(prop=rng.choice(("forward_inference", "forward_training")))


def without_bias(problem: Problem) -> Problem:
    found = (at for at, name, _ in edits.tensors(problem) if role(name).startswith("bia"))
    return edits.with_tensors(problem, dict.fromkeys(found, ABSENT))


def _parameters(problem: Problem, rng: Random) -> Problem:
    """Halve or double numbers such as alpha, and leave out some of the flags."""
    values: dict[str, object] = {"flags": "".join(f for f in problem.flags if rng.random() < 0.7)}
    for key, text in problem.aux:
        with suppress(ValueError):
            if key not in _WHOLE_NUMBERS:
                values[key] = f"{float(text) * rng.choice((0.5, 1, 2)):g}"
    return edits.with_aux(problem, **values)


# Each with how often it applies to a new problem. Later ones depend on earlier ones.
_VARIATIONS: tuple[tuple[Callable[[Problem, Random], Problem], float], ...] = (
    (_direction, 0.5),
    (_parameters, 0.3),
    (lambda problem, _: without_bias(problem), 0.3),
    (_no_attributes, 0.2),
    (_types, 0.6),
    (_layouts, 0.75),
    (_strides, 0.08),
    (_quantization, 0.3),
    (_post_ops, 0.45),
    (_math_mode, 0.05),
)


def generate(kind: str, rng: Random, scale: float = 1, like: Sketch | None = None) -> Sketch:
    """Return a valid problem of a kind. One that is `like` another differs from it in less."""
    for _ in range(100):
        with suppress(NotationError):
            sketch = _varied(like or Sketch.of(rng.choice(examples_of(kind))), rng, scale, like)
            if sketch.is_valid:
                return sketch
    return Sketch.of(rng.choice(examples_of(kind)))


def _varied(sketch: Sketch, rng: Random, scale: float, like: Sketch | None) -> Sketch:
    share = 0.35 if like else 1.0
    if rng.random() < 0.55 * share:
        sketch = shapes.vary_rank(sketch, rng)
    if rng.random() < 0.5 * share:
        sketch = shapes.vary_broadcast(sketch, rng)
    resize = shapes.vary_one_size if like and rng.random() < 0.4 else shapes.vary_sizes
    sketch = shapes.vary_axis(shapes.fitted(resize(sketch, rng, scale), rng, scale), rng)
    problem = sketch.problem
    for vary, chance in _VARIATIONS:
        if rng.random() < chance * share:
            problem = vary(problem, rng)
    return sketch.showing(problem)
