"""Generates problems, checks them, and shrinks those that fail."""

from typing import TYPE_CHECKING, Any

from dnntool.checks.fuzz.results import Fault, FuzzResult, Reached

if TYPE_CHECKING:
    from dnntool.checks.fuzz.campaign import fuzz

__all__ = ["Fault", "FuzzResult", "Reached", "fuzz"]


def __getattr__(name: str) -> Any:
    """Import `fuzz` on demand, so that a report does not wait for numpy."""
    if name != "fuzz":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dnntool.checks.fuzz.campaign import fuzz

    return fuzz
