"""Matmul, inner product and convolution, in every direction, as one kind of sum of products."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dnntool.model import Problem, dtypes
from dnntool_opencl.source import Index, Source, unravel

Axes = list[tuple[str, int]]  # names and sizes, outermost first


class Operand(NamedTuple):
    name: str  # an empty name stands for a tensor of ones
    at: Index  # each expression starts with the axis that moves it fastest
    guard: str = "1"  # false in a convolution's padding

    def axes_of(self, dim: int) -> list[str]:
        return re.findall(r"[a-z]\w*", self.at[dim])


@dataclass(frozen=True)
class Contraction:
    """result[batch, rows, columns] = sum over depth of left[batch, rows, depth] * right[...]."""

    result: Operand
    left: Operand
    right: Operand
    rows: Axes
    columns: Axes
    depth: Axes
    batch: Axes = field(default_factory=list)
    bias: Operand | None = None

    def arranged(self, source: Source) -> Contraction:
        """Reorder the axes so that adjacent work-items write, and the depth reads, adjacently."""
        chosen = self
        if _fastest_axis(source, self.result) in dict(self.rows):
            chosen = replace(
                self, rows=self.columns, columns=self.rows, left=self.right, right=self.left
            )
        fastest = [_fastest_axis(source, side) for side in (chosen.left, chosen.right)]
        last = next((axis for axis in fastest if axis in dict(self.depth)), None)
        return replace(chosen, depth=sorted(self.depth, key=lambda axis: axis[0] == last))

    def is_deep(self, source: Source, operand: Operand) -> bool:
        """Return whether the operand's adjacent elements in memory are adjacent in depth."""
        return _fastest_axis(source, operand) in dict(self.depth)

    def definitions(self, source: Source) -> str:
        """Return the source of `load_left`, `load_right` and `finish`, which the kernels call."""
        sides = [side for side in (self.left, self.right) if side.name]
        # Integers are summed exactly, which needs scales that can wait until after the sum.
        late = [side for side in sides if not self._scaled_in_depth(source, side)]
        exact = late == sides and all(dtypes.is_integer(source.descs[s.name].dtype) for s in sides)
        batch = unravel("batch", self.batch)
        rows, columns = unravel("row", self.rows), unravel("column", self.columns)
        lines = [
            source.preamble(),
            f"typedef {'int' if exact else 'float'} acc_t;",
            f"#define COLUMNS {size(self.columns)}\n#define DEPTH {size(self.depth)}",
        ]
        for name, side, along, axes in (
            ("left", self.left, "row", rows),
            ("right", self.right, "column", columns),
        ):
            read = source.centred if side in late else source.real
            lines += [
                f"static inline acc_t load_{name}(PARAMS, idx batch, idx {along}, idx depth) {{",
                f"{batch} {axes} {unravel('depth', self.depth)}",
                f"return {side.guard} ? {read(side.name, side.at) if side.name else 1} : 0;\n}}",
            ]
        factors = "".join(f" * {source.scale(side.name, side.at)}" for side in late)
        bias = f" + {source.load(self.bias.name, self.bias.at)}" if self.bias else ""
        stays_exact = exact and len(source.descs) == 3 and not source.problem.attrs.post_ops
        # Unrolled over a tile, post-ops would take far longer to compile than they save.
        linkage = "__attribute__((noinline))" if source.problem.attrs.post_ops else "static inline"
        lines += [
            f"{linkage} void finish(PARAMS, idx batch, idx row, idx column, acc_t sum) {{",
            f"{batch} {rows} {columns}",
            f"{'int' if stays_exact else 'float'} value = sum{factors}{bias};",
            source.finish(self.result.name, self.result.at) + "\n}",
        ]
        return "\n".join(lines) + "\n"

    def _scaled_in_depth(self, source: Source, operand: Operand) -> bool:
        deep = dict(self.depth).keys()
        dims = [dim for dim in range(len(operand.at)) if deep & operand.axes_of(dim)]
        return source.scale_varies(operand.name, dims)


def size(axes: Axes) -> int:
    return math.prod(length for _, length in axes)


def _fastest_axis(source: Source, operand: Operand) -> str | None:
    if not operand.name:
        return None
    desc = source.descs[operand.name]
    inner_first = [*(dim for dim, _ in reversed(desc.blocking.blocks)), *desc.blocking.order[::-1]]
    return next((operand.axes_of(dim)[0] for dim in inner_first if desc.dims[dim] > 1), None)


def contractions(problem: Problem) -> list[Contraction]:
    """Return the problem's contraction, and a second one if it has a bias gradient."""
    if problem.kind == "matmul":
        return [_matmul(problem)]
    return _convolution(problem) if problem.kind == "convolution" else _inner_product(problem)


