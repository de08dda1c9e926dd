"""Themes and colours. Text uses the sixteen ANSI colours, which each theme defines."""

import os
import zlib

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

DARK = Theme(
    "dnntool-dark",
    primary="#6cb6ff",
    accent="#f0b866",
    warning="#f0b866",
    error="#ff7b86",
    success="#8ddb8c",
    foreground="#d5dbe5",
    background="#14181f",
    surface="#1c222c",
    panel="#262e3b",
    variables={"scrollbar": "#3c4759", "scrollbar-background": "#14181f"},
)
LIGHT = Theme(
    "dnntool-light",
    primary="#0b62c4",
    accent="#a85d00",
    warning="#a85d00",
    error="#c62835",
    success="#1a7a35",
    foreground="#1f2630",
    background="#fcfcfd",
    surface="#f0f2f6",
    panel="#e2e7ee",
    dark=False,
    variables={"scrollbar": "#b9c2cf", "scrollbar-background": "#fcfcfd"},
)


def _palette(theme: Theme, normal: str, bright: str) -> TerminalTheme:
    def colours(text: str) -> list[tuple[int, int, int]]:
        return [Color.parse(colour).rgb for colour in text.split()]

    background, foreground = colours(f"{theme.background} {theme.foreground}")
    return TerminalTheme(background, foreground, colours(normal), colours(bright))


DARK_PALETTE = _palette(
    DARK,
    "#262e3b #ff7b86 #8ddb8c #f0b866 #6cb6ff #d2a8ff #5fd4d0 #d5dbe5",
    "#566175 #ffa198 #c3e88d #e6dc8a #9aa5ff #f59ad0 #a5e3f5 #ffffff",
)
LIGHT_PALETTE = _palette(
    LIGHT,
    "#1f2630 #c62835 #1a7a35 #a85d00 #0b62c4 #8246cf #08787f #57606a",
    "#a3adba #b4472c #5a7a0a #7d6e00 #4c4fd0 #b5307f #1f7ba3 #1f2630",
)

_ACTIVITIES = {
    "create": "red",
    "MKL": "magenta",
    "reorder": "yellow",
    "convolution": "blue",
    "matmul": "cyan",
    "inner_product": "green",
    "batch_normalization": "magenta",
    "layer_normalization": "magenta",
    "eltwise": "bright_green",
    "pooling": "bright_magenta",
    "gemm_api": "bright_cyan",
}
_OTHERS = ("bright_blue", "bright_green", "bright_magenta", "bright_cyan", "magenta", "green")
_FAMILIES = {"reference": "red", "simple": "yellow", "gemm": "cyan", "other": "white"}


def kind_colour(kind: str) -> str:
    return _ACTIVITIES.get(kind) or _OTHERS[zlib.crc32(kind.encode()) % len(_OTHERS)]


def family_colour(family: str) -> str:
    return _FAMILIES.get(family, "green")


def first_theme() -> str:
    """Returns the theme that DNNTOOL_THEME names, or else the one that suits COLORFGBG."""
    has_light_background = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    wanted = os.environ.get("DNNTOOL_THEME", "light" if has_light_background else "dark")
    return LIGHT.name if wanted == "light" else DARK.name
