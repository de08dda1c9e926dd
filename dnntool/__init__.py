"""Profile, explain, tune and check oneDNN workloads. Start with `load` or `profile`."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.analysis.roofline import Peaks
    from dnntool.api import Trace, load, profile
    from dnntool.capture.scopes import scope

__all__ = ["DnntoolError", "Peaks", "Trace", "load", "profile", "scope"]

# Found on demand, so that importing one part of the package does not load the others.
_MODULES = {
    "Peaks": "analysis.roofline",
    "Trace": "api",
    "load": "api",
    "profile": "api",
    "scope": "capture.scopes",
    "load_ipython_extension": "notebook",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dnntool' has no attribute {name!r}")
    return getattr(import_module(f"dnntool.{_MODULES[name]}"), name)


if "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
    import_module("dnntool.notebook").register_display(sys.modules["IPython"].get_ipython())
