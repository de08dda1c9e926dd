"""What `doctor` and `check` report."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Evidence:
    """A fact that supports a finding, and its place in the log."""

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

    def to_json(self) -> dict[str, Any]:
        """Return the fields above; those that a subclass adds are in `details`."""
        data = {each.name: getattr(self, each.name) for each in fields(Finding)}
        return data | {"evidence": list(map(asdict, self.evidence)), "details": dict(self.details)}
