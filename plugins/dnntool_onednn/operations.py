"""For each kind and direction, the call that makes libdnnl's primitive descriptor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dnntool.model import Axis, Problem, build
from dnntool_onednn.attributes import to_native_attributes
from dnntool_onednn.capi import descriptor_function, ffi
from dnntool_onednn.descriptors import to_native
from dnntool_onednn.library import Library, LibraryError

WEIGHTED = ("convolution", "deconvolution", "inner_product")
_NORMALIZATION_FLAGS = {"G": 1, "C": 2, "H": 4, "R": 8, "A": 16, "M": 32}
_RMS_SINCE = (3, 9)

Call = tuple[str, list[Any]]  # as in capi.py: the operation, and the parameters after the engine


class _Operands:
    def __init__(self, library: Library, problem: Problem) -> None:
        self.library, self.problem = library, problem

    def descs(self, names: str) -> list[Any]:
        """Null for an argument that the problem does not have."""
        found = self.problem.arguments
        return [
            to_native(self.library, found[name].desc) if name in found else ffi.NULL
            for name in names.split()
        ]

    @property
    def prop(self) -> int:
        return self.library.value("prop_kind", self.problem.prop)

    @property
    def alg(self) -> int:
        return self.library.value("alg_kind", self.problem.alg)

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Without the height of 1 that old versions print for 1-D data."""
        dims = self.problem["dst" if self.problem.is_forward else "diff_dst"].dims
        return self.problem.shape.axes[2 - len(dims) :]

    def integer(self, key: str, default: int) -> int:
        return int(self.problem.number(key, default))

    def directed(self, forward: str, backward: str, *rest: Any, has_alg: bool = True) -> Call:
        """The usual form: direction, algorithm, descriptors, parameters."""
        kind, alg = self.problem.kind, [self.alg] if has_alg else []
        if self.problem.is_forward:
            return f"{kind}_forward", [self.prop, *alg, *self.descs(forward), *rest]
        return f"{kind}_backward", [*alg, *self.descs(backward), *rest]


def _trailing_padding(axis: Axis) -> int:
    """Logs omit it. Where the last inputs are skipped by the stride, frameworks pass 0."""
    return 0 if -axis.stride < axis.trailing_padding < 0 else axis.trailing_padding


def _window(axes: tuple[Axis, ...], fields: str) -> list[list[int]]:
    columns = [[getattr(axis, field) for axis in axes] for field in fields.split()]
    return [*columns, [_trailing_padding(axis) for axis in axes]]


def _weighted(ops: _Operands) -> Call:
    problem = ops.problem
    alg, window = [], []
    if problem.kind != "inner_product":
        axes = ops.axes
        if problem.kind == "deconvolution":
            axes = tuple(axis.transposed() for axis in axes)
        alg, window = [ops.alg], _window(axes, "stride dilation padding")
    if problem.is_forward:
        descs = ops.descs("src weights bias dst")
        return f"{problem.kind}_forward", [ops.prop, *alg, *descs, *window]
    if problem.prop == "backward_data":
        descs = ops.descs("diff_src weights diff_dst")
    else:
        descs = ops.descs("src diff_weights diff_bias diff_dst")
    return f"{problem.kind}_{problem.prop}", [*alg, *descs, *window]


def _pooling(ops: _Operands) -> Call:
    window = _window(ops.axes, "stride kernel dilation padding")
    return ops.directed("src dst", "diff_src diff_dst", *window)


def _normalization(ops: _Operands) -> Call:
    problem, library = ops.problem, ops.library
    unknown = set(problem.flags) - set(_NORMALIZATION_FLAGS)
    if unknown or ("M" in problem.flags and library.version < _RMS_SINCE):
        raise LibraryError(f"{library} has no normalization flag {min(unknown, default='M')}")
    name = f"{problem.kind}_{'forward' if problem.is_forward else 'backward'}"
    parameters = ops.descs("src dst" if problem.is_forward else "diff_src diff_dst src")
    if problem.kind == "group_normalization":
        parameters.append(problem.shape["g"])
    elif problem.kind == "layer_normalization":
        parameters += ops.descs("variance")
        groups = ["scale shift"] if problem.is_forward else ["diff_scale diff_shift", "scale"]
        dtypes = [
            next((problem[n].dtype for n in names.split() if n in problem.arguments), "f32")
            for names in groups
        ]
        if set(dtypes) != {"f32"}:
            name += ":_v2"
            parameters += [library.value("dt", dtype) for dtype in dtypes]
    flags = sum(_NORMALIZATION_FLAGS[flag] for flag in set(problem.flags))
    return name, [ops.prop, *parameters, build.epsilon(problem), flags]


