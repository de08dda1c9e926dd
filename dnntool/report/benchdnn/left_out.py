"""Holds a finished command against its problem, to say what benchdnn was not told."""

import re
from collections.abc import Iterator
from contextlib import suppress

from dnntool.errors import NotationError
from dnntool.model import Problem, layout
from dnntool.model.kinds.base.benchdnn import Command

# Drivers take no type for these: it follows from the others.
_IMPLIED = ("mean", "variance", "scale", "shift", "workspace")
_SPELLED_ELSEWHERE = ("lda", "ldb", "ldc")


def left_out(command: Command) -> Iterator[str]:
    """Yield a note for each logged property that the command does not express."""
    problem, text = command.problem, " ".join(command.words)
    for unknown in problem.unknown_descs:
        yield f"{unknown[:80]} is left out"
    for name, _ in problem.attrs.options:
        if name not in _SPELLED_ELSEWHERE and f"--attr-{name}=" not in text:
            yield f"the values of {name} are left out"
    if problem.kind != "rnn":  # its driver takes one configuration for all tensors
        with suppress(NotationError):
            yield from _of_tensors(problem, text)


def _of_tensors(problem: Problem, text: str) -> Iterator[str]:
    types = re.split(r"[=: ]", text)
    for name, argument in problem.arguments.items():
        desc = argument.desc
        if argument.slot is None or desc.is_absent or name.removeprefix("diff_") in _IMPLIED:
            continue
        is_condition = problem.alg == "binary_select" and name == "src2" and desc.dtype == "s8"
        if desc.dtype not in types and not is_condition:
            yield f"benchdnn cannot give {name} its own type, {desc.dtype}"
        if "0" in desc.props or "o" in desc.props:
            yield f"{name} is a view into a larger tensor: its offset is left out"
        if desc.was_any or desc.is_any or len(desc.dims) < 2 or name.endswith("bias"):
            continue
        if desc.strides:
            if "--strides=" not in text and "--ld=" not in text:
                yield "benchdnn cannot take these strides: dense tensors are used"
        elif "tag=" not in text and desc.tag == layout.plain(len(desc.dims)):
            continue  # the default
        elif not re.search(rf"[=:]{re.escape(desc.tag)}\b", text):
            yield f"benchdnn cannot give {name} its own layout, {desc.tag}"
