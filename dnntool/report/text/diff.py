"""Renders the comparison of two runs as text."""

import re
from typing import Any

import polars as pl
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from dnntool.analysis.diff import Diff, Side
from dnntool.analysis.diff.explain import BETWEEN, GROUPINGS, KindChange
from dnntool.analysis.diff.step_time import WALL
from dnntool.analysis.steps.layers import in_modules
from dnntool.report.style import counted, duration, plain, table
from dnntool.report.text.steps import LIBRARY_NAMES
from dnntool.report.text.top import brief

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
_LIBRARIES = LIBRARY_NAMES | {BETWEEN: "between steps"}
_CAUSES_SHOWN = 5
_FEWEST_ROWS, _MOST_ROWS = 3, 10
_LEAST_EFFECT = 0.01  # of the step
DIFFERS = (pl.col("status") != "same") | pl.col("impl_changed") | _RECOUNTED


def _moved(change: float) -> str:
    if change >= 1:
        return f"{change + 1:,.1f} times the time"
    return f"{abs(change):.1%} {'more' if change > 0 else 'less'} time" if change else "no change"


def measured(result: Diff) -> str:
    """Names the time that `change` is about, as in `Wall time of a step`."""
    what = "Wall time of" if result.basis == WALL else f"{result.basis.capitalize()} time in"
    return f"{what} {'a step' if result.unit == 'iteration' else 'the run'}"


def step_parts(result: Diff) -> list[tuple[str, float, float]]:
    """Returns the parts of a step other than the kernels' usual time: name, before and after."""
    before, after = result.before, result.after
    parts = [
        ("beyond the medians", before.stall_ms, after.stall_ms),
        ("creation", before.create_ms, after.create_ms),
        ("between calls", before.between_ms or 0.0, after.between_ms or 0.0),
    ]
    return [] if result.incomparable else [part for part in parts if any(part[1:])]


def _verdict(result: Diff) -> list[str]:
    if result.change is None:
        return [f"These runs cannot be compared: {result.incomparable}."]
    before, after = result.before, result.after
    change = _moved(round(result.change, 6))
    if 0.0005 <= abs(result.change) < result.noise:
        change += ", within the noise of the steps"
    lines = [
        f"{measured(result)}: {duration(before.step_ms)} → {duration(after.step_ms)}, {change}."
    ]
    if result.explanation.height:
        rows = causes(result).filter(by="library").select("name", "ms_before", "ms_after").rows()
        least = 0.005 * max(before.step_ms, after.step_ms)
        listed = (f"{n} {duration(a)} → {duration(b)}" for n, a, b in rows if max(a, b) > least)
        lines.append(f"Of that: {'; '.join(listed)}.")
    elif others := step_parts(result):
        parts = [("calls at their medians", before.total_ms, after.total_ms), *others]
        listed = (f"{name} {duration(old)} → {duration(new)}" for name, old, new in parts)
        lines.append(f"Of that: {'; '.join(listed)}.")
    if len(result.steps) == 1:  # the first line has its times
        lines.append(f"{_kind_counts(result.steps[0])}.")
    elif result.steps:
        lines += map(_kind_line, result.steps)
    elif before.iterations and after.iterations:
        lines.append(f"Steady state: {_iterations(before)} → {_iterations(after)}.")
    return lines


def _kind_counts(kind: KindChange) -> str:
    counts = _pair(f"{kind.count_before:,}", f"{kind.count_after:,}")
    return f"Steps of {_pair(kind.name_before, kind.name_after)}: {counts}"


def _kind_line(kind: KindChange) -> str:
    return f"{_kind_counts(kind)}, each {duration(kind.ms_before)} → {duration(kind.ms_after)}."


def causes(result: Diff) -> pl.DataFrame:
    """Returns `Diff.explanation` with the names that reports show."""
    name = pl.col("name")
    of_none = pl.when(name == "(none)").then(pl.format("(no {})", "by")).otherwise(name)
    in_words = pl.when(by="library").then(name.replace(_LIBRARIES)).otherwise(of_none)
    return result.explanation.with_columns(name=in_words)


def main_causes(
    result: Diff, limit: int | None = _CAUSES_SHOWN, show_all: bool = False
) -> pl.DataFrame:
    """Returns up to `limit` operators and as many modules, of those that changed."""
    rows = causes(result).filter(pl.col("by") != GROUPINGS[0])
    rows = rows if show_all else rows.filter(pl.col("status") != "same")
    return rows if limit is None else rows.filter(pl.int_range(pl.len()).over("by") < limit)


