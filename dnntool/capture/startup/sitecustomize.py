# Python imports this at its start. It installs dnntool's hooks and then gives way to the
# sitecustomize that it hides. It must be valid in every version of Python, even Python 2.

import os
import sys

if sys.version_info >= (3, 7):  # noqa: UP036
    import dnntool_hooks  # type: ignore[import-not-found]

    dnntool_hooks.install()

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_ours = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
except ImportError as error:
    sys.modules["sitecustomize"] = _ours
    if "sitecustomize" not in str(error):
        raise
