"""What to change about a problem that got a slow kernel or none, and how sure that is."""

from dataclasses import dataclass
from typing import Literal

Basis = Literal["proven", "twin", "limit", "guess"]
_LEADS = {
    "proven": "Proven by experiment",
    "twin": "Read from the log",
    "limit": "Read from the log, against known limits of the kernels",
    "guess": "A guess",
}


@dataclass(frozen=True)
class Advice:
    change: str  # a sentence that says what to do
    cause: str  # a clause that says why
    basis: Basis
    how: tuple[str, ...] = ()  # lines for the program's framework

    def lines(self) -> tuple[str, ...]:
        """Returns the text that both `why` and `doctor` print."""
        return (self.change, f"{_LEADS[self.basis]}: {self.cause}.", *self.how)
