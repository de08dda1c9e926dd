"""Random sizes, windows, ranks and broadcasts."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache
from random import Random

from dnntool.checks.fuzz import edits
from dnntool.checks.fuzz.sketch import Sketch, examples_of
from dnntool.errors import NotationError
from dnntool.model import Problem
from dnntool.model.shape import Axis

_BLOCKS = (4, 8, 16, 16, 32, 64)
_USUAL_ELEMENTS, _FLOPS_PER_ELEMENT, _FLOPS_PER_TAP = 12_000, 100, 10


def _size(rng: Random, scale: float) -> int:
    """Draw a size that is tiny, on or beside a multiple of a vector's length, or anything."""
    style = rng.random()
    if style < 0.35:
        return rng.choice((1, 1, 2, 2, 3, 4, 5, 7))
    if style < 0.75:
        blocks = round((4 * scale) ** rng.random())
        return max(rng.choice(_BLOCKS) * blocks + rng.choice((-1, 0, 0, 0, 1, 3)), 1)
    return max(round((300 * scale) ** rng.random()), 1)


def _window(rng: Random, scale: float, has_kernel: bool, is_pointwise: bool) -> Axis:
    size = max(round((40 * math.sqrt(scale)) ** rng.random()), 1)
    if not has_kernel:
        return Axis(size, rng.choice((size, 2 * size, -(-size // 2), rng.randint(1, 2 * size + 3))))
    stride = rng.choice((1, 1, 1, 2, 2, 3, 4))
    axis = Axis(size, 0, 1 if is_pointwise else rng.choice((1, 2, 3, 3, 3, 4, 5, 7)), stride)
    if axis.kernel > 1 and rng.random() < 0.2:
        axis = axis._replace(dilation=rng.randint(1, 3))
    before = rng.choice((0, axis.extent // 2, rng.randrange(axis.extent)))
    after = rng.choice((before, before, rng.randrange(axis.extent)))
    size = max(size, axis.extent - before - after)
    output = (size + before + after - axis.extent) // stride + 1
    return axis._replace(input=size, output=output, padding=before)


def vary_sizes(sketch: Sketch, rng: Random, scale: float) -> Sketch:
    sketch = sketch.resized({name: _size(rng, scale) for name in sketch.sizes})
    if count := len(sketch.windows):
        is_pointwise = rng.random() < 0.25
        axes = [_window(rng, scale, sketch.has_kernel, is_pointwise) for _ in range(count)]
        sketch = sketch.with_windows(axes[:1] * count if rng.random() < 0.25 else axes)
    return sketch


def vary_one_size(sketch: Sketch, rng: Random, scale: float) -> Sketch:
    names = list(sketch.sizes)
    return sketch.resized({rng.choice(names): _size(rng, scale)}) if names else sketch


def fitted(sketch: Sketch, rng: Random, scale: float) -> Sketch:
    """Shorten sizes until the problem is quick to check. One in eight may be larger."""
    limit = _USUAL_ELEMENTS * scale * rng.choice((0.1, 0.1, 0.3, 0.3, 1, 1, 1, 5))
    while (excess := _cost(sketch.problem) / limit) > 1:
        sizes = {name: size for name, size in sketch.sizes.items() if size > 1}
        axes = list(sketch.windows)
        long = [at for at, axis in enumerate(axes) if axis.output > 1]
        if not sizes and not long:
            break
        pick, divisor = rng.randrange(len(sizes) + len(long)), min(max(excess, 2), 8)
        if pick < len(long):
            axis = axes[long[pick]]
            axes[long[pick]] = shortened(axis, int(axis.output / divisor) or 1, sketch.has_kernel)
            sketch = sketch.with_windows(axes)
        else:
            name = list(sizes)[pick - len(long)]
            sketch = sketch.resized({name: int(sizes[name] / divisor) or 1})
    return sketch


def shortened(axis: Axis, output: int, has_kernel: bool) -> Axis:
    """Return an axis with fewer outputs, and the same padding or the same ratio of sizes."""
    if has_kernel:
        size = axis.input - (axis.output - output) * axis.stride
    else:
        size = axis.input * output // axis.output
    return axis._replace(input=max(size, 1), output=output)


def _cost(problem: Problem) -> float:
    elements = max(argument.desc.elements for argument in problem.arguments.values())
    axes = problem.shape.axes
    taps = math.prod(axis.kernel for axis in axes)
    if size := problem.shape.sizes.get("ls"):  # its gradient has a window for each tap
        taps = size ** (max(len(axes), 1) * (1 if problem.is_forward else 2))
    work = problem.flops or elements * taps * _FLOPS_PER_TAP
    return max(elements, work / _FLOPS_PER_ELEMENT)


def vary_rank(sketch: Sketch, rng: Random) -> Sketch:
    """Add or remove dimensions to reach a random rank, as far as the kind allows."""
    rank = rng.choice((1, 2, 2, 3, 3, 4, 4, 5, 5, 6))
    shape = sketch.problem.shape
    has_rank = shape.tensors or "ic" in shape.sizes
    for _ in range(abs(rank - len(shape.data)) if has_rank else 0):
        with suppress(NotationError, IndexError):
            if rank < len(sketch.problem.shape.data):
                other = sketch.without_dim(rng.choice(sketch.removable_dims))
            else:
                other = sketch.with_dim(rng.choice([0, *sketch.shared_dims]))
            sketch = other if other.is_valid else sketch
    return sketch


@cache
def broadcasting_tensors(kind: str) -> tuple[int, ...]:
    """Return the tensors that have a size of 1 in some example, where others have more."""
    found = set()
    for example in examples_of(kind):
        lists = example.shape.tensors
        for dim in Sketch.of(example).shared_dims:
            if max(dims[dim] for dims in lists) > 1:
                found |= {at for at, dims in enumerate(lists) if dims[dim] == 1}
    return tuple(sorted(found))


def vary_broadcast(sketch: Sketch, rng: Random) -> Sketch:
    if candidates := broadcasting_tensors(sketch.problem.kind):
        tensor = rng.choice([*candidates, *candidates[-1:] * 3])
        for dim in sketch.shared_dims:
            sketch = sketch.with_broadcast(tensor, dim, rng.random() < 0.5)
    return sketch


def vary_axis(sketch: Sketch, rng: Random) -> Sketch:
    """Pick another axis where every dimension could be it, and a group size that divides it."""
    problem = sketch.problem
    if "axis" not in dict(problem.aux):
        return sketch
    dims, axis = problem.shape.data, int(problem.number("axis", 0))
    if len(sketch.shared_dims) == len(dims):
        axis = rng.choice((axis, len(dims) - 1, rng.randrange(len(dims))))
    group = rng.choice([n for n in range(1, dims[axis] + 1) if dims[axis] % n == 0])
    return sketch.showing(edits.with_aux(problem, axis=axis, group=group))
