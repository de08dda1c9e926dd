"""Makes libdnnl's primitive descriptor for a problem, with the parameters that `capi` declares."""

import re
from collections.abc import Callable
from typing import Any

from dnntool.model import Axis, Problem, build, dtypes, kinds
from dnntool.model.kinds.rnn.cell import DIRECTIONS, Cell
from dnntool_onednn.attributes import to_native_attributes
from dnntool_onednn.capi import DESCRIPTORS, descriptor_function, ffi
from dnntool_onednn.descriptors import to_native
from dnntool_onednn.library import Library, LibraryError

KINDS = {"reorder", "rnn", *(re.split("_forward|_backward|:", name)[0] for name in DESCRIPTORS)}
_NORMALIZATION_FLAGS = {"G": 1, "C": 2, "H": 4, "R": 8, "A": 16, "M": 32}
_RMS_SINCE = (3, 9)
_PARAMETERS = {name: re.findall(r"(\w+) \*?(\w+)", text) for name, text in DESCRIPTORS.items()}


def _axes(problem: Problem) -> list[Axis]:
    return [a.transposed() if problem.kind == "deconvolution" else a for a in problem.axes]


def _trailing_padding(axis: Axis) -> int:
    """Derive the end padding, which logs omit. Frameworks pass 0 if the stride skips the end."""
    return 0 if -axis.stride < axis.trailing_padding < 0 else axis.trailing_padding


def _sources(problem: Problem) -> list[str]:
    return [name for name in problem.arguments if name.startswith("src")]


def _type_of(problem: Problem, *names: str) -> str:
    return next((problem[name].dtype for name in names if name in problem.arguments), "f32")


def _flags(problem: Problem, library: Library) -> int:
    unknown = set(problem.flags) - set(_NORMALIZATION_FLAGS)
    if unknown or ("M" in problem.flags and library.version < _RMS_SINCE):
        raise LibraryError(f"{library} has no normalization flag {min(unknown, default='M')}")
    return sum(_NORMALIZATION_FLAGS[flag] for flag in set(problem.flags))


# The parameters that are neither a descriptor nor a number in the auxiliary field.
_VALUES: dict[str, Callable[[Problem, Library], Any]] = {
    "prop": lambda p, library: library.value("prop_kind", p.prop),
    "alg": lambda p, library: library.value("alg_kind", p.alg),
    "type": lambda p, library: library.value("dt", _type_of(p, "scale", "shift")),
    "diff_type": lambda p, library: library.value("dt", _type_of(p, "diff_scale", "diff_shift")),
    "data": lambda p, library: to_native(library, p["src" if "src" in p.arguments else "dst"]),
    "sources": lambda p, library: [to_native(library, p[name]) for name in _sources(p)],
    "count": lambda p, _: len(_sources(p)),
    "scales": lambda p, _: build.sum_scales(p),
    "strides": lambda p, _: [axis.stride for axis in _axes(p)],
    "kernel": lambda p, _: [axis.kernel for axis in _axes(p)],
    "dilations": lambda p, _: [axis.dilation for axis in _axes(p)],
    "leading": lambda p, _: [axis.padding for axis in _axes(p)],
    "trailing": lambda p, _: [_trailing_padding(axis) for axis in _axes(p)],
    "factors": lambda p, _: ffi.NULL,  # they follow from the two shapes
    "groups": lambda p, _: p.shape["g"],
    "epsilon": lambda p, _: build.epsilon(p),
    "flags": _flags,
    "direction": lambda p, lib: lib.value("rnn_direction", DIRECTIONS[Cell.of(p).direction]),
    "activation": lambda p, lib: lib.value("alg_kind", f"eltwise_{Cell.of(p).activation}"),
    "rnn_flags": lambda p, _: int("O" in p.flags),
    "size": lambda p, _: build.lrn_parameters(p)[0],
    "lrn_alpha": lambda p, _: build.lrn_parameters(p)[1],
    "lrn_beta": lambda p, _: build.lrn_parameters(p)[2],
    "k": lambda p, _: build.lrn_parameters(p)[3],
}


def _value(library: Library, problem: Problem, c_type: str, name: str) -> Any:
    if name in _VALUES:
        return _VALUES[name](problem, library)
    if c_type == "md":
        return to_native(library, problem[name]) if name in problem.arguments else ffi.NULL
    return problem.number(name, 0) if c_type == "float" else int(problem.number(name, 1))


def _operation(problem: Problem) -> str:
    """Return the key of the problem's function in `DESCRIPTORS`."""
    kind = kinds.of(problem.kind)
    direction = problem.prop if kind.has_weights_pass else "backward"
    name = f"{kind.name}_{'forward' if problem.is_forward else direction}"
    if kind.name == "rnn":
        if dtypes.is_integer(problem["weights_layer"].dtype):
            raise LibraryError("an int8 rnn is not supported")
        alg = Cell.of(problem).alg
        return name.replace("rnn", alg if alg == "vanilla_rnn" else alg.removeprefix("vanilla_"))
    name = name if kind.has_backward_pass else kind.name
    types = {_type_of(problem, "scale", "shift"), _type_of(problem, "diff_scale", "diff_shift")}
    needs_v2 = "src2" in problem.arguments or types != {"f32"}
    return f"{name}:_v2" if needs_v2 and f"{name}:_v2" in DESCRIPTORS else name


def describe(library: Library, problem: Problem, forward: Any = ffi.NULL) -> Any:
    """Return the library's first choice. A backward pass needs its `forward` descriptor."""
    name, engine = _operation(problem), library.engine
    function = descriptor_function(name)
    if not library.has(function):
        form = "this form of " if ":" in name else ""
        raise LibraryError(f"this build of {library} has no {form}{problem.kind.replace('_', ' ')}")
    if name == "reorder":
        if 0 in problem["src"].dims and library.version < (3, 13):
            raise LibraryError(f"{library} may divide by zero in a reorder of an empty tensor")
        src, dst = (to_native(library, problem[each]) for each in ("src", "dst"))
        parameters = [src, engine, dst, engine]
    else:
        parameters = [engine, *(_value(library, problem, *each) for each in _PARAMETERS[name])]
    if "backward" in name:
        parameters.append(forward)
    attributes = to_native_attributes(library, problem)
    return library.new(function, *parameters, attributes, destroy="dnnl_primitive_desc_destroy")