def _eltwise(ops: _Operands) -> Call:
    data = "src" if "src" in ops.problem.arguments else "dst"
    alpha, beta = ops.problem.number("alpha", 0), ops.problem.number("beta", 0)
    return ops.directed("src dst", f"diff_src diff_dst {data}", alpha, beta)


def _lrn(ops: _Operands) -> Call:
    return ops.directed("src dst", "diff_src diff_dst src", *build.lrn_parameters(ops.problem))


def _resampling(ops: _Operands) -> Call:
    name, parameters = ops.directed("src dst", "diff_src diff_dst")
    parameters.insert(-2, ffi.NULL)  # the factors follow from the two shapes
    return name, parameters


def _binary(ops: _Operands) -> Call:
    if "src2" in ops.problem.arguments:
        return "binary:_v2", [ops.alg, *ops.descs("src0 src1 src2 dst")]
    return "binary", [ops.alg, *ops.descs("src0 src1 dst")]


def _many_sources(ops: _Operands) -> Call:
    problem = ops.problem
    sources = ops.descs(" ".join(name for name in problem.arguments if name.startswith("src")))
    if problem.kind == "concat":
        return "concat", [*ops.descs("dst"), len(sources), ops.integer("axis", 1), sources]
    return "sum", [*ops.descs("dst"), len(sources), build.sum_scales(problem), sources]


def _reduction(ops: _Operands) -> Call:
    p, eps = ops.problem.number("p", 0), ops.problem.number("eps", 0)
    return "reduction", [ops.alg, *ops.descs("src dst"), p, eps]


def _reorder(ops: _Operands) -> Call:
    if 0 in ops.problem["src"].dims and ops.library.version < (3, 13):
        raise LibraryError(f"{ops.library} may divide by zero in a reorder of an empty tensor")
    return "reorder", ops.descs("src dst")


def _shuffle(ops: _Operands) -> Call:
    axis, group = ops.integer("axis", 1), ops.integer("group", 1)
    return ops.directed("src dst", "diff_src diff_dst", axis, group, has_alg=False)


_BY_KIND: dict[str, Callable[[_Operands], Call]] = {
    **dict.fromkeys(WEIGHTED, _weighted),
    **dict.fromkeys([f"{n}_normalization" for n in ("batch", "group", "layer")], _normalization),
    **dict.fromkeys(["concat", "sum"], _many_sources),
    "binary": _binary,
    "eltwise": _eltwise,
    "lrn": _lrn,
    "matmul": lambda ops: ("matmul", ops.descs("src weights bias dst")),
    "pooling": _pooling,
    "prelu": lambda ops: ops.directed(
        "src weights dst", "src weights diff_src diff_weights diff_dst", has_alg=False
    ),
    "reduction": _reduction,
    "reorder": _reorder,
    "resampling": _resampling,
    "shuffle": _shuffle,
    "softmax": lambda ops: ops.directed("src dst", "diff_src diff_dst dst", ops.integer("axis", 1)),
}
KINDS = tuple(sorted(_BY_KIND))


def describe(library: Library, problem: Problem, forward: Any = ffi.NULL) -> Any:
    """The library's first choice. A backward pass takes the descriptor of its `forward` pass."""
    name, parameters = _BY_KIND[problem.kind](_Operands(library, problem))
    function = descriptor_function(name)
    if not library.has(function):
        form = "this form of " * (":" in name)
        raise LibraryError(f"{library} has no {form}{problem.kind.replace('_', ' ')}")
    if name == "reorder":
        parameters = [parameters[0], library.engine, parameters[1], library.engine]
    else:
        parameters = [library.engine, *parameters, *[forward] * ("backward" in name)]
    attributes = to_native_attributes(library, problem)
    return library.new(function, *parameters, attributes, destroy="dnnl_primitive_desc_destroy")
