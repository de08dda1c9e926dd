"""Plots speed against arithmetic intensity, with the roof if the peaks are known."""

import polars as pl
from matplotlib.axes import Axes

from dnntool.analysis.roofline import ALL_TYPES, Peaks, Roofline
from dnntool.report.plots.canvas import axes_for, colour_of, empty, label, log_ticks
from dnntool.report.style import rate

_NUMBERED = 5
_MAX_POINTS = 500
_ROOF = "#30363d"


def draw(result: Roofline, ax: Axes | None) -> Axes:
    rows = result.rows.with_columns(result.kinds)
    rows = rows.filter(pl.col("gflops") > 0, pl.col("intensity") > 0).head(_MAX_POINTS)
    if rows.is_empty():
        return empty(ax, "No convolution, matmul, inner product or rnn with a known size and time")
    ax = axes_for(ax, 4.2)
    ax.set(xscale="log", yscale="log", xlabel="FLOP per byte", ylabel="GFLOP/s")
    rows = rows.with_columns(area=14 + 330 * pl.col("ms") / pl.col("ms").max())
    for (kind,), points in rows.group_by("kind", maintain_order=True):
        x, y, area = (points[name].to_numpy() for name in ("intensity", "gflops", "area"))
        ax.scatter(x, y, area, colour_of(kind), alpha=0.65, edgecolors="white", linewidths=0.6)
        ax.scatter([], [], 40, colour_of(kind), label=label(kind))
    xs, ys = rows["intensity"].to_list(), rows["gflops"].to_list()
    if result.peaks:
        ys += result.peaks.by_type.values()
        xs += [gflops / result.peaks.gbps for gflops in result.peaks.by_type.values()]
    ax.set(xlim=(min(xs) / 3, max(xs) * 2.5), ylim=(min(ys) / 2.5, max(ys) * 2))
    if result.peaks:
        _draw_roof(ax, result.peaks)
    _number_costliest(ax, rows)
    log_ticks(ax.xaxis, "{:,.10g}".format)
    log_ticks(ax.yaxis, "{:,.10g}".format)
    ax.grid(color="#e8eaee")
    ax.legend(loc="lower right", fontsize=9, title="area: total time", title_fontsize=8)
    return ax


def _draw_roof(ax: Axes, peaks: Peaks) -> None:
    left, right = ax.get_xlim()
    ridge = max(peaks.by_type.values()) / peaks.gbps
    slope = f"{rate(peaks.gbps)} GB/s"
    ax.plot([left, ridge], [left * peaks.gbps, ridge * peaks.gbps], color=_ROOF, label=slope)
    for name, gflops in peaks.by_type.items():
        ax.plot([gflops / peaks.gbps, right], [gflops, gflops], color=_ROOF)
        text = f"{rate(gflops)} GFLOP/s" + ("" if name == ALL_TYPES else f" {name}")
        ax.annotate(text, (right, gflops), (-2, 3), textcoords="offset points", ha="right", size=9)


def _number_costliest(ax: Axes, rows: pl.DataFrame) -> None:
    """Labels the costliest points with their ids, skipping labels that would overlap."""
    taken: list[complex] = []
    to_unit_square = ax.transScale + ax.transLimits
    for id, x, y, area in rows.select("id", "intensity", "gflops", "area").head(_NUMBERED).rows():
        place = complex(*to_unit_square.transform((x, y)))
        if all(abs(place - other) > 0.05 for other in taken):
            taken.append(place)
            below = (0, -10 - area**0.5 / 2)
            ax.annotate(f"#{id}", (x, y), below, textcoords="offset points", ha="center", size=8)
