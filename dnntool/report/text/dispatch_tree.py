"""One dispatch decision as a tree of its candidates, in the order in which they were tried."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from dnntool.analysis.dispatch import Decision, Rejected
from dnntool.report.style import counted, duration, plain
from dnntool.report.text.why import _LEGEND as LEGEND
from dnntool.report.text.why import _actions as advice

_MOST_CANDIDATES = 300


def render_tree(decision: Decision, *, fold_routine: bool = True) -> RenderableType:
    prop = "" if decision.prop == "undef" else decision.prop
    words = [f"#{decision.id}", decision.kind, prop, decision.dtype, decision.problem]
    tree = Tree(plain(" ".join(filter(None, words)), "bold"), guide_style="bright_black")
    shown = decision.rejected[:_MOST_CANDIDATES]
    for inner, candidates in groupby(shown, key=lambda rejected: rejected.nested):
        branch = tree.add(plain(f"search for an inner {inner}", "italic")) if inner else tree
        _add(branch, list(candidates), fold_routine)
    if hidden := len(decision.rejected) - len(shown):
        tree.add(Text(f"{hidden:,} more; `dnntool why LOG {decision.id}` lists all", "dim"))
    if not decision.rejected:
        tree.add(Text("no rejection was logged: it came first, or from the cache", "dim"))
    tree.add(_outcome(decision))
    is_marked = any(
        (each.by_position or each.named_by_file) and not (fold_routine and each.is_routine)
        for each in shown
    )
    actions = (Text.assemble(f"{label}: ", action) for label, action in advice(decision))
    return Group(tree, *actions, *([Text(LEGEND, "dim")] if is_marked else []))


def _add(tree: Tree, candidates: Sequence[Rejected], fold_routine: bool) -> None:
    for is_routine, run in groupby(candidates, key=lambda rejected: rejected.is_routine):
        if is_routine and fold_routine:
            tree.add(Text(f"▸ {counted(len(list(run)), 'routine rejection')}", "dim"))
            continue
        for each in run:
            name = each.impl + "*" * each.named_by_file + "~" * each.by_position
            line = Text.assemble(
                plain(f"✗ {name}", "" if is_routine else "yellow"),
                plain(f"  {each.reason}"),
                plain(f"  {each.location.rpartition('/')[2]}", "dim"),
                style="dim" if is_routine else "",
            )
            tree.add(line)


def _outcome(decision: Decision) -> Text:
    if decision.impl is None:
        return Text("nothing was created: all were rejected, or it was never used", "red")
    style = "bold red" if decision.family == "reference" else "bold green"
    cost = f"  chosen: {counted(decision.calls, 'call')}, {duration(decision.ms)}"
    return Text.assemble(plain(f"✓ {decision.impl or decision.kind}", style), cost)
