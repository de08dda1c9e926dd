"""The messages that change the view or the selection."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from textual.message import Message

from dnntool.trace import Selection


def span_text(span: tuple[float, float]) -> str:
    """Writes a time range with as many digits as it takes to tell its ends apart."""
    if math.isinf(span[1]) or span[1] <= span[0]:
        return f"from {span[0]:,g} ms"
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
