"""Writes a C program that needs only libdnnl and shows one fault."""

from __future__ import annotations

import math
import re
from importlib import resources

import numpy as np

from dnntool.checks.c_programs.demonstration import Demonstration, Pass
from dnntool.model import MemoryDesc, build, dtypes
from dnntool.runtime.arrays import Array
from dnntool_onednn.arguments import UNUSED_IN_BACKWARD, number_and_macro
from dnntool_onednn.c_program.data import Data
from dnntool_onednn.c_program.transcript import STRING_TAG, Transcript, literal
from dnntool_onednn.capi import ffi
from dnntool_onednn.library import Library
from dnntool_onednn.operations import describe

_SPARE_TENSORS = 6  # workspace, scratchpad, and those that a backward pass does not use
_STRING_TAG = (
    f"dnnl_status_t {STRING_TAG}(\n"
    "        dnnl_memory_desc_t *, int, const dnnl_dims_t, dnnl_data_type_t, const char *);\n"
)
_RUN_FORWARD = """\
if (tensor(forward, "workspace") && tensor(call, "workspace")) {
    reset(forward, 0);
    execute(forward);
    tensor(call, "workspace")->initial = tensor(forward, "workspace")->data;
}"""
_IN_PLACE = 'tensor(call, "{1}")->{2} = tensor(call, "{0}")->{2};'


def c_program(library: Library, shown: Demonstration) -> dict[str, bytes]:
    """Return the contents of the source file and, for large inputs, a data file, by their names."""
    calls, data = Transcript(library), Data()
    hint = _add_pass(calls, data, shown, shown.forward, "forward") if shown.forward else ffi.NULL
    _add_pass(calls, data, shown, shown.main, "call", hint)
    if shown.forward:
        calls.lines += _RUN_FORWARD.splitlines()
    if shown.in_place:
        calls.lines += (_IN_PLACE.format(*shown.in_place, p) for p in ("data", "memory", "pages"))
    if shown.expected is not None and shown.allowed is not None:
        data.by_name |= {"expected": shown.expected.ravel(), "allowed": shown.allowed.ravel()}
    arrays, contents = data.written(f"{shown.name}.bin")
    body = "".join(f"    {line}\n" for line in [*calls.lines, "return call;"])
    source = [
        _heading(shown),
        _settings(shown),
        _part("common"),
        _STRING_TAG if STRING_TAG in body else "",
        arrays,
        f"static call_t *prepare(void) {{\n{body}}}\n",
        _part(shown.method),
    ]
    files = {f"{shown.name}.c": "\n".join(filter(None, source)).encode()}
    return files | ({f"{shown.name}.bin": contents} if contents else {})


def _add_pass(
    calls: Transcript,
    data: Data,
    shown: Demonstration,
    one: Pass,
    call: str,
    hint: object = ffi.NULL,
) -> str:
    """Write the lines that create a primitive and its arguments, and return its descriptor."""
    problem = one.request
    pd = describe(calls, problem, hint)
    calls.lines.append(f'call_t *{call} = begin({pd}, "{_safe(one.impl)}");')
    if one is shown.forward and not build.needs_workspace(problem):
        return f"{call}->pd"

    def add(name: str, role: str, *rest: object) -> None:
        macro = (
            "DNNL_ARG_SCRATCHPAD" if name == "scratchpad" else number_and_macro(problem, name)[1]
        )
        words = ", ".join(map(literal, rest or (None, None, None, 0)))
        calls.lines.append(f'add({call}, "{name}", {macro}, {role.upper()}, {words});')

    for name, argument in one.sized.arguments.items():
        desc = argument.desc
        if name.startswith(("scales_", "zero_points_")):  # the library wants vectors
            desc = MemoryDesc.plain((math.prod(desc.dims),), desc.dtype)
        staged = MemoryDesc.plain(desc.dims, desc.dtype)
        if dtypes.bits(desc.dtype) < 8 and desc.has_layout and argument.role == "in":
            staged = desc  # in another order, its pairs might not fill whole bytes
        plain = calls.descriptor(staged)
        is_open = problem[name].is_any or _is_open_operand(one, name)
        md = None if is_open else calls.descriptor(desc)
        if argument.is_read:
            data.add_tensor(f"{name}_values", *_values(shown, name, staged))
            add(name, argument.role, md, plain, f"{name}_values", f"sizeof {name}_values")
        else:
            add(name, argument.role, md, plain, None, 0)
    if not problem.is_forward:
        for name in sorted(UNUSED_IN_BACKWARD.get(problem.kind, set()) - problem.arguments.keys()):
            add(name, "inout")
    add("workspace", "out" if problem.is_forward else one.workspace_role)
    add("scratchpad", "out")
    return f"{call}->pd"


def _is_open_operand(one: Pass, name: str) -> bool:
    if not name.startswith("post_op"):
        return False
    op = one.request.attrs.post_ops[int(name.removeprefix("post_op"))]
    return getattr(op, "tag", "") == "any"


def _values(shown: Demonstration, name: str, desc: MemoryDesc) -> tuple[Array, MemoryDesc]:
    """Return an input and its layout. If its values do not matter, it repeats a pair of ones."""
    if shown.inputs is None or not desc.elements:
        return np.ones(2), MemoryDesc.plain((2,), desc.dtype)
    return shown.inputs[name].reshape(desc.dims), desc


def _safe(text: str) -> str:
    """Keep text from a log from ending a comment or a string."""
    return re.sub(r"""[^ -~]|["\\?]|(?<=\*)/|(?<=/)\*""", "_", text)


def _heading(shown: Demonstration) -> str:
    lines = [
        *map(_safe, shown.description),
        "",
        f"    gcc {shown.name}.c -o {shown.name} -ldnnl -lm -pthread && ./{shown.name}",
        "",
        "It exits with 1 on the fault, with 0 without it, and with 2 if it cannot run.",
    ]
    return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in lines) + " */\n"


def _settings(shown: Demonstration) -> str:
    problem = shown.main.sized
    is_s32 = bool(shown.output) and problem[shown.output].dtype == "s32"  # too wide for a float
    settings = {
        "SETTINGS": ", ".join(f'"{name}={value}"' for name, value in shown.environment.items()),
        "PLACEMENT": shown.placement,
        "MOST_TENSORS": 2 * len(problem.arguments) + _SPARE_TENSORS,
        "OUTPUT": f'"{shown.output}"',
        "LIMIT": shown.limit,
        "CALLERS": shown.callers,
        "IN_PLACE": int(bool(shown.in_place)),
        "STARTS_ON_ZEROS": int(shown.starts_on_zeros),
        "RESULT_TYPE": "int32_t" if is_s32 else "float",
        "RESULT_DNNL_TYPE": "dnnl_s32" if is_s32 else "dnnl_f32",
    }
    used = set(re.findall(r"\w+", _part("common") + _part(shown.method)))
    return "".join(f"#define {name} {value}\n" for name, value in settings.items() if name in used)


def _part(name: str) -> str:
    return (resources.files(__name__) / "parts" / f"{name}.c").read_text()
