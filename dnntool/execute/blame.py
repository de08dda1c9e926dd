"""Tells an exception of the code under test from a bug in dnntool."""

import sys
import traceback

from dnntool.errors import DnntoolError, InternalError

# The onednn engine's Python only calls the library, whose failures arrive as DnntoolError.
_OURS = ("dnntool", "dnntool_onednn", "dnntool_tui")
_LIBRARIES = ("cffi", "cloudpickle", "elftools", "numpy", "polars", "pycparser", "threadpoolctl")
_NEUTRAL = {*_LIBRARIES, *sys.stdlib_module_names}
_SAMPLE_KERNELS = "dnntool.checks.gallery"
# A kernel with a wrong signature or a wrong result fails where it is called, in these modules.
_CALL_KERNELS = ("dnntool.runtime.primitive", "dnntool.runtime.dispatch")


def is_internal(error: BaseException) -> bool:
    """Return whether the error is unexpected, and no kernel or user's function had a part in it."""
    if isinstance(error, InternalError | DnntoolError):
        return isinstance(error, InternalError)
    frames = traceback.walk_tb(error.__traceback__)
    modules = [str(frame.f_globals.get("__name__", "")) for frame, _ in frames]
    modules = [name for name in modules if name.partition(".")[0] not in _NEUTRAL]
    if modules and modules[-1].startswith(_CALL_KERNELS):
        return False
    return not any(map(is_under_test, modules))


def is_under_test(module: str) -> bool:
    """Return whether a module may hold kernels, and is neither ours nor a library that we use."""
    package = module.partition(".")[0]
    return module.startswith(_SAMPLE_KERNELS) or not (package in _OURS or package in _NEUTRAL)
