"""Draws the breakdown, the timeline and the histogram of call times."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import FuncFormatter, MaxNLocator

from dnntool.analysis.summary.breakdown import grouped, statistics
from dnntool.analysis.summary.distribution import distribution
from dnntool.analysis.timeline import Timeline, with_offsets
from dnntool.errors import DnntoolError
from dnntool.report.plots.canvas import BLUE, GREY, axes_for, colour_of, empty, label, log_ticks
from dnntool.report.style import counted, duration, percent
from dnntool.trace import Trace
from dnntool.trace.fields import field_names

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
            colour_of(row["kind"]) if "kind" in row else BLUE,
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
    ax.set_xlabel(f"execution time in ms, by {', '.join(fields)}")
    return ax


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
    if not order:
        return empty(ax, "No call in this stretch")
    ax = axes_for(ax, 0.7 + 0.32 * len(order))
    for row, key in enumerate(order):
        pixels = np.tile((*to_rgb(colour_of(key[1])), 0.0), (1, _COLUMNS, 1))
        shares = bands[key]["share"].clip(0, 1).to_numpy()
        pixels[0, bands[key]["column"].to_numpy(), 3] = _FAINTEST + (1 - _FAINTEST) * shares
        ax.imshow(pixels, aspect="auto", extent=(*span, row + 0.36, row - 0.36), origin="lower")
    names = [f"{trace.sources[s].name}: {kind}" if s >= 0 else kind for s, kind in order]
    ax.set_yticks(range(len(order)), [label(name, 40) for name in names])
    ax.set(xlim=span, ylim=(len(order) - 0.45, -0.55))
    ax.spines["left"].set_position(("outward", 4))  # or it would hide the first calls
    ax.xaxis.set_major_formatter(FuncFormatter(lambda ms, _: f"{ms:,.10g}"))
    ax.set_xlabel(
        "ms from the first call"
        if trace.has_timestamps
        else "ms in oneDNN: the log has no timestamps, so calls are laid end to end"
    )
    return ax


def histogram(trace: Trace, id: int | None, bins: int, ax: Axes | None) -> Axes:
    calls, title = trace.events.lazy().filter(op="exec"), "all calls"
    if id is not None:
        if not 0 <= id < trace.signatures.height:
            raise DnntoolError(f"no primitive has the id {id}; `top` lists the ids")
        calls, title = calls.filter(sig=id), "{kind} {problem}".format_map(trace.signature(id))
    times = calls.select("ms").collect()["ms"]
    # A logged 0 would stretch the scale to nothing; it joins the shortest calls.
    shortest = times.filter(times > 0).min()
    spread = distribution(times.clip(shortest), bins) if shortest else None  # type: ignore[arg-type]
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
