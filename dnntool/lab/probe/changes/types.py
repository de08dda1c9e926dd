"""Other data types, and the math modes that allow them."""

from collections.abc import Iterator
from functools import partial

from dnntool.analysis.dispatch.fixes import Effect
from dnntool.lab.probe.changes.change import Change, logged_tensors, named
from dnntool.model import Problem, dtypes, kinds

_FLOATS = ("f32", "bf16", "f16")
_OTHER_INTEGERS = {"s8": "u8", "u8": "s8", "s4": "s8", "u4": "u8"}


def changes(problem: Problem) -> Iterator[Change]:
    types = {name: desc.dtype for name, desc in logged_tensors(problem).items()}
    used = [dtype for dtype in dict.fromkeys(types.values()) if dtype in _FLOATS]
    for name, old in types.items():
        others = ["f32", *used]
        if dtypes.is_integer(old):
            others += [_OTHER_INTEGERS.get(old, old), *filter(dtypes.is_integer, types.values())]
        for new in dict.fromkeys(others):
            if new != old:
                yield _change(problem, [name], new, is_broad=_unifies(types, name, new))
    for new in dict.fromkeys(["f32", *used]):
        names = [n for n, old in types.items() if old != new and ("bias" not in n or old != "f32")]
        if len(names) > 1:
            yield _change(problem, names, new, is_broad=True)
    quantized = [name for name, dtype in types.items() if dtypes.is_integer(dtype)]
    if quantized and (problem.attrs.scales or problem.attrs.zero_points):
        touches = (*(f"type of {name}" for name in types), *quantization_of(problem))
        words = f"compute in f32, with {named(problem, quantized)} not quantized"
        yield Change(words, "rounding", touches, _dequantized)
    if kinds.of(problem.kind).multiplies_weights:
        yield from _math_modes(problem)


def _unifies(types: dict[str, str], changed: str, new: str) -> bool:
    """Tests whether all tensors have the same type once one of them is changed."""
    return all(dtype == new for name, dtype in types.items() if name != changed)


def quantization_of(problem: Problem) -> list[str]:
    """Names each of the scales and zero points, as `Change.touches` does."""
    scales = [f"scales of {each.arg}" for each in problem.attrs.scales]
    return scales + [f"zero points of {each.arg}" for each in problem.attrs.zero_points]


def conversion_effect(old: str, new: str) -> Effect:
    """Says what it does to the values of an input to store them in another type."""
    if dtypes.is_integer(new):
        is_wider = dtypes.bits(new) > dtypes.bits(old) and (new[0] == "s" or old[0] == "u")
        return "same" if is_wider and dtypes.is_integer(old) else "maths"
    return "same" if new == "f32" and dtypes.bits(old) < 32 else "rounding"


def _change(problem: Problem, names: list[str], new: str, is_broad: bool) -> Change:
    effects = {conversion_effect(problem[name].dtype, new) for name in names}
    slots = {problem.arguments[name].slot for name in names}
    if any(each.is_written and each.slot in slots for each in problem.arguments.values()):
        effects.add("rounding")
    worst: Effect = "maths" if "maths" in effects else "same" if effects == {"same"} else "rounding"
    old = "/".join(dict.fromkeys(problem[name].dtype for name in names))
    words = f"make {named(problem, names)} {new} instead of {old}"
    touches = tuple(f"type of {name}" for name in names)
    return Change(words, worst, touches, partial(_with_type, names, new), is_broad)


def _with_type(names: list[str], dtype: str, problem: Problem) -> Problem:
    # The flags of int8 weights stand for sums that belong to the old type.
    return problem.with_descs(**{n: problem[n].but(dtype=dtype, flags=0, extras=()) for n in names})


def _dequantized(problem: Problem) -> Problem:
    attrs = problem.attrs.but(scales=(), zero_points=(), fpmath_on_integers=False)
    return _with_type(list(logged_tensors(problem)), "f32", problem.but(attrs=attrs))


def _math_modes(problem: Problem) -> Iterator[Change]:
    src, weights = problem.tensor("src").dtype, problem.tensor("weights").dtype
    on_integers = dtypes.is_integer(weights) and not dtypes.is_integer(src)
    if on_integers:
        modes = [src] if src in ("bf16", "f16") else ["strict", "bf16"]
    else:
        modes = ["strict", "bf16"] if src == "f32" else ["strict"]
    for mode in modes:
        if (mode, on_integers) != (problem.attrs.fpmath, problem.attrs.fpmath_on_integers):
            words = f"set the fpmath mode to {mode}"
            if on_integers:
                words += f", applied to the integer weights (attr-fpmath:{mode}:true)"
            effect: Effect = "same" if on_integers and mode in (src, "strict") else "rounding"
            yield Change(words, effect, ("fpmath",), partial(_with_mode, mode, on_integers))


def _with_mode(mode: str, on_integers: bool, problem: Problem) -> Problem:
    return problem.but(attrs=problem.attrs.but(fpmath=mode, fpmath_on_integers=on_integers))
