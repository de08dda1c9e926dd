"""What `doctor` and `check` report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Evidence:
    text: str
    line: int | None = None
    source: int | None = None  # a row of `Trace.sources`, which names the file
    signature: int | None = None  # a row of `Trace.signatures`


@dataclass(frozen=True)
class Finding:
    rule: str  # stable id, such as reference-fallback
    message: str
    remedy: str = ""
    cost_ms: float = 0.0  # the time at stake
    share: float = 0.0  # of all time in oneDNN, 0 to 1
    evidence: tuple[Evidence, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)  # plain JSON values