def _named(prefix: str, dims: tuple[int, ...]) -> Axes:
    return [(f"{prefix}{at}", length) for at, length in enumerate(dims)]


def _names(axes: Axes) -> list[str]:
    return [name for name, _ in axes]


def _matmul(problem: Problem) -> Contraction:
    *outer, rows, columns = problem["dst"].dims
    batch = _named("outer", tuple(outer))
    lead = _names(batch)
    return Contraction(
        Operand("dst", [*lead, "m", "n"]),
        Operand("src", [*lead, "m", "k"]),
        Operand("weights", [*lead, "k", "n"]),
        [("m", rows)],
        [("n", columns)],
        [("k", problem["src"].dims[-1])],
        batch,
        Operand("bias", [*lead, "m", "n"]) if "bias" in problem.arguments else None,
    )


def _inner_product(problem: Problem) -> list[Contraction]:
    src, weights = problem.tensor("src"), problem.tensor("weights")
    features = _named("f", src.dims[1:])
    data, wei, out = ["mb", *_names(features)], ["oc", *_names(features)], ["mb", "oc"]
    features = [features[dim - 1] for dim in src.blocking.order if dim]
    mb, oc = [("mb", src.dims[0])], [("oc", weights.dims[0])]
    source, filters = Operand("src", data), Operand("weights", wei)
    gradient = Operand("diff_dst", out)
    if problem.is_forward:
        bias = _bias(problem, "oc")
        return [Contraction(Operand("dst", out), source, filters, mb, oc, features, bias=bias)]
    if problem.prop == "backward_data":
        return [Contraction(Operand("diff_src", data), gradient, filters, mb, features, oc)]
    main = Contraction(Operand("diff_weights", wei), gradient, source, oc, features, mb)
    return _with_bias_gradient(problem, main, "oc")


def _convolution(problem: Problem) -> list[Contraction]:
    src, weights, dst = (problem.tensor(name) for name in ("src", "weights", "dst"))
    spatial = len(src.dims) - 2
    axes = problem.axes
    *grouped, oc_count, ic_count = weights.dims[:-spatial]
    groups = [("g", grouped[0] if grouped else 1)]
    mb, oc, ic = [("mb", src.dims[0])], [("oc", oc_count)], [("ic", ic_count)]
    ins, outs = _named("i", src.dims[2:]), _named("o", dst.dims[2:])
    taps = _named("k", weights.dims[-spatial:])
    in_channel, out_channel = f"ic + g * {ic_count}", f"oc + g * {oc_count}"
    wei = [*(["g"] if grouped else []), "oc", "ic", *_names(taps)]
    data, out = ["mb", in_channel, *_names(ins)], ["mb", out_channel, *_names(outs)]
    reach = [f"(k{at} * {a.dilation + 1} - ({a.padding}))" for at, a in enumerate(axes)]

    if problem.prop == "backward_data":
        steps = [f"(i{at} - {reach[at]})" for at in range(spatial)]
        at_output = [f"{step} / {a.stride}" for step, a in zip(steps, axes, strict=True)]
        guard = " && ".join(
            f"(uidx){step} < {a.output * a.stride} && (uidx){step} % {a.stride} == 0"
            for step, a in zip(steps, axes, strict=True)
        )
        gradient = Operand("diff_dst", [*out[:2], *at_output], guard)
        sides = Operand("diff_src", data), gradient, Operand("weights", wei)
        return [Contraction(*sides, mb + ins, ic, oc + taps, groups)]

    at_input = [f"(o{at} * {a.stride} + {reach[at]})" for at, a in enumerate(axes)]
    guard = " && ".join(f"(uidx){at} < {a.input}" for at, a in zip(at_input, axes, strict=True))
    window = Operand("src", [*data[:2], *at_input], guard)
    if problem.is_forward:
        sides = Operand("dst", out), window, Operand("weights", wei)
        return [Contraction(*sides, mb + outs, oc, ic + taps, groups, _bias(problem, out_channel))]
    sides = Operand("diff_weights", wei), Operand("diff_dst", out), window
    main = Contraction(*sides, oc, taps + ic, mb + outs, groups)
    return _with_bias_gradient(problem, main, out_channel)


def _bias(problem: Problem, channel: str) -> Operand | None:
    return Operand("bias", [channel]) if "bias" in problem.arguments else None


def _with_bias_gradient(problem: Problem, main: Contraction, channel: str) -> list[Contraction]:
    if "diff_bias" not in problem.arguments:
        return [main]
    ones = Operand("", [])
    return [main, replace(main, result=Operand("diff_bias", [channel]), right=ones, columns=[])]
