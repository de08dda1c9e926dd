"""What each kind of primitive reads and writes, worked out from the fields of a verbose line.

A line names fewer tensors than a primitive takes (`data` stands for source and destination),
and in a backward pass `src` may stand for its gradient. Arguments have unambiguous names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from dnntool.errors import NotationError
from dnntool.model import layout, post_ops
from dnntool.model.memory import MemoryDesc
from dnntool.model.shape import RUNTIME_DIM, Dims

if TYPE_CHECKING:
    from dnntool.model.problem import Problem

Role = Literal["in", "out", "inout"]

_MAX_SOURCES = 1024  # DNNL_ARG_MULTIPLE_DST - DNNL_ARG_MULTIPLE_SRC


@dataclass(frozen=True)
class Argument:
    name: str
    desc: MemoryDesc
    role: Role  # inout: a destination under a sum post-op
    slot: int | None = None  # the entry of `Problem.descs` that sets its type and layout

    @property
    def is_read(self) -> bool:
        return self.role != "out"

    @property
    def is_written(self) -> bool:
        return self.role != "in"


class _Collector:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.found: dict[str, Argument] = {}

    def slot(self, logged: str, nth: int = 0) -> int | None:
        """`logged` lists the names that the generations use, newest first."""
        for name in logged.split():
            slots = [i for i, (n, d) in enumerate(self.problem.descs) if n == name]
            if slots and not self.problem.descs[slots[0]][1].is_absent:
                return slots[min(nth, len(slots) - 1)]
        return None

    def desc(self, logged: str) -> MemoryDesc | None:
        slot = self.slot(logged)
        return None if slot is None else self.problem.descs[slot][1]

    def add(self, name: str, role: Role, dims: Dims, logged: str = "", nth: int = 0) -> None:
        slot = self.slot(logged, nth)
        if slot is None:
            self.found[name] = Argument(name, MemoryDesc.plain(dims), role)
            return
        desc = self.problem.descs[slot][1]
        # Old versions print a height of 1 for 1-D data.
        while len(dims) > (layout.rank_of(desc.tag) or len(dims)) >= 2 and dims[2] == 1:
            dims = dims[:2] + dims[3:]
        self.found[name] = Argument(name, desc.but(dims=dims), role, slot)

    def add_data(self, src: Dims, dst: Dims) -> None:
        """For kinds whose backward pass prints the gradients under the forward names."""
        if self.problem.is_forward:
            self.add("src", "in", src, "src data")
            self.add("dst", "out", dst, "dst data")
        else:
            self.add("diff_dst", "in", dst, "diff_dst dst diff data")
            self.add("diff_src", "out", src, "diff_src src diff data")


def _masked(dims: Dims, mask: int) -> Dims:
    return tuple(size if mask >> dim & 1 else 1 for dim, size in enumerate(dims))


def _broadcast(*tensors: Dims) -> Dims:
    if len({len(dims) for dims in tensors}) != 1:
        raise NotationError("the sources differ in rank")
    return tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*tensors, strict=True))


def _tensors(problem: Problem, count: int) -> tuple[Dims, ...]:
    if len(problem.shape.tensors) < count:
        raise NotationError(
            f"{problem.kind} needs {count} lists of dimensions, not {problem.shape.text[:200]!r}"
        )
    return problem.shape.tensors


def _weighted(args: _Collector, src: Dims, weights: Dims, dst: Dims) -> None:
    if args.problem.prop == "backward_weights":
        args.add("src", "in", src, "src")
        args.add("diff_dst", "in", dst, "diff_dst dst")
        args.add("diff_weights", "out", weights, "diff_wei wei")
        if args.desc("diff_bia bia"):
            args.add("diff_bias", "out", dst[1:2], "diff_bia bia")
        return
    args.add_data(src, dst)
    args.add("weights", "in", weights, "wei")
    if args.problem.is_forward and args.desc("bia"):
        args.add("bias", "in", dst[1:2], "bia")


def _convolution(args: _Collector) -> None:
    shape = args.problem.shape
    groups, kernel = shape.sizes.get("g", 1), tuple(axis.kernel for axis in shape.axes)
    if groups < 1 or shape["ic"] % groups or shape["oc"] % groups:
        raise NotationError(f"{groups} groups do not divide the channels of {shape.text[:200]!r}")
    src, weights = args.desc("src"), args.desc("wei")
    ranks = [layout.rank_of(desc.tag) if desc else None for desc in (src, weights)]
    # Up to 2.2, g1 is printed whether or not the weights have a group dimension.
    grouped = "g" in shape.sizes and (groups > 1 or None in ranks or ranks[0] != ranks[1])
    dims = (groups,) * grouped + (shape["oc"] // groups, shape["ic"] // groups, *kernel)
    dst = (shape["mb"], shape["oc"], *(axis.output for axis in shape.axes))
    _weighted(args, shape.data, dims, dst)


def _inner_product(args: _Collector) -> None:
    shape = args.problem.shape
    _weighted(args, shape.data, (shape["oc"], *shape.data[1:]), (shape["mb"], shape["oc"]))


def _matmul(args: _Collector) -> None:
    shape = args.problem.shape
    if "m" in shape.sizes:
        batch = (shape["b"],) if "b" in shape.sizes else ()
        src, weights = (*batch, shape["m"], shape["k"]), (*batch, shape["k"], shape["n"])
    else:
        src, weights = _tensors(args.problem, 2)[:2]
    if min(len(src), len(weights)) < 2:
        raise NotationError(f"matmul needs matrices, not {shape.text[:200]!r}")
    dst = (*_broadcast(src[:-2], weights[:-2]), src[-2], weights[-1])
    args.add("src", "in", src, "src src_a")
    args.add("weights", "in", weights, "wei src_b")
    if bias := args.desc("bia"):
        mask = 1 << len(dst) - 1 if bias.mask is None else bias.mask
        args.add("bias", "in", _masked(dst, mask), "bia")
    args.add("dst", "out", dst, "dst")


def _windowed(args: _Collector) -> None:
    shape = args.problem.shape
    if shape.tensors:  # resampling up to 2.2
        src, dst = _tensors(args.problem, 2)[:2]
    else:
        src, dst = shape.data, (*shape.data[:2], *(axis.output for axis in shape.axes))
    args.add_data(src, dst)


def _normalization(args: _Collector) -> None:
    problem, dims, flags = args.problem, args.problem.shape.data, args.problem.flags
    if problem.kind == "layer_normalization":
        stats, channels = dims[:-1] or (1,), dims[-1:]
    elif problem.kind == "group_normalization":
        stats, channels = (dims[0], problem.shape["g"]), dims[1:2]
    else:
        stats = channels = dims[1:2] or dims
    args.add_data(dims, dims)
    args.add("src", "in", dims, "src data")
    if "A" in flags and problem.is_forward:
        args.add("src1", "in", dims, "data")
    elif "A" in flags:
        args.add("diff_src1", "out", dims, "diff")
    given = "G" in flags or not problem.is_forward
    if given or problem.prop == "forward_training":
        for name in ["variance"] if "M" in flags else ["mean", "variance"]:
            args.add(name, "in" if given else "out", stats, "stats")
    for flag, name in ("C", "scale"), ("H", "shift"):
        if flag in flags and (problem.is_forward or name == "scale"):
            args.add(name, "in", channels, name)
        if flag in flags and problem.prop == "backward":
            args.add(f"diff_{name}", "out", channels, f"diff_{name}")


def _elementwise(args: _Collector) -> None:
    problem, dims = args.problem, args.problem.shape.data
    args.add_data(dims, dims)
    if problem.is_forward or problem.kind == "shuffle":
        return
    if problem.kind.endswith("softmax") or problem.alg.endswith("_use_dst_for_bwd"):
        args.add("dst", "in", dims, "dst data")
    else:
        args.add("src", "in", dims, "data")


def _prelu(args: _Collector) -> None:
    dims, weights = _tensors(args.problem, 2)[:2]
    args.add_data(dims, dims)
    args.add("src", "in", dims, "data")
    args.add("weights", "in", weights, "wei")
    if not args.problem.is_forward:
        args.add("diff_weights", "out", weights, "diff_wei")


def _reduction(args: _Collector) -> None:
    args.add_data(*_tensors(args.problem, 2)[:2])


def _reorder(args: _Collector) -> None:
    args.add_data(args.problem.shape.data, args.problem.shape.data)


def _many_sources(args: _Collector) -> None:
    problem = args.problem
    tensors = _tensors(problem, 1)
    count = sum(name == "src" for name, _ in problem.descs)
    if problem.kind == "sum":
        count = min(int(problem.number("num", count)), _MAX_SOURCES)
        sources, dst = tensors[:1] * count, tensors[0]
    elif problem.kind == "binary":
        sources = _tensors(problem, 2)[: 3 if problem.alg == "binary_select" else 2]
        dst = _broadcast(*sources)
    else:
        sources, axis = _tensors(problem, max(count, 1))[:count], int(problem.number("axis", 1))
        if not sources or not all(0 <= axis < len(dims) for dims in sources):
            raise NotationError(f"concat axis {axis} is not in {problem.shape.text[:200]!r}")
        dst = (*sources[0][:axis], sum(d[axis] for d in sources), *sources[0][axis + 1 :])
    for nth, dims in enumerate(sources):
        args.add(f"src{nth}", "in", dims, "src", nth)
    args.add("dst", "out", dst, "dst")


_BY_KIND: dict[str, Callable[[_Collector], None]] = {
    **dict.fromkeys(["convolution", "deconvolution"], _convolution),
    **dict.fromkeys(["matmul", "gemm", "gemm_api", "brgemm"], _matmul),
    **dict.fromkeys(["pooling", "resampling"], _windowed),
    **dict.fromkeys([f"{n}_normalization" for n in ("batch", "group", "layer")], _normalization),
    **dict.fromkeys(["eltwise", "lrn", "softmax", "logsoftmax", "shuffle"], _elementwise),
    **dict.fromkeys(["binary", "concat", "sum"], _many_sources),
    **dict.fromkeys(["reorder", "transform"], _reorder),
    "inner_product": _inner_product,
    "prelu": _prelu,
    "reduction": _reduction,
}
KNOWN_KINDS = frozenset([*_BY_KIND, "rnn", "sdpa", "gated_mlp", "zero_pad"])


def quantized_argument(logged: str, names: dict[str, Argument]) -> str:
    """The argument that an attribute's `src0`, `wei` or `msrc1` refers to."""
    name = {"wei": "weights", "src": "src0"}.get(logged, logged.removeprefix("m"))
    return "src" if name == "src0" and name not in names else name


