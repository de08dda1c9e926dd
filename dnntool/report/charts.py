"""Charts made of characters."""

from collections.abc import Mapping, Sequence

import polars as pl
from rich.cells import set_cell_size
from rich.text import Text

from dnntool.analysis.summary.distribution import Distribution
from dnntool.report.style import counted, duration, percent, visible

_EIGHTHS = " ▁▂▃▄▅▆▇█"


def columns(values: Sequence[float], top: float, height: int = 1) -> list[str]:
    """Returns the lines of a column chart, topmost first. Every positive value is visible."""
    levels = [max(round(min(v / top, 1) * height * 8), 1) if v > 0 else 0 for v in values]
    return [
        "".join(_EIGHTHS[min(max(level - 8 * row, 0), 8)] for level in levels)
        for row in reversed(range(height))
    ]


def axis(ends: tuple[str, str], width: int) -> str:
    return f"{ends[0]} {'─' * (width - len(ends[0]) - len(ends[1]) - 2)} {ends[1]}"


def chart(
    title: Text, values: Sequence[float], ends: tuple[str, str], size: tuple[int, int], style: str
) -> Text:
    """Returns a column chart that fills `size`, above an axis with a label at each end."""
    width, height = size
    each = max(width // len(values), 1)
    gap = [0.0] if each > 2 else []
    widened = [level for value in values for level in [value] * (each - len(gap)) + gap]
    lines = [Text(line, style) for line in columns(widened, max(values), height)]
    below = Text(axis(ends, len(widened) - len(gap)), "dim")
    return Text("\n", no_wrap=True, overflow="crop").join([title, *lines, below])


def histogram(times: Distribution, size: tuple[int, int], style: str) -> Text:
    title = Text.assemble("Histogram", (f"  median {duration(times.median_ms)}", "dim"))
    ends = duration(times.min_ms), duration(times.max_ms)
    return chart(title, times.counts, ends, size, style)


def time_over_calls(times: Distribution, size: tuple[int, int], style: str) -> Text:
    title = Text.assemble("Time over calls", (f"  top {duration(times.max_ms)}", "dim"))
    return chart(title, times.course, ("first", counted(times.calls, "call")), size, style)


def sparklines(times: Distribution, style: str) -> Text:
    """Returns the histogram and the time over calls together on one line."""
    [counts], [course] = (columns(values, max(values)) for values in (times.counts, times.course))
    return Text.assemble(
        ("histogram ", "dim"),
        (counts.replace(" ", "_"), style),
        ("   over calls ", "dim"),
        (course, style),
        no_wrap=True,
    )


def flame(rows: pl.DataFrame, size: tuple[int, int], colours: Mapping[str, str]) -> Text:
    """Draws a `step_tree.subtree` with a line for each depth, in the colours of the libraries.

    If it is too deep for `size`, a row that one child nearly fills is left out.
    """
    (width, height), top = size, rows.row(0, named=True)
    scale = width / (top["ms"] or 1)
    left = (pl.col("offset_ms") - top["offset_ms"]) * scale
    edges = {"left": left, "right": left + pl.col("ms") * scale}
    boxes = rows.with_columns(**{k: v.round().cast(pl.Int64) for k, v in edges.items()})
    boxes = boxes.filter(pl.col("right") > pl.col("left"))
    layers = boxes.sort("depth", "left").partition_by("depth")
    while len(layers) > height and layers[1:] and _is_filled(layers[1], width):
        del layers[0]
    lines = []
    for layer in layers:
        line, at = Text(), 0
        for box in layer.iter_rows(named=True):
            cells = box["right"] - box["left"]
            name = " ".join(visible(box["name"]).removeprefix("aten::").split())
            label = f"▏{name} {percent(box['share'])}"
            if len(label) > cells:
                label = f"▏{name}" if cells > 2 else "▏"
            line.append(" " * (box["left"] - at))
            line.append(set_cell_size(label, cells), f"reverse {colours[box['library']]}")
            at = box["right"]
        lines.append(line)
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def _is_filled(layer: pl.DataFrame, width: int) -> bool:
    return bool(((layer["right"] - layer["left"]) >= 0.9 * width).any())
