"""Renders dispatch decisions, with fixable rejections first and routine ones folded."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from dnntool.analysis.dispatch import HOW_TO_RECORD, Decision, Dispatch, Rejected
from dnntool.report.style import counted, duration, heading, plain
from dnntool.report.text import routes
from dnntool.report.text.top import frame_table

_Row = tuple[str, Text]  # a label and what follows it

BY_POSITION = "(by position): linked only by its position in the log, which threads can upset"
NOT_TIMED = "The fixes were not timed; `dnntool tune LOG` measures what they gain."
_ASKED_SHOWN = 4


def render(dispatch: Dispatch, limit: int = 10, everything: bool = False) -> RenderableType:
    """Renders the decisions. With `everything`, or only one decision, all candidates show."""
    shown = dispatch.head(limit).decisions
    everything |= dispatch.table.height == 1
    parts: list[RenderableType] = []
    if dispatch.routes and dispatch.routes.routes:
        parts.append(routes.render(dispatch.routes, limit))
    has_routes = bool(parts)
    actionable = dispatch.reasons.filter(is_routine=False)
    if actionable.height and len(shown) > 1:
        about = "Reasons you can act on, by the time of the primitives that met them"
        parts.append(Text(about, "bold"))
        parts.append(frame_table(actionable.select("reason", "primitives", "ms").head(5)))
    parts += [render_decision(d, everything, bool(dispatch.dispatch_lines)) for d in shown]
    notes = []
    if not shown and has_routes:
        notes.append("None of these operators reached oneDNN, or none passes the filters.")
    elif not shown:
        notes.append("No primitive is in this log, or none passes the filters.")
        notes.append("`dnntool summary` lists errors and failed checks.")
    if dispatch.table.height > len(shown):
        more = counted(dispatch.table.height - len(shown), "more primitive")
        notes.append(f"{more}; `--limit N` shows more, and `why LOG ID` one in full.")
    notes += dispatch.notes
    if any(decision.probe and decision.probe.candidates for decision in shown):
        notes.append("The `asked` rows are not from the log: that library gave them just now.")
    if any(decision.fixes for decision in shown):
        notes.append(NOT_TIMED)
    if any(r.by_position for d in shown for r in d.rejected if everything or not r.is_routine):
        notes.append(BY_POSITION)
    parts += [Text(), *(plain_lines(note, "dim") for note in notes)] if notes else []
    if not dispatch.dispatch_lines and (shown or not has_routes):
        parts.append(Text(HOW_TO_RECORD))
    return Group(*parts)


def plain_lines(text: str, style: str) -> Text:
    return Text("\n").join(plain(line, style) for line in text.split("\n"))


def render_decision(
    decision: Decision, everything: bool = True, log_has_dispatch: bool = True
) -> RenderableType:
    rows = list(_in_order(decision) if everything else _folded(decision))
    if log_has_dispatch and not decision.rejected:
        rows.insert(0, ("rejected", Text("none logged: it came first, or from the cache", "dim")))
    rows += [("asked", line) for line in asked_again(decision, everything)]
    attrs = [("with", plain(decision.attrs, "dim"))] if everything and decision.attrs else []
    chosen = ("chosen", outcome(decision))
    grid = Table.grid(Column(width=10), Column(overflow="fold"))
    for row in [*attrs, *rows, chosen] if everything else [chosen, *rows]:
        grid.add_row(*row)
    for row in actions_to_try(decision):
        grid.add_row(*row)
    return Group(heading(title(decision)), Padding(grid, (0, 0, 0, 2), expand=False))


def title(decision: Decision) -> str:
    prop = "" if decision.prop == "undef" else decision.prop
    words = [f"#{decision.id}", decision.kind, prop, decision.dtype, decision.problem]
    return " ".join(filter(None, words))


def outcome(decision: Decision, mark: str = "", cost_label: str = "") -> Text:
    if decision.impl is None:
        return Text("nothing was created: all were rejected, or it was never used", "red")
    style = "bold red" if decision.family == "reference" else "bold green"
    cost = f"  {cost_label}{counted(decision.calls, 'call')}, {duration(decision.ms)}"
    return Text.assemble(plain(mark + (decision.impl or decision.kind), style), cost)


def rejected_name(rejected: Rejected) -> str:
    return f"a kernel in {rejected.impl}" if rejected.named_by_file else rejected.impl


def position_note(rejected: Rejected) -> Text:
    return Text(" (by position)" if rejected.by_position else "", "dim")


def _line(rejected: Rejected, with_location: bool = False) -> Text:
    return Text.assemble(
        plain(f"inner {rejected.nested}: " if rejected.nested else ""),
        plain(rejected_name(rejected), "" if rejected.is_routine else "yellow"),
        plain(f": {rejected.reason}"),
        position_note(rejected),
        plain(f"  {rejected.location}" if with_location else "", "dim"),
        style="dim" if rejected.is_routine else "",
    )


def asked_again(decision: Decision, everything: bool = True) -> Iterator[Text]:
    """Yields the rejections that a probe heard, for a log that has none of its own."""
    candidates = decision.probe.candidates if decision.probe else ()
    if everything:
        for each in candidates:
            where = plain(f"  {each.location}", "dim")
            yield plain(f"{each.impl}: {each.reason}".removeprefix(": ")) + where
        return
    by_reason: dict[str, list[str]] = {}
    for each in candidates:
        if not each.is_routine:
            by_reason.setdefault(each.reason, []).append(each.impl)
    for reason, (first, *others) in list(by_reason.items())[:_ASKED_SHOWN]:
        more = Text(f" (and {len(others)} more)" if others else "", "dim")
        yield plain(first, "yellow") + plain(f": {reason}") + more
    shown = sum(map(len, list(by_reason.values())[:_ASKED_SHOWN]))
    if rest := len(candidates) - shown:
        yield Text(f"{counted(rest, 'other rejection')}; --all lists them", "dim")


def actions_to_try(decision: Decision) -> Iterator[_Row]:
    if decision.probe and decision.probe.note:
        yield "probe", plain(decision.probe.note)
    if decision.advice:
        change, *grounds = decision.advice.lines()
        label = "fix" if decision.fixes else "try"
        yield label, Text("\n").join([plain(change, "cyan"), *map(plain, grounds)])


def _in_order(decision: Decision) -> Iterator[_Row]:
    for rejected in decision.rejected:
        yield "rejected", _line(rejected, with_location=True)


def _folded(decision: Decision) -> Iterator[_Row]:
    by_reason: dict[tuple[str, str | None], list[Rejected]] = {}
    for rejected in decision.rejected:
        if not rejected.is_routine:
            by_reason.setdefault((rejected.reason, rejected.nested), []).append(rejected)
    for first, *others in by_reason.values():
        yield "rejected", _line(first) + Text(f" (and {len(others)} more)" if others else "", "dim")
    if routine := sum(rejected.is_routine for rejected in decision.rejected):
        yield "" if by_reason else "rejected", Text(counted(routine, "routine rejection"), "dim")
