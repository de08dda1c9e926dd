"""Colours, labels, axes and image output that all plots share."""

import warnings
import zlib
from collections.abc import Callable
from io import BytesIO

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from dnntool.report.style import visible

BLUE, ORANGE, GREEN, RED, GREY = "#2f6fb7", "#e08a1e", "#2e9367", "#c9403a", "#8a919c"
_PALETTE = ("#8660b8", "#1f9fb0", "#c2609b", "#8c6d46", "#7f9a2c")
_FIXED = {"reorder": ORANGE, "create": GREY, "convolution": BLUE, "matmul": GREEN}
_FIXED |= zip(("inner_product", "deconvolution", "rnn", "gemm_api"), _PALETTE, strict=False)
LIBRARY_COLOURS = {"onednn": BLUE, "mkl": _PALETTE[2], "framework": "#c2740f", "outside": GREY}
_FIXED |= {"MKL": _PALETTE[2], "matmul (MKL)": _PALETTE[2]}
_WIDTH = 9.0
_OWN = "dnntool"  # marks the axes that we created, whose figure we may resize


def colour_of(name: str) -> str:
    """Returns the colour of a primitive kind, which is the same in every plot and report."""
    return _FIXED.get(name) or _PALETTE[zlib.crc32(name.encode()) % len(_PALETTE)]


def label(text: object, width: int = 56) -> str:
    """Returns log text shortened in the middle, and escaped so that it is not read as math."""
    shown = visible(text)
    if len(shown) > width:
        shown = f"{shown[: width * 2 // 3]}…{shown[-(width // 3) :]}"
    return shown.replace("$", r"\$")


def axes_for(ax: Axes | None, height: float) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot(label=_OWN)
    if ax.get_label() == _OWN and isinstance(ax.figure, Figure):
        ax.figure.set_size_inches(_WIDTH, height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelsize=9)
    ax.set_axisbelow(True)
    return ax


def empty(ax: Axes | None, reason: str) -> Axes:
    ax = axes_for(ax, 0.6)
    ax.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def log_ticks(axis: Axis, show: Callable[[float], str]) -> None:
    """Sets the ticks of a log axis, more densely for a narrow range. Set the limits first."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 6 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=tuple(steps)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axis.set_minor_formatter(NullFormatter())


def image(draw: Callable[[Axes], object], format: str) -> bytes:
    """Returns a plot as an image file's bytes, without using a display or pyplot's figures."""
    figure, buffer = Figure(layout="constrained", facecolor="white"), BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "dnntool", "text.usetex": False}
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"]) if format == "svg" else None
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(figure.add_subplot(label=_OWN))
        figure.savefig(buffer, format=format, dpi=150, metadata=unsigned)
    return buffer.getvalue()
