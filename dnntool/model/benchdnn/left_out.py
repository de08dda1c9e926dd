"""Reads a finished command back, to say where benchdnn would depart from the problem."""

from collections.abc import Iterator

from dnntool.model import kinds
from dnntool.model.benchdnn.read import read_problem
from dnntool.model.kinds.base.benchdnn import Command, NotRead
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem

_SPELLED_ELSEWHERE = ("lda", "ldb", "ldc")
_NO_PART_OF_A_PROBLEM = ("allow-enum-tags-only", "engine", "cross-engine")


def left_out(command: Command, descriptor: str) -> Iterator[str]:
    """Yield a note for each property of the problem that the command does not express."""
    problem, kind = command.problem, kinds.of(command.problem.kind)
    words = (word.removeprefix("--").partition("=")[::2] for word in command.words[1:])
    options = {name: value for name, value in words if name not in _NO_PART_OF_A_PROBLEM}
    for unknown in problem.unknown_descs:
        yield f"{unknown[:80]} is left out"
    for name, _ in problem.attrs.options:
        if name not in _SPELLED_ELSEWHERE and f"attr-{name}" not in options:
            yield f"the values of {name} are left out"
    if kind.is_runnable:
        try:
            yield from _of_tensors(problem, read_problem(kind.driver, options, descriptor))
        except NotRead as error:
            yield f"benchdnn may refuse it: {error}"


def _of_tensors(problem: Problem, read: Problem) -> Iterator[str]:
    added = [name for name in read.arguments if name not in problem.arguments]
    added += (name for name, _ in read.attrs.options if problem.attrs.option(name) is None)
    if added:
        yield f"benchdnn adds {', '.join(added)}"
    for name, argument in problem.arguments.items():
        ours = argument.desc
        if name not in read.arguments:
            yield f"benchdnn leaves out {name}"
            continue
        if ours.dtype != read[name].dtype:
            yield f"benchdnn cannot give {name} its own type, {ours.dtype}"
        if "0" in ours.props or "o" in ours.props:
            yield f"{name} is a view into a larger tensor: its offset is left out"
        if _is_same_layout(ours, read[name].but(dtype=ours.dtype)):
            continue
        if ours.strides and not ours.was_any:
            yield "benchdnn cannot take these strides: dense tensors are used"
        else:
            yield f"benchdnn cannot give {name} its own layout, {ours.tag}"


def _is_same_layout(ours: MemoryDesc, theirs: MemoryDesc) -> bool:
    if theirs.is_any and (ours.is_any or ours.was_any):
        return True
    if theirs.is_any:  # a dense vector has one layout
        return sum(size > 1 for size in ours.dims) <= 1 and ours.same_layout(_plain(ours))
    return (theirs.was_any and (ours.is_any or ours.was_any)) or ours.same_layout(theirs)


def _plain(desc: MemoryDesc) -> MemoryDesc:
    return MemoryDesc.plain(desc.dims, desc.dtype)
