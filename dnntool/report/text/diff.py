"""Renders the comparison of two runs as text."""

import re
from typing import Any

import polars as pl
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from dnntool.analysis.diff import Diff
from dnntool.analysis.steps.layers import in_modules
from dnntool.report.style import counted, duration, plain, table

STATUS_STYLES = {
    "slower": "red",
    "faster": "green",
    "added": "yellow",
    "removed": "cyan",
    "same": "dim",
}
_SETTINGS = {"version": "oneDNN version", "isa": "ISA", "threads": "Thread count"}
# The algorithm and post-ops tell problems of one shape apart.
_OPERATIONS = re.compile(r"(?:alg:(?!(?:de)?convolution)|post[-_]ops:)(\S+)")
_RECOUNTED = (pl.col("calls_after") / pl.col("calls_before")).fill_nan(1).log().abs() > 0.1
DIFFERS = (pl.col("status") != "same") | pl.col("impl_changed") | _RECOUNTED


def _moved(change: float) -> str:
    if change >= 1:
        return f"{change + 1:,.1f} times the time"
    return f"{abs(change):.1%} {'more' if change > 0 else 'less'} time" if change else "no change"


def headlines(result: Diff) -> list[str]:
    before, after = result.before, result.after
    per = "Steady state per iteration" if result.unit == "iteration" else "Total for equal work"
    total = f"{per}: {duration(before.total_ms)} → {duration(after.total_ms)}"
    lines = [total + ("." if result.change is None else f", {_moved(result.change)}.")]
    if result.shift is not None:
        lines.append(
            f"Common shift: the {counted(result.unchanged, 'unchanged kernel')} take about "
            f"{_moved(result.shift)}. That points to the machine, its load or its settings, "
            "and no kernel is blamed for it."
        )
    for name, title in _SETTINGS.items():
        old, new = getattr(before, name), getattr(after, name)
        if old and new and old != new:
            lines.append(f"{title}: {old} → {new}.")
    counts = ", ".join(f"{count:,} {status}" for status, count in result.counts.items() if count)
    switched = int(result.changes["impl_changed"].sum())
    if switched:
        counts += f"; {switched:,} on another implementation"
    if counts:
        lines.append(f"Problems: {counts}.")
    return lines


def _pair(before: str | None, after: str | None) -> str:
    return f"{before} → {after}" if before and after and before != after else after or before or ""


def _cells(row: dict[str, Any]) -> list[object]:
    times = [None if row[key] is None else duration(row[key]) for key in ("ms_before", "ms_after")]
    calls = [
        f"{row[key]:,.3g}" if row[key] < 100 else f"{row[key]:,.0f}"
        for key in ("calls_before", "calls_after")
    ]
    direction = row["prop"] if row["prop"].startswith("backward") else ""
    what = plain(" ".join(filter(None, [row["kind"], direction, row["dtype"], row["problem"]])))
    details = [_pair(row["impl_before"], row["impl_after"])]
    if row["kind"] == "reorder" or (row["layout_changed"] and not row["impl_changed"]):
        details.append(_pair(row["layout_before"], row["layout_after"]))
    details += _OPERATIONS.findall(f"{row['aux']} {row['attrs']}")
    if row["status"] == "slower" and row["ms_after"] <= row["ms_before"]:
        details.append("it lags behind the common shift")
    if row["modules"]:
        details.append(in_modules(row["modules"]))
    below = plain("; ".join(filter(None, details)), "bold" if row["impl_changed"] else "dim")
    return [
        plain(row["status"], STATUS_STYLES[row["status"]]),
        ("+" if row["delta_ms"] > 0 else "") + duration(row["delta_ms"]),
        _pair(*times),
        "warm-up" if calls == ["0", "0"] else _pair(*calls),
        Text("\n").join([what, below]),
    ]


def changes_table(rows: pl.DataFrame) -> Table:
    headers = [">Status", ">Effect", ">Time a call", ">Calls", "Problem and implementation"]
    return table(headers, map(_cells, rows.iter_rows(named=True)))


def render(result: Diff, limit: int | None = 20, show_all: bool = False) -> RenderableType:
    """Renders a diff. Problems that differ only by noise are left out, unless `show_all`."""
    rows = result.changes if show_all else result.changes.filter(DIFFERS)
    shown = rows.head(rows.height if limit is None else limit)
    first, *rest = headlines(result)
    parts: list[RenderableType] = [
        plain(f"{result.before.name} → {result.after.name}", "dim"),
        plain(first, "bold"),
        *map(plain, rest),
    ]
    if shown.height:
        parts += ["", changes_table(shown)]
    elif result.changes.height and not rows.height:
        parts.append(plain("No single kernel changed beyond the noise.", "green"))
    if hidden := rows.height - shown.height:
        parts.append(plain(f"{counted(hidden, 'more row')}; see --limit.", "dim"))
    return Group(*parts, *(plain(note, "dim") for note in result.notes))
