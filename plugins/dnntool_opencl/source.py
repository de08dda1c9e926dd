"""Writing OpenCL C that reads and writes a problem's tensors, whatever their type and layout."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from importlib.resources import files

from dnntool.model import MemoryDesc, Problem, Quantization, dtypes, post_ops
from dnntool.model.arguments import quantized_argument
from dnntool_opencl.formulas import BINARY, ELTWISE

Index = Sequence[str]  # one C expression for each dimension

C_TYPES = {
    "f32": "float", "f16": "half", "bf16": "ushort", "f8_e5m2": "uchar", "f8_e4m3": "uchar",
    "e8m0": "uchar", "s32": "int", "s8": "char", "u8": "uchar", "s4": "uint", "u4": "uint",
}  # fmt: skip
_INT_INDEX_LIMIT = 1 << 28  # bytes; leaves room for 4-bit elements and for tiles past the end


@cache
def template(name: str) -> str:
    return files("dnntool_opencl").joinpath("kernels", f"{name}.cl").read_text()


def literal(value: float) -> str:
    if math.isfinite(value):
        return f"((float){float(value).hex()}f)"
    if math.isnan(value):
        return "NAN"
    return "(-INFINITY)" if value < 0 else "(INFINITY)"


def unravel(linear: str, axes: Sequence[tuple[str, int]]) -> str:
    """Declare an index for each axis. The outermost size is left out, so one program serves any."""
    lines = []
    for at, (name, size) in enumerate(axes):
        step = max(math.prod(inner for _, inner in axes[at + 1 :]), 1)
        wrap = f" % {max(size, 1)}" if at else ""
        lines.append(f"const idx {name} = (uidx){linear} / {step}{wrap};")
    return " ".join(lines)


def offset(desc: MemoryDesc, index: Index, *, padded: bool = False) -> str:
    """Return the C expression of an element's offset. Dimensions of size 1 broadcast."""
    blocks, terms = desc.blocking.blocks, ["0"]
    for dim, size in enumerate(desc.padded_dims if padded else desc.dims):
        if size == 1:
            continue
        at, rest = f"({index[dim]})", desc.block_sizes[dim]
        terms.append(f"{at} / {rest} * {desc.outer_strides[dim]}")
        for position, (owner, block) in enumerate(blocks):
            if owner == dim:
                rest //= block
                stride = math.prod(inner for _, inner in blocks[position + 1 :])
                terms.append(f"{at} / {rest} % {block} * {stride}")
    return f"({' + '.join(terms)})"


def refusals(problem: Problem) -> Iterator[str]:
    """Yield the reasons why these kernels cannot compute the problem."""
    for name, argument in problem.arguments.items():
        dtype = argument.desc.dtype
        if dtype not in C_TYPES or (dtype == "e8m0" and argument.is_written):
            yield f"unsupported datatype: {name} is {dtype}"
        if argument.desc.flags:
            yield f"unsupported md flags: {name} carries compensation"
        if min(argument.desc.dims, default=0) < 0:
            yield f"bad dimension in {name}"
    attrs = problem.attrs
    if not problem.is_forward and (attrs.scales or attrs.zero_points or attrs.post_ops):
        yield "unsupported attribute: a backward pass takes none"
    for entry in (*attrs.scales, *attrs.zero_points):
        target = problem.arguments.get(quantized_argument(entry.arg, problem.arguments))
        computed = any(option.startswith("dynamic") for option in entry.options)
        if not target or computed or len(entry.groups) > len(target.desc.dims):
            yield f"unsupported scales or zero-point configuration {entry}"
    for op in attrs.post_ops:
        match op:
            case post_ops.Sum(dtype=dtype):
                known = dtype == dtypes.ABSENT or {dtype, problem["dst"].dtype} == {"s8", "u8"}
                known |= dtype == problem["dst"].dtype
            case post_ops.Eltwise(alg) | post_ops.Binary(alg):
                known = alg in ELTWISE or alg in BINARY
            case _:
                known = isinstance(op, post_ops.Prelu)
        if not known:
            yield f"unsupported post-ops: {op}"


