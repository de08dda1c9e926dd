"""Renders a dispatch decision as a tree of its candidates, in the order they were tried."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from dnntool.analysis.dispatch import Decision, Rejected
from dnntool.report.style import counted, plain
from dnntool.report.text.why import (
    BY_POSITION,
    actions_to_try,
    asked_again,
    outcome,
    position_note,
    rejected_name,
    title,
)

_MOST_CANDIDATES = 300


def render_tree(decision: Decision, *, fold_routine: bool = True) -> RenderableType:
    tree = Tree(plain(title(decision), "bold"), guide_style="bright_black")
    shown = decision.rejected[:_MOST_CANDIDATES]
    for inner, candidates in groupby(shown, key=lambda rejected: rejected.nested):
        branch = tree.add(plain(f"search for an inner {inner}", "italic")) if inner else tree
        _add_candidates(branch, list(candidates), fold_routine)
    if hidden := len(decision.rejected) - len(shown):
        tree.add(Text(f"{hidden:,} more; `dnntool why LOG {decision.id}` lists all", "dim"))
    if asked := list(asked_again(decision)):
        branch = tree.add(Text("turned it down when the library was asked again", "italic"))
        for line in asked:
            branch.add(Text("✗ ") + line)
    elif not decision.rejected:
        tree.add(Text("no rejection was logged: it came first, or from the cache", "dim"))
    tree.add(outcome(decision, "✓ ", "chosen: "))
    is_marked = any(each.by_position and not (fold_routine and each.is_routine) for each in shown)
    actions = (Text.assemble(f"{label}: ", action) for label, action in actions_to_try(decision))
    return Group(tree, *actions, *([Text(BY_POSITION, "dim")] if is_marked else []))


def _add_candidates(tree: Tree, candidates: Sequence[Rejected], fold_routine: bool) -> None:
    for is_routine, run in groupby(candidates, key=lambda rejected: rejected.is_routine):
        if is_routine and fold_routine:
            tree.add(Text(f"▸ {counted(len(list(run)), 'routine rejection')}", "dim"))
            continue
        for each in run:
            line = Text.assemble(
                plain(f"✗ {rejected_name(each)}", "" if is_routine else "yellow"),
                plain(f"  {each.reason}"),
                position_note(each),
                plain(f"  {each.location.rpartition('/')[2]}", "dim"),
                style="dim" if is_routine else "",
            )
            tree.add(line)
