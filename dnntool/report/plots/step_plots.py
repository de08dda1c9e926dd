"""Draws a recorded run's steps: their split by library, and their flame graph."""

import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from dnntool.analysis.steps.overview import steps
from dnntool.analysis.steps.parts import has_steps
from dnntool.analysis.summary.step_tree import step_tree
from dnntool.errors import DnntoolError
from dnntool.report.plots.canvas import LIBRARY_COLOURS, axes_for, empty, label
from dnntool.report.style import counted, duration, percent
from dnntool.report.text.steps import LIBRARY_NAMES, library_rows
from dnntool.trace import Trace

_NO_STEPS = "No step: `dnntool run` and `dnntool.profile()` record those of PyTorch"
_MAX_KINDS = 8
_LEAST_SHARE = 0.001  # a narrower box would not show
_LETTERS = 135  # that fit across the flame graph
_MAX_DEPTH = 24


def libraries(trace: Trace, ax: Axes | None) -> Axes:
    if not (found := steps(trace)):
        return empty(ax, _NO_STEPS)
    kinds = found.kinds[:_MAX_KINDS]
    ax = axes_for(ax, 0.9 + 0.5 * len(kinds))
    names: dict[str, str] = {}
    for row, kind in enumerate(kinds):
        left = 0.0
        for library, name, share in library_rows(kind):
            names.setdefault(name, library)
            ax.barh(row, share, 0.7, left, color=LIBRARY_COLOURS[library], edgecolor="white")
            if share >= 0.07:
                middle = left + share / 2
                ax.text(middle, row, percent(share), ha="center", va="center", color="white")
            left += share
    ticks = [
        f"{label(kind.name, 36)}\n{duration(kind.median_ms)}, {counted(kind.count, 'step')}"
        for kind in kinds
    ]
    ax.set_yticks(range(len(kinds)), ticks)
    ax.set(xlim=(0, 1), ylim=(len(kinds) - 0.45, -0.55), xticks=[])
    ax.spines[["left", "bottom"]].set_visible(False)
    _legend(ax, names)
    return ax


def flame(trace: Trace, step: str | None, ax: Axes | None) -> Axes:
    tree = step_tree(trace) if has_steps(trace) else pl.DataFrame()
    if tree.is_empty():
        return empty(ax, _NO_STEPS)
    known = tree["step"].unique(maintain_order=True).to_list()
    if step is not None and step not in known:
        raise DnntoolError(f"no step is named {step!r}; choose from {', '.join(known)}")
    rows = tree.filter(step=step or known[0])
    total = rows["ms"][0] or 1.0
    rows = rows.filter(pl.col("ms") >= _LEAST_SHARE * total, pl.col("depth") < _MAX_DEPTH)
    depths = rows["depth"].n_unique()
    ax = axes_for(ax, 1.0 + 0.23 * depths)
    for (depth,), boxes in rows.group_by("depth", maintain_order=True):
        colours = [LIBRARY_COLOURS[library] for library in boxes["library"]]
        spans = boxes["offset_ms", "ms"].rows()
        ax.broken_barh(spans, (depth - 0.47, 0.94), color=colours, edgecolor="white", lw=0.4)
    for name, depth, start, ms in rows["name", "depth", "offset_ms", "ms"].iter_rows():
        name, room = name.removeprefix("aten::"), int(ms / total * _LETTERS) - 1
        if room >= min(len(name), 4):
            timed = f"{name} {duration(ms)}"
            text = label(timed if len(timed) <= room else name[:room], _LETTERS)
            drawn = ax.text(start + total / 400, depth, text, va="center", size=7, color="white")
            box = Rectangle((start, depth - 0.5), ms, 1, transform=ax.transData)
            drawn.set(clip_on=True, clip_path=box, in_layout=False)
    ax.set(xlim=(0, total), ylim=(depths - 0.5, -0.5), yticks=[])
    ax.set_xlabel("ms of a median step, by module, operator and kernel")
    ax.spines["left"].set_visible(False)
    used = set(rows["library"])
    _legend(ax, {f"mostly {name}": key for key, name in LIBRARY_NAMES.items() if key in used})
    return ax


def _legend(ax: Axes, libraries: dict[str, str]) -> None:
    patches = [Patch(color=LIBRARY_COLOURS[key], label=name) for name, key in libraries.items()]
    ax.legend(
        handles=patches, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=8
    )
