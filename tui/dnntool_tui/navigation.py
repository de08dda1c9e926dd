"""The list of views, and the messages that change the view or the selection."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from textual.message import Message

from dnntool.trace import Selection

VIEWS = {
    "overview": "The step, where its time goes, and the top findings",
    "hotspots": "Time by any fields, with the detail of each row",
    "dispatch": "Where each operator went, and why each kernel was chosen",
    "timeline": "What ran when; select a range to narrow the other views",
    "cache": "Hits, misses and evictions of the primitive cache",
    "findings": "What is wrong and what to do, costliest first",
    "modules": "A step by module, operator and kernel, with a flame graph",
    "diff": "This run beside another",
    "lines": "Every line of the log",
}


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
    """Opens a view with a selection, and remembers the current one so that Esc returns to it."""

    view: str
    selection: Selection
    place: Mapping[str, Any] = field(default_factory=dict)  # for the view's `go_to`
