"""Sanitizers and reference comparison for any kernel on any engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dnntool.checks.results import CHECKS, Case, CheckFailed, CheckResult
    from dnntool.checks.runner import check
    from dnntool.checks.sanitizers.guard import GuardPages
    from dnntool.checks.sanitizers.poison import Poison

__all__ = ["CHECKS", "Case", "CheckFailed", "CheckResult", "GuardPages", "Poison", "check"]

# Found on demand, so that importing one module of the package does not load them all.
_MODULES = {"GuardPages": "sanitizers.guard", "Poison": "sanitizers.poison", "check": "runner"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'results')}"), name)
