"""Draws the breakdown, the timeline and the histogram of call times."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import FuncFormatter, MaxNLocator

from dnntool.analysis.summary.breakdown import grouped, statistics
from dnntool.analysis.summary.distribution import distribution
from dnntool.analysis.summary.whole_step import covers_whole_steps, executions
from dnntool.analysis.timeline import MKL, Timeline, is_timed, with_offsets
from dnntool.errors import DnntoolError
from dnntool.report.plots.canvas import (
    BLUE,
    GREEN,
    GREY,
    LIBRARY_COLOURS,
    ORANGE,
    axes_for,
    colour_of,
    empty,
    label,
    log_ticks,
)
from dnntool.report.style import counted, duration, percent
from dnntool.trace import Trace
from dnntool.trace.fields import field_names
from dnntool.trace.tables import REPEATS

_NO_CALLS = "No timed call"
_COLUMNS, _MAX_BANDS = 1200, 24
_FAINTEST = 0.3  # the least opacity of a column that holds a call


def breakdown(trace: Trace, by: str | Iterable[str], limit: int, ax: Axes | None) -> Axes:
    fields = field_names(by)
    rows = statistics(*grouped(trace, fields))
    if not rows["ms"].sum():
        return empty(ax, _NO_CALLS)
    bars = [
        (
            " ".join(str(row[field]) for field in fields if row[field] != "") or "(none)",
            row["ms"],
            _colour(row),
        )
        for row in rows.head(limit).iter_rows(named=True)
    ]
    if (rest := rows.slice(limit)).height:
        bars.append((counted(rest.height, "other"), rest["ms"].sum(), GREY))
    names, times, colours = zip(*bars, strict=True)
    ax = axes_for(ax, 0.6 + 0.3 * len(bars))
    drawn = ax.barh(range(len(bars)), times, height=0.68, color=colours)
    texts = [f"{duration(ms)} · {percent(ms / sum(times))}" for ms in times]
    ax.bar_label(drawn, texts, padding=5, fontsize=9)
    ax.set_yticks(range(len(bars)), [label(name) for name in names])
    ax.set(xlim=(0, max(times) * 1.25), ylim=(len(bars) - 0.45, -0.55))
    what = "time in all steps" if covers_whole_steps(trace, fields, "exec") else "execution time"
    ax.set_xlabel(f"{what} in ms, by {', '.join(fields)}")
    return ax


def _colour(row: dict[str, Any]) -> str:
    if row.get("kind"):
        return colour_of(row["kind"])
    return LIBRARY_COLOURS.get(row.get("library", ""), BLUE)


def timeline(trace: Trace, since_ms: float, until_ms: float | None, ax: Axes | None) -> Axes:
    calls = Timeline(with_offsets(trace))
    if calls.is_empty:
        return empty(ax, _NO_CALLS)
    span = (since_ms, calls.end if until_ms is None else until_ms)
    if not span[0] < span[1]:
        raise DnntoolError(f"nothing lies between {span[0]:g} and {span[1]:g} ms")
    busy = calls.window(span, _COLUMNS).busy.with_columns(pl.col("activity").cast(pl.String))
    if len(calls.sources) * len(calls.activities) > _MAX_BANDS or len(calls.sources) == 1:
        share = pl.col("share").sum() / len(calls.sources)
        busy = busy.group_by("activity", "column").agg(share).with_columns(source=-1)
    bands = busy.partition_by("source", "activity", as_dict=True)
    order = sorted(bands, key=lambda key: (key[0], calls.activities.index(key[1])))[:_MAX_BANDS]
    has_steps = not calls.steps.is_empty()
    if not (order or has_steps):
        return empty(ax, "No call in this stretch")
    ax = axes_for(ax, 0.7 + 0.32 * (len(order) + has_steps))
    for row, key in enumerate(order):
        pixels = np.tile((*to_rgb(colour_of(key[1])), 0.0), (1, _COLUMNS, 1))
        shares = bands[key]["share"].clip(0, 1).to_numpy()
        pixels[0, bands[key]["column"].to_numpy(), 3] = _FAINTEST + (1 - _FAINTEST) * shares
        ax.imshow(pixels, aspect="auto", extent=(*span, row + 0.36, row - 0.36), origin="lower")
    names = [f"{trace.sources[s].name}: {kind}" if s >= 0 else kind for s, kind in order]
    if has_steps:
        _draw_steps(ax, calls, span)
        names = ["steps", *(name.replace(MKL, "MKL, in sampled steps") for name in names)]
    first = -1 if has_steps else 0
    ax.set_yticks(range(first, len(order)), [label(name, 40) for name in names])
    ax.set(xlim=span, ylim=(len(order) - 0.45, first - 0.55))
    ax.spines["left"].set_position(("outward", 4))  # or it would hide the first calls
    ax.xaxis.set_major_formatter(FuncFormatter(lambda ms, _: f"{ms:,.10g}"))
    ax.set_xlabel(
        f"ms from the first {'step or call' if has_steps else 'call'}"
        if is_timed(trace)
        else "ms in oneDNN: the log has no timestamps, so calls are laid end to end"
    )
    return ax


def _draw_steps(ax: Axes, calls: Timeline, span: tuple[float, float]) -> None:
    """Draws the steps of the first source above the bands. Warm-up steps are orange."""
    times = np.linspace(*span, _COLUMNS).tolist()
    steps = calls.steps_at(times, calls.steps["source"][0], reach=times[1] - times[0])
    steps = steps.drop_nulls("ms").unique("start")
    colours = [ORANGE if is_warm_up else GREEN for is_warm_up in steps["is_warm_up"]]
    boxes = steps.select("start", pl.col("ms").clip((span[1] - span[0]) / _COLUMNS)).rows()
    gap = 0.6 if steps.height < _COLUMNS / 8 else 0
    ax.broken_barh(boxes, (-1.36, 0.72), color=colours, edgecolor="white", linewidth=gap)


def histogram(trace: Trace, id: int | None, bins: int, ax: Axes | None) -> Axes:
    calls, title = executions(trace), "all calls"
    if id is not None:
        if not 0 <= id < trace.signatures.height:
            raise DnntoolError(f"no primitive has the id {id}; `top` lists the ids")
        calls, title = calls.filter(sig=id), "{kind} {problem}".format_map(trace.signature(id))
    rows = calls.select(pl.col(f"^(ms|{REPEATS})$")).collect()
    times, repeats = rows["ms"], rows.get_column(REPEATS, default=None)
    # A logged 0 would stretch the scale to nothing; it joins the shortest calls.
    shortest = times.filter(times > 0).min()
    spread = distribution(times.clip(shortest), bins, repeats) if shortest else None  # type: ignore[arg-type]
    if spread is None:
        return empty(ax, _NO_CALLS)
    high = max(spread.max_ms, spread.min_ms * 1.05)
    ax = axes_for(ax, 2.6)
    ax.set_xscale("log")
    ax.stairs(spread.counts, np.geomspace(spread.min_ms, high, bins + 1), fill=True, color=BLUE)
    median = f"median {duration(spread.median_ms)}"
    ax.axvline(spread.median_ms, color="black", linewidth=1, linestyle="--", label=median)
    ax.set(xlim=(spread.min_ms / 1.4, high * 1.4), ylabel="calls")
    ax.set_xlabel(f"time per call, {label(title, 80)}")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    log_ticks(ax.xaxis, duration)
    ax.legend(frameon=False, fontsize=9)
    return ax