def _of_attributes(problem: Problem, found: dict[str, Argument]) -> Iterator[Argument]:
    attrs = problem.attrs
    for prefix, entries, dtype in (
        ("scales", attrs.scales, "f32"),
        ("zero_points", attrs.zero_points, "s32"),
    ):
        for entry in entries:
            if target := found.get(quantized_argument(entry.arg, found)):
                dims = _masked(target.desc.dims, entry.mask)
                groups = ((1,) * len(dims) + entry.groups)[len(entry.groups) :]
                dims = tuple(
                    n if n == RUNTIME_DIM else -(-n // max(group, 1))
                    for n, group in zip(dims, groups, strict=True)
                )
                desc = MemoryDesc.plain(dims, entry.dtype or dtype)
                yield Argument(f"{prefix}_{target.name}", desc, "in")
    if "dst" not in found:
        return
    dst = found["dst"].desc.dims
    for index, op in enumerate(attrs.post_ops):
        if isinstance(op, post_ops.Binary):
            tag = op.tag if layout.rank_of(op.tag) == len(dst) else layout.plain(len(dst))
            desc = MemoryDesc(_masked(dst, op.mask), op.dtype, tag, op.strides)
        elif isinstance(op, post_ops.Prelu):
            desc = MemoryDesc(_masked(dst, op.mask), "f32", layout.channels_last(len(dst)))
        else:
            continue
        yield Argument(f"post_op{index}", desc, "in")


def arguments_of(problem: Problem) -> dict[str, Argument]:
    """Inputs first. A workspace is left out: its form is up to the implementation."""
    if problem.kind not in _BY_KIND:
        raise NotationError(f"the tensors of {problem.kind[:40]!r} primitives are not modelled")
    args = _Collector(problem)
    _BY_KIND[problem.kind](args)
    found = args.found
    if "dst" in found and any(isinstance(op, post_ops.Sum) for op in problem.attrs.post_ops):
        found["dst"] = Argument("dst", found["dst"].desc, "inout", found["dst"].slot)
    everything = [*found.values(), *_of_attributes(problem, found)]
    return {arg.name: arg for arg in sorted(everything, key=lambda arg: arg.is_written)}