def causes_table(rows: pl.DataFrame) -> Table:
    cells = (
        [
            plain(status, STATUS_STYLES[status]),
            _signed(delta),
            duration(was),
            duration(now),
            by,
            name,
        ]
        for by, name, status, was, now, delta in rows.rows()
    )
    return table([">Status", ">Effect", ">Before", ">After", "Of", "Name"], cells)


def _signed(ms: float) -> str:
    return ("+" if ms > 0 else "") + duration(ms)


def _iterations(side: Side) -> str:
    length = f" of {counted(side.period, 'call')}" if side.period else ""
    return counted(side.iterations or 0, "iteration") + length


def _causes_of_a_shift(result: Diff) -> str:
    before, after = result.before, result.after
    if before.version and after.version and before.version != after.version:
        return "the other version of the library, or to the machine and its load"
    if before.version and after.version:
        return "the machine, its load or its settings"
    return (
        "the machine, its load or its settings, or the library, whose version a log does not give"
    )


def headlines(result: Diff) -> list[str]:
    """Returns the verdict, and then the sentences that explain it."""
    before, after = result.before, result.after
    lines = _verdict(result)
    if result.shift is not None and not result.incomparable:
        lines.append(
            f"Common shift: the {counted(result.unchanged, 'unchanged kernel')} take about "
            f"{_moved(result.shift)}. That points to {_causes_of_a_shift(result)}, "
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
    what = " ".join(filter(None, [row["kind"], direction, row["dtype"], brief(row["problem"])]))
    count = "only in the warm-up" if calls == ["0", "0"] else f"calls: {_pair(*calls)}"
    details = [_pair(row["impl_before"], row["impl_after"])]
    if row["kind"] == "reorder" or (row["layout_changed"] and not row["impl_changed"]):
        details.append(_pair(row["layout_before"], row["layout_after"]))
    details += _OPERATIONS.findall(f"{row['aux']} {row['attrs']}")
    if row["status"] == "slower" and row["ms_after"] <= row["ms_before"]:
        details.append("it lags behind the common shift")
    lines = [
        plain(what),
        plain(f"{_pair(*times)} a call; {count}"),
        plain("; ".join(filter(None, details)), "bold" if row["impl_changed"] else "dim"),
    ]
    if row["modules"]:
        lines.append(plain(in_modules(row["modules"]), "dim"))
    status = plain(row["status"], STATUS_STYLES[row["status"]])
    return [status, _signed(row["delta_ms"]), Text("\n").join(lines)]


def changes_table(rows: pl.DataFrame) -> Table:
    headers = [">Status", ">Effect", "Problem in oneDNN"]
    return table(headers, map(_cells, rows.iter_rows(named=True)))


def _rows_that_matter(result: Diff, rows: pl.DataFrame) -> int:
    """Returns how many of the leading rows, which are ranked by their effect, to show."""
    least = _LEAST_EFFECT * max(result.before.step_ms, result.after.step_ms)
    large = rows.filter(pl.col("delta_ms").abs() >= least).height
    return min(max(large, _FEWEST_ROWS), _MOST_ROWS)


def render(result: Diff, limit: int | None = None, show_all: bool = False) -> RenderableType:
    """Renders a diff, with `limit` problems: by default those that matter, and with 0 all.

    Problems that differ only by noise are left out, unless `show_all`.
    """
    rows = result.changes if show_all else result.changes.filter(DIFFERS)
    if limit is None and not show_all:
        limit, most_causes = _rows_that_matter(result, rows), _CAUSES_SHOWN
    else:
        most_causes = limit or result.explanation.height
    shown = rows.head(limit) if limit else rows
    first, *rest = headlines(result)
    parts: list[RenderableType] = [
        plain(first, "bold red" if result.incomparable else "bold"),
        *map(plain, rest),
    ]
    if (changed := main_causes(result, most_causes, show_all)).height:
        parts += ["", causes_table(changed)]
    elif result.explanation.height:
        parts.append(plain("No single operator or module changed beyond the noise.", "green"))
    if shown.height:
        parts += ["", changes_table(shown)]
    elif result.changes.height and not (rows.height or changed.height or result.incomparable):
        parts.append(plain("No single kernel changed beyond the noise.", "green"))
    notes = [*result.notes, f"Compared {result.before.name} → {result.after.name}"]
    if (hidden := rows.slice(shown.height)).height:
        effect = f"{_signed(float(hidden['delta_ms'].sum()))} in all"
        notes.insert(0, f"{counted(hidden.height, 'more row')}, {effect}; see --limit.")
    return Group(*parts, *(plain(note, "dim") for note in notes))
