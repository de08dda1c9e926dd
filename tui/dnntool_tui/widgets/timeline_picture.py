"""Draws a time range: one lane for each source, then the current source split by activity."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from dnntool.analysis.timeline import CREATE, Timeline, Window
from dnntool.report.charts import columns
from dnntool.report.style import duration
from dnntool.trace import Trace
from dnntool.trace.selection import Span
from dnntool_tui.look import kind_colour
from dnntool_tui.scene import Scene
from dnntool_tui.widgets.columns import Cell, Row, padded

Shares = dict[str, list[float]]  # for each activity, its share of each column

SAMPLED_STEPS = "MKL shows only in sampled steps (●)"
_MARKS = {CREATE: "▒", "reorder": "▓"}  # so that they stand out with no colour too
_NOTABLE_SHARE = 0.3
_TALLEST_TRACK = 7
_TICK_COLUMNS = 12


@dataclass(frozen=True)
class Picture:
    lines: list[Strip]
    lane_at: dict[int, int]  # by line


def label_width(width: int) -> int:
    return 22 if width >= 120 else 15


def columns_in(width: int) -> int:
    return max(width - label_width(width) - 1, 1)


def draw(scene: Scene, span: Span, lane: int, size: tuple[int, int]) -> Picture:
    width, height = size
    trace, timeline, idle = scene.whole, scene.timeline, scene.idle_track
    window = timeline.window(span, columns_in(width))
    sources, activities = timeline.sources, timeline.activities
    left = label_width(width)
    lines = [_strip("", "", left, cells) for cells in _ruler(window)]
    if timeline.steps.height:
        lines.append(_strip("steps", "bold", left, _steps(timeline, window, sources[lane])))
    room = max((height - len(lines)) // 2, 1)
    first = max(min(lane - room // 2, len(sources) - room), 0)
    lane_at = {}
    for index, source in list(enumerate(sources))[first : first + room]:
        lane_at[len(lines)] = index
        name = trace.sources[source].name.rpartition("/")[2] if len(sources) > 1 else "all"
        label = f"▸{name}" if index == lane and len(sources) > 1 else name
        cells = _lane(trace, window, source)
        lines.append(_strip(label, "bold" if index == lane else "", left, cells))
    size = window.columns, height - len(lines)
    tracks = _tracks(_shares(window, sources[lane]), activities, idle, size)
    tall = max(min((height - len(lines)) // max(len(tracks), 1), _TALLEST_TRACK), 1)
    fill = 1 - (0.5 if tall > 1 else 0.125) / tall  # keeps full tracks apart
    for name, shares in tracks.items():
        colour = "dim bright_black" if name == idle else kind_colour(name)
        for row, text in enumerate(columns([min(share, 1) * fill for share in shares], 1, tall), 1):
            cells = [
                (c, colour) if c != " " else ("_" if row == tall else c, "dim bright_black")
                for c in text
            ]
            label = f"{name} {_MARKS.get(name, '')}" if row == tall else ""
            lines.append(_strip(label, "dim" if name == idle else colour, left, cells))
    return Picture(lines, lane_at)


def _strip(label: str, style: str, left: int, cells: Sequence[Cell]) -> Strip:
    cells = [(f" {padded(label.rstrip(), left - 2, True)} ", style), *cells]
    return Strip([Segment(text, Style.parse(style)) for text, style in cells]).simplify()


def _shares(window: Window, source: int) -> Shares:
    shares: Shares = defaultdict(lambda: [0.0] * window.columns)
    for _, activity, column, share in window.busy.filter(source=source).iter_rows():
        shares[activity][column] = share
    return shares


def _tracks(
    shares: Shares, activities: Sequence[str], idle: str | None, size: tuple[int, int]
) -> Shares:
    """Returns a track for each activity and for idle time. Kinds that do not fit share one."""
    width, room = size

    def total(names: Sequence[str]) -> list[float]:
        tracks = [shares[name] for name in names]
        return [sum(each) for each in zip([0.0] * width, *tracks, strict=True)]

    marked = [name for name in ("reorder", CREATE) if name in activities]
    kinds = [name for name in activities if name not in marked]
    room = max(room - len(marked) - (1 if idle else 0), 1)
    own = kinds if len(kinds) <= room else kinds[: room - 1]
    tracks = {name: shares[name] for name in own}
    if rest := kinds[len(own) :]:
        tracks["other kinds"] = total(rest)
    tracks |= {name: shares[name] for name in marked}
    if idle:
        tracks[idle] = [1 - busy if busy < 0.97 else 0.0 for busy in total(activities)]
    return tracks


def _lane(trace: Trace, window: Window, source: int) -> list[Cell]:
    shares, cells = _shares(window, source), []
    for column in range(window.columns):
        here = {name: each[column] for name, each in shares.items() if each[column] > 0}
        if not here:
            cells.append(("·", "bright_black"))
            continue
        busy = sum(here.values())
        notable = [name for name in _MARKS if here.get(name, 0) >= _NOTABLE_SHARE * busy]
        name = max(notable or here, key=here.__getitem__)
        mark = _MARKS.get(name, "█") if busy >= 0.5 else columns([busy], 1)[0]
        cells.append((mark, kind_colour(name)))
    for _, name, sig, ms, first, last in window.wide_calls.filter(source=source).iter_rows():
        label = f"▏#{sig} {name} {duration(ms)} {trace.signature(sig)['problem']}"
        text = padded(label, last + 1 - first, True)
        if len(text) == last + 1 - first:  # not so with characters that take two cells
            cells[first : last + 1] = [(letter, f"reverse {kind_colour(name)}") for letter in text]
    return cells


def step_label(step: Row) -> str:
    """Names a row of `Timeline.steps`, as in `● step 3 of ResNet, 45 ms`."""
    mark, kind = "● " if step["is_sampled"] else "", "warm-up" if step["is_warm_up"] else "step"
    return f"{mark}{kind} {step['number']:,} of {step['step']}, {duration(step['ms'])}"


def _steps(timeline: Timeline, window: Window, source: int) -> list[Cell]:
    """Draws each step as a block, with as much of its number, time and name as fits."""
    start, end = window.span
    middles = [start + (end - start) * (n + 0.5) / window.columns for n in range(window.columns)]
    cells: list[Cell] = []
    near = timeline.steps_at(middles, source, reach=(end - start) / window.columns)
    for step, run in groupby(near.iter_rows(named=True)):
        width = len(list(run))
        if step["ms"] is None:
            cells.append(("·" * width, "bright_black"))
            continue
        mark = "●" if step["is_sampled"] else "▏"
        number = f"{mark}{step['number']:,}"
        timed = f"{number}: {duration(step['ms'])}"
        labels = (f"{timed} {step['step']}", timed, number, mark)
        label = next(text for text in labels if len(text) <= width)
        colour = "yellow" if step["is_warm_up"] else "green"
        cells.append((padded(label, width, True), f"reverse {colour}"))
    return cells


def _ruler(window: Window) -> Iterator[list[Cell]]:
    start, end = window.span
    unit, scale = ("s", 1e3) if end - start >= 5000 else ("ms", 1.0)
    has_long_labels = end > 1000 * (end - start)
    least = (end - start) / window.columns * (_TICK_COLUMNS + (4 if has_long_labels else 0))
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= least)
    digits = max(-math.floor(math.log10(step / scale) + 1e-9), 0)
    labels, ticks = " " * window.columns, ["─"] * window.columns
    for number in range(math.ceil(start / step), math.ceil(end / step)):
        at = min(max(window.column_at(number * step), 0), window.columns - 1)
        label = f"{number * step / scale:,.{digits}f} {unit}"
        ticks[at] = "┴"
        if at + len(label) <= window.columns:
            labels = labels[:at] + label + labels[at + len(label) :]
    yield [(labels, "dim")]
    yield [("".join(ticks), "bright_black")]