class Source:
    """Writes expressions and statements for one problem. Statements work on a variable `value`."""

    def __init__(self, problem: Problem, descs: dict[str, MemoryDesc] | None = None) -> None:
        self.problem = problem
        self.descs = descs or {name: arg.desc for name, arg in problem.arguments.items()}

    def preamble(self) -> str:
        wide = any(desc.nbytes > _INT_INDEX_LIMIT for desc in self.descs.values())
        index = "long" if wide else "int"
        parameters = (
            f"global {'' if self.problem.arguments[name].is_written else 'const '}"
            f"{C_TYPES[desc.dtype]} *{name}"
            for name, desc in self.descs.items()
        )
        return (
            f"typedef {index} idx;\ntypedef u{index} uidx;\n"
            f"#define PARAMS {', '.join(parameters)}\n#define ARGS {', '.join(self.descs)}\n"
            + template("types")
        )

    def load(self, name: str, index: Index) -> str:
        """Return an expression that reads an element, as an int for integer types, else a float."""
        desc = self.descs[name]
        return f"load_{desc.dtype}({name}, {offset(desc, index)})"

    def store(self, name: str, index: Index, value: str, *, padded: bool = False) -> str:
        desc = self.descs[name]
        return f"store_{desc.dtype}({name}, {offset(desc, index, padded=padded)}, {value});"

    def _entry(self, prefix: str, name: str) -> Quantization | None:
        entries = getattr(self.problem.attrs, prefix)
        arguments = self.problem.arguments
        return next((e for e in entries if quantized_argument(e.arg, arguments) == name), None)

    def _quantizer(self, prefix: str, name: str, index: Index) -> str | None:
        if not (entry := self._entry(prefix, name)):
            return None
        groups = ((1,) * len(index) + entry.groups)[-len(index) :]
        grouped = [f"({at}) / {max(group, 1)}" for at, group in zip(index, groups, strict=True)]
        return self.load(f"{prefix}_{name}", grouped)

    def scale(self, name: str, index: Index) -> str:
        return self._quantizer("scales", name, index) or "1"

    def scale_varies(self, name: str, dims: Collection[int]) -> bool:
        scales = self.descs.get(f"scales_{name}")
        return bool(scales and any(scales.dims[dim] > 1 for dim in dims))

    def centred(self, name: str, index: Index) -> str:
        """Return an expression that reads an element and subtracts its zero point."""
        return f"({self.load(name, index)} - {self._quantizer('zero_points', name, index) or 0})"

    def real(self, name: str, index: Index) -> str:
        return f"({self.centred(name, index)} * {self.scale(name, index)})"

    def finish(self, name: str, index: Index) -> str:
        """Return code that applies post-ops and the destination's quantization, then stores."""
        lines = [self._post_op(at, op, index) for at, op in enumerate(self.problem.attrs.post_ops)]
        if scale := self._quantizer("scales", name, index):
            lines.append(f"value /= {scale};")
        if zero := self._quantizer("zero_points", name, index):
            lines.append(f"value += {zero};")
        return "\n".join([*lines, self.store(name, index, "value")])

    def _post_op(self, at: int, op: post_ops.PostOp, index: Index) -> str:
        if isinstance(op, post_ops.Sum):
            held = self.load("dst", index)
            if op.dtype in ("s8", "u8") and op.dtype != self.descs["dst"].dtype:
                held = f"({C_TYPES[op.dtype]}){held}"  # reinterpret the bytes as that type
            return f"value += {literal(op.scale)} * ({held} - ({op.zero_point}));"
        if isinstance(op, post_ops.Eltwise):
            formula = f"{literal(op.scale)} * ({ELTWISE[op.alg].value})"
            return apply(formula, x="value", a=literal(op.alpha), b=literal(op.beta))
        formula = BINARY[op.alg] if isinstance(op, post_ops.Binary) else "x > 0 ? x : x * y"
        return apply(formula, x="value", y=self.load(f"post_op{at}", index))


def apply(formula: str, **variables: str) -> str:
    declared = ", ".join(f"{name} = {expression}" for name, expression in variables.items())
    return f"{{ const float {declared}; value = {formula}; }}"
