"""Profile, explain, tune and check oneDNN workloads. Start with `load` or `profile`."""

import sys
from typing import TYPE_CHECKING, Any

from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.analysis.roofline import Peaks
    from dnntool.api import Trace, load, profile
    from dnntool.capture.scopes import scope
    from dnntool.checks.fuzz.campaign import fuzz
    from dnntool.optimizing import optimize

__all__ = ["DnntoolError", "Peaks", "Trace", "fuzz", "load", "optimize", "profile", "scope"]


def __getattr__(name: str) -> Any:
    # On demand, so that importing one part of the package does not load the others.
    if name == "scope":  # a recorded program may need no more than this
        from dnntool.capture import scopes as home
    elif name == "Peaks":
        from dnntool.analysis import roofline as home  # type: ignore[no-redef]
    elif name == "fuzz":
        from dnntool.checks import fuzz as home  # type: ignore[no-redef]
    elif name == "optimize":
        from dnntool import optimizing as home  # type: ignore[no-redef]
    elif name == "load_ipython_extension":
        from dnntool import notebook as home  # type: ignore[no-redef]
    elif name in __all__:
        from dnntool import api as home  # type: ignore[no-redef]
    else:
        raise AttributeError(f"module 'dnntool' has no attribute {name!r}")
    return getattr(home, name)


if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    from dnntool.notebook import register_display

    register_display(_shell)
