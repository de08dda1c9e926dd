"""Profile, explain, tune and check oneDNN workloads.

>>> trace = dnntool.load("run.log")  # doctest: +SKIP
>>> trace.summary(), trace.top("impl"), trace.why(), trace.doctor()  # doctest: +SKIP
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.api import Trace, load, profile
    from dnntool.capture.scopes import scope

__all__ = ["DnntoolError", "Trace", "load", "profile", "scope"]

# Found on demand, so that importing one part of the package does not load the others.
_MODULES = {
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
