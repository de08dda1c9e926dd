"""Which calls the user is looking at, and the messages that change that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from textual.message import Message


@dataclass(frozen=True)
class Selection:
    query: str = ""
    span: tuple[float, float] | None = None  # see analysis.timeline
    warm_up: bool = True


def span_text(span: tuple[float, float]) -> str:
    """With as many digits as it takes to tell the ends apart."""
    unit, scale = ("s", 1e3) if span[1] >= 10_000 else ("ms", 1.0)
    digits = max(1 - math.floor(math.log10((span[1] - span[0]) / scale)), 0)
    return f"{span[0] / scale:,.{digits}f} – {span[1] / scale:,.{digits}f} {unit}"


@dataclass
class Select(Message):
    selection: Selection


@dataclass
class Jump(Message):
    """Go somewhere, such that Esc comes back."""

    view: str
    selection: Selection
    place: Mapping[str, Any] = field(default_factory=dict)  # for the view's `go_to`
