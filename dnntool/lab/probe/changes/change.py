"""One thing that a program could do differently, and helpers for wording it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from dnntool.analysis.dispatch.fixes import Effect
from dnntool.model import MemoryDesc, Problem


@dataclass(frozen=True, eq=False)
class Change:
    words: str  # an instruction that names the tensor or attribute
    effect: Effect
    touches: tuple[str, ...]  # two changes that touch the same thing are alternatives
    apply: Callable[[Problem], Problem]  # raises NotationError if it does not suit the problem
    is_broad: bool = True  # it often helps, so it is also tried in threes and fours


def logged_tensors(problem: Problem) -> dict[str, MemoryDesc]:
    """Returns the arguments whose type and layout can be set, one of those that share them."""
    by_slot: dict[int, str] = {}
    for name, argument in problem.arguments.items():
        if argument.slot is not None:
            by_slot.setdefault(argument.slot, name)
    return {name: problem[name] for name in by_slot.values()}


def named(problem: Problem, names: Iterable[str]) -> str:
    """Lists arguments in words, with those that the log prints as one with them."""
    slots = {problem.arguments[name].slot for name in names}
    return listed(name for name, each in problem.arguments.items() if each.slot in slots)


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
