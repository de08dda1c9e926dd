"""Presentation that the CLI, the terminal UI and notebooks share."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType


def render(value: object) -> RenderableType:
    """Returns any result, Trace, finding or problem as Rich text, as its command prints it."""
    from dnntool.report.renderers import RENDERERS  # loads the code of every command

    for kind in type(value).__mro__:
        if kind in RENDERERS:
            return RENDERERS[kind](value)
    raise TypeError(f"dnntool has no text for a {type(value).__name__}")
