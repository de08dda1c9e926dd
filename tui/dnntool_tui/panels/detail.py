"""Builds the detail pane for a group of calls: their problem, timings and log lines."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text
from textual.geometry import clamp

from dnntool.analysis.summary.distribution import distribution
from dnntool.report import charts, words
from dnntool.report.lines import line_text
from dnntool.report.style import counted, duration, plain, rate
from dnntool.trace import Trace
from dnntool.trace.tables import REPEATS
from dnntool_tui.look import kind_colour
from dnntool_tui.widgets.columns import Row, colour_of_kind

_TWO_COLUMNS = 130
_SHORT = 16
_GAP = 4
_LABEL = 9


def side_by_side(*parts: tuple[RenderableType, int]) -> Table:
    grid = Table.grid(*(Column(width=width) for _, width in parts))
    grid.add_row(*(part for part, _ in parts))
    return grid


def problem_detail(trace: Trace, sig: int) -> Text:
    signature, problem = trace.signature(sig), trace.problem(sig)
    sentence = words.shape_in_words(problem)
    lines = [plain(sentence[:1].upper() + sentence[1:], f"bold {kind_colour(signature['kind'])}")]
    tensors = words.tensors_in_words(problem)
    others = [("kernel", f"{signature['impl'] or '-'} on {signature['engine']}")]
    others += words.attributes_in_words(problem)
    label = max(len(row[0]) for row in (*tensors, *others)) + 2
    widths = [max((len(row[i]) for row in tensors), default=0) + 2 for i in (1, 2, 3)]
    for name, *cells, remarks in tensors:
        padded = zip(cells, widths, ("", "magenta", "cyan"), strict=True)
        shown = (plain(cell.ljust(width), style) for cell, width, style in padded)
        lines.append(Text.assemble(plain(name.ljust(label), "dim"), *shown, plain(remarks, "dim")))
    lines += [Text.assemble(plain(name.ljust(label), "dim"), plain(text)) for name, text in others]
    return Text("\n").join(lines)


def calls_detail(
    trace: Trace,
    calls: pl.DataFrame,
    row: Row,
    what: Text,
    size: tuple[int, int],
    *,
    is_sampled: bool = False,
) -> RenderableType:
    """Returns the pane's content. `row` holds the statistics of `calls`; `what` describes them."""
    width, height = size
    is_wide = width >= _TWO_COLUMNS
    is_one_line = height < _SHORT and not is_wide  # both charts then share a line
    chart_width = clamp((width * 9 // 20 if is_wide else width) // 2 - _GAP, 2 * _LABEL, 48)
    title, *facts = what.split()
    parts: list[RenderableType] = [title, _rates(row), *facts]
    if is_sampled:
        basis = f"{counted(row['calls'], 'call')}, estimated from {calls.height:,} measured"
        parts.insert(2, Text(basis, "dim"))
    colour = colour_of_kind(row)
    bins = chart_width - _LABEL if is_one_line else chart_width
    times = distribution(calls["ms"], bins, calls.get_column(REPEATS, default=None))
    is_spread = calls["ms"].count() > 1  # one call makes no chart
    if times and is_spread and is_one_line:
        parts.insert(2, charts.sparklines(times, colour))
    elif times and is_spread:
        drawn = [
            (draw(times, (chart_width, 7 if is_wide else 5), colour), chart_width + _GAP)
            for draw in (charts.histogram, charts.time_over_calls)
        ]
        if is_wide:
            words_width = width - 2 * (chart_width + _GAP) - _GAP
            parts = [side_by_side((Group(*parts), words_width), ("", _GAP), *drawn)]
        else:
            parts += [Text(), side_by_side(*drawn)]
    if calls["sig"].has_nulls():  # parts of steps, and no lines of the log
        return Group(*parts)
    return Group(*parts, Text(), *_lines(trace, calls, max(height // 4, 3)))


def _rates(row: Row) -> Text:
    units = {"gflops": "GFLOP/s", "gbps": "GB/s", "intensity": "FLOP/byte"}
    figures = [(rate(row[name]), unit) for name, unit in units.items() if row.get(name)]
    figures += [(duration(row[f"{name}_ms"]), name) for name in ("median", "p95")]
    parts = (Text.assemble((value, "bold"), (f" {unit}", "dim")) for value, unit in figures)
    return Text("   ").join(parts)


def _lines(trace: Trace, calls: pl.DataFrame, count: int) -> Iterator[Text]:
    first = f"the first {count} of " if calls.height > count else ""
    yield Text.assemble("Lines", (f"  {first}{calls.height:,}; L opens them", "dim"))
    for call in calls.head(count).iter_rows(named=True):
        yield logged_line(trace, call)


def logged_line(trace: Trace, row: Row) -> Text:
    source = f"{trace.sources[row['source']].name}:" if len(trace.sources) > 1 else ""
    place = plain(f"{source}{row['line']}:", "yellow")
    return Text.assemble(place, plain(line_text(trace, row), "dim"), overflow="fold")


def group_title(row: Row, fields: list[str], problems: int | None) -> Text:
    """Names a group. `problems` is None where the group is time in steps, and not only calls."""
    names = " · ".join(str(row[field] or "(none)") for field in fields)
    if problems is None:
        return Text.assemble(plain(names, "bold"), ("\nEnter lists its kernels", "dim"))
    return Text.assemble(
        plain(names, "bold"),
        f"\n{counted(row['calls'], 'call')} of {counted(problems, 'problem')}",
        ("; Enter lists them", "dim"),
    )
