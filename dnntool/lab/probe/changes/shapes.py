"""Other sizes, broadcasts and algorithms."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial

from dnntool.analysis.dispatch.fixes import Effect
from dnntool.errors import NotationError
from dnntool.lab.probe.changes.change import Change
from dnntool.model import Problem, Shape, kinds, layout
from dnntool.model.post_ops import Binary, Prelu
from dnntool.model.shape import Dims, format_dims

_MULTIPLES = (4, 8, 16)


def changes(problem: Problem) -> Iterator[Change]:
    if any("runtime" in key for key, _ in problem.aux):
        words = "give the sizes at creation, with no runtime dimensions"
        yield Change(words, "same", ("runtime dimensions",), _static)
    if problem.kind in _BY_KIND:
        yield from _BY_KIND[problem.kind](problem)


def _static(problem: Problem) -> Problem:
    return problem.but(aux=tuple(item for item in problem.aux if "runtime" not in item[0]))


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _reshaped(shape: Shape, problem: Problem) -> Problem:
    if any(desc.strides for _, desc in problem.descs):
        raise NotationError("the strides belong to the old sizes")
    return problem.but(shape=shape)


def _with_sizes(sizes: dict[str, float], problem: Problem) -> Problem:
    def resized(found: re.Match[str]) -> str:
        return f"{found[1]}{sizes[found[1]]}" if found[1] in sizes else found[0]

    return _reshaped(Shape(re.sub(r"([a-z]+)-?[\d.]+", resized, problem.shape.text)), problem)


def _resize(words: str, effect: Effect, touches: str, **sizes: float) -> Change:
    return Change(words, effect, (touches,), partial(_with_sizes, sizes))


def _with_aux(values: dict[str, str], problem: Problem) -> Problem:
    return problem.but(aux=tuple((dict(problem.aux) | values).items()))


def _convolution(problem: Problem) -> Iterator[Change]:
    shape = problem.shape
    groups = shape.sizes.get("g", 1)
    inputs, outputs = shape["ic"] // groups, shape["oc"] // groups
    where = " a group" if groups > 1 else ""
    padded = ((_rounded_up(inputs, n), _rounded_up(outputs, n)) for n in _MULTIPLES)
    for ic, oc in dict.fromkeys(padded):
        if (ic, oc) != (inputs, outputs):
            words = f"pad with zeros to {ic} input and {oc} output channels{where}"
            words += f", from {inputs} and {outputs}"
            sizes: dict[str, float] = {"ic": ic * groups, "oc": oc * groups}
            yield Change(words, "same", ("channels", "group size"), partial(_with_sizes, sizes))
    if groups > 1 and (more := _rounded_up(groups, 16)) != groups:
        words = f"pad with zeros to {more} groups, from {groups}"
        sizes = {"g": more, "ic": more * inputs, "oc": more * outputs}
        yield Change(words, "same", ("channels", "groups"), partial(_with_sizes, sizes))
    if groups > 1 and inputs == 1 < outputs and problem.is_forward:
        words = f"repeat each channel of src {outputs} times, so that it is purely depthwise"
        sizes = {"g": shape["oc"], "ic": shape["oc"]}
        yield Change(words, "same", ("channels", "groups"), partial(_with_sizes, sizes))
    yield from _padding(problem)
    if problem.short_alg == "winograd":
        direct = partial(_with_aux, {"alg": f"{problem.kind}_direct"})
        yield Change("use the direct algorithm", "rounding", ("algorithm",), direct)


def _padding(problem: Problem) -> Iterator[Change]:
    axes, sizes = problem.shape.axes, dict[str, float]()
    is_transposed = problem.kind == "deconvolution"
    for name, logged in zip("dhw"[3 - len(axes) :], axes, strict=True):
        axis, side = (logged.transposed(), "o") if is_transposed else (logged, "i")
        if extra := axis.padding + max(axis.trailing_padding, 0):
            sizes |= {f"{side}{name}": axis.input + extra, f"p{name}": 0}
    if sizes:
        words = "pad src beforehand, and give the convolution no padding"
        if is_transposed:
            words = "give the deconvolution no padding, and crop dst afterwards"
        yield Change(words, "same", ("padding",), partial(_with_sizes, sizes))


def _pooling(problem: Problem) -> Iterator[Change]:
    yield from _more_channels(problem, "same")
    axes = problem.shape.axes
    if any(axis.dilation for axis in axes):
        yield _resize("drop the dilation", "maths", "window", dd=0, dh=0, dw=0)


def _more_channels(problem: Problem, effect: Effect) -> Iterator[Change]:
    channels = problem.shape.sizes.get("ic", 0)
    for count in dict.fromkeys(_rounded_up(channels, n) for n in _MULTIPLES[1:]):
        if count != channels:
            words = f"pad with zeros to {count} channels, from {channels}"
            yield _resize(words, effect, "channels", ic=count)


def _group_normalization(problem: Problem) -> Iterator[Change]:
    groups, channels = problem.shape["g"], problem.shape["ic"]
    if groups > 0 and (count := _rounded_up(channels, 16 * groups)) != channels:
        yield _resize(f"use {count // groups} channels a group", "maths", "channels", ic=count)


def _lrn(problem: Problem) -> Iterator[Change]:
    shape = problem.shape
    yield from _more_channels(problem, "same")
    if shape.sizes.get("ls") != 5:
        yield _resize("use a local size of 5", "maths", "window", ls=5)
    if shape.beta != 0.75:
        yield _resize("use a beta of 0.75", "maths", "beta", beta=0.75)
    if "within" in problem.alg:
        across = partial(_with_aux, {"alg": "lrn_across_channels"})
        yield Change("normalize across channels", "maths", ("algorithm",), across)
    elif len(shape.data) != 4:
        dims = (*shape.data[:2], math.prod(shape.data[2:]), 1)
        flat = Shape.of_data(dims, suffix=f"ls{shape['ls']}beta{shape.beta:g}")
        words = f"view the data as {format_dims(dims)}"
        yield Change(words, "same", ("channels", "window", "beta"), partial(_viewed, flat))


def _viewed(shape: Shape, problem: Problem) -> Problem:
    """Returns the problem with a shape of 4 dimensions, and its layouts at that rank."""
    descs = []
    for name, desc in problem.descs:
        if rank := layout.rank_of(desc.tag):
            tags = {layout.channels_last(rank): "acdb", layout.plain(rank): "abcd"}
            tags |= {f"aB{layout.plain(rank)[2:]}{n}b": f"aBcd{n}b" for n in _MULTIPLES}
            if desc.tag not in tags or desc.strides:
                raise NotationError(f"{desc} has no such view")
            desc = desc.but(tag=tags[desc.tag])
        descs.append((name, desc))
    return problem.but(descs=tuple(descs), shape=shape)


def _shuffle(problem: Problem) -> Iterator[Change]:
    dims, axis = problem.shape.data, int(problem.number("axis", 1))
    if axis != 1 and 0 <= axis < len(dims):
        shape = Shape.of_tensors(
            (math.prod(dims[:axis]), dims[axis], math.prod(dims[axis + 1 :]), 1)
        )

        def apply(problem: Problem) -> Problem:
            return _with_aux({"axis": "1"}, _viewed(shape, problem))

        words = f"reshape the data to {shape}, so that axis {axis} becomes the channels"
        yield Change(words, "same", ("shape",), apply)


def _with_tensors(words: str, effect: Effect, *tensors: Dims) -> Change:
    return Change(words, effect, ("shape",), partial(_reshaped, Shape.of_tensors(*tensors)))


def _matmul(problem: Problem) -> Iterator[Change]:
    (*left, m, k), (*right, _, n) = problem["src"].dims, problem["weights"].dims
    batch = problem["dst"].dims[:-2]
    if left != right:
        words = f"expand src and weights to the same batch, {format_dims(batch)}"
        yield _with_tensors(words, "same", (*batch, m, k), (*batch, k, n))
    if min(k, n) > 0 and (k % 16 or n % 16):
        k, n = _rounded_up(k, 16), _rounded_up(n, 16)
        words = f"pad with zeros until the weights are {k}x{n}"
        yield _with_tensors(words, "same", (*left, m, k), (*right, k, n))


def _broadcast(problem: Problem) -> Iterator[Change]:
    """Yields other shapes for the second input of a binary primitive or a PReLU."""
    first, second = problem.shape.tensors[:2]
    name = "src1" if problem.kind == "binary" else "weights"
    full = tuple(map(max, first, second))
    if first != full:
        yield _with_tensors(f"expand src0 to {format_dims(full)}", "same", full, second)
    by_channel = tuple(size if dim == 1 else 1 for dim, size in enumerate(full))
    for dims in dict.fromkeys([by_channel, full, (1,) * len(full)]):
        if dims != second:
            only_repeats = all(old <= new for old, new in zip(second, dims, strict=False))
            words = f"{'expand' if only_repeats else 'shrink'} {name} to {format_dims(dims)}"
            if first != full:
                words += f" and expand src0 to {format_dims(full)}"
            # Backward, the gradient of the weights would have another shape.
            effect: Effect = "same" if only_repeats and problem.is_forward else "maths"
            yield _with_tensors(words, effect, full, dims)


def _permuted(shape: Shape, problem: Problem) -> Problem:
    if any(isinstance(op, Binary | Prelu) and op.mask for op in problem.attrs.post_ops):
        raise NotationError("the mask of a post-op belongs to the old order")
    return _reshaped(shape, problem)


def _reduction(problem: Problem) -> Iterator[Change]:
    src, dst = problem["src"].dims, problem["dst"].dims
    order = sorted(range(len(src)), key=lambda dim: src[dim] != dst[dim])
    if order != sorted(order):
        moved = [tuple(dims[dim] for dim in order) for dims in (src, dst)]
        words = f"permute src to {format_dims(moved[0])}, so that the reduced dimensions come last"
        yield Change(words, "same", ("shape",), partial(_permuted, Shape.of_tensors(*moved)))
    if "norm_lp" in problem.alg:
        words = "use reduction_sum, with the powers and eps of the norm as separate steps"
        plain_sum = partial(_with_aux, {"alg": "reduction_sum", "p": "0", "eps": "0"})
        is_exact = problem["src"].dtype == problem["dst"].dtype == "f32"
        effect: Effect = "same" if is_exact else "rounding"
        if problem.attrs.post_ops:  # they would come before the root
            effect = "maths"
        yield Change(words, effect, ("algorithm",), plain_sum)


_BY_KIND: dict[str, Callable[[Problem], Iterator[Change]]] = {
    **dict.fromkeys(kinds.where(lambda kind: kind.is_convolution), _convolution),
    "batch_normalization": partial(_more_channels, effect="same"),
    "binary": _broadcast,
    "group_normalization": _group_normalization,
    "lrn": _lrn,
    "matmul": _matmul,
    "pooling": _pooling,
    "prelu": _broadcast,
    "reduction": _reduction,
    "shuffle": _shuffle,
}
