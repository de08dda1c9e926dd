"""Sanitizers and reference comparison for any kernel on any engine."""

from typing import TYPE_CHECKING, Any

from dnntool.checks.builds import compare_builds
from dnntool.checks.results import CHECKS, Checked, CheckFailed, CheckResult

if TYPE_CHECKING:
    from dnntool.checks.runner import check
    from dnntool.checks.sanitizers.guard import GuardPages
    from dnntool.checks.sanitizers.poison import Poison

__all__ = [
    "CHECKS",
    "CheckFailed",
    "CheckResult",
    "Checked",
    "GuardPages",
    "Poison",
    "check",
    "compare_builds",
]


def __getattr__(name: str) -> Any:
    """Import these names on demand, so that a report or `--help` does not wait for numpy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dnntool.checks.runner import check
    from dnntool.checks.sanitizers.guard import GuardPages
    from dnntool.checks.sanitizers.poison import Poison

    return {"check": check, "GuardPages": GuardPages, "Poison": Poison}[name]
