"""The plain class attributes of a kernel that the worker imports by name.

A test may have changed them, and the worker must not check the kernel as it was written instead.
"""

import inspect
from importlib import import_module
from operator import attrgetter
from typing import Any

from dnntool.runtime import Implementation

_as_imported: dict[type, dict[str, object]] = {}
_altered: dict[type | None, bool] = {}


def is_kernel(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Implementation)


def is_users_kernel(value: object) -> bool:
    return is_kernel(value) and not value.__module__.startswith("dnntool")


def of(kernel: type) -> dict[str, object]:
    members = inspect.getmembers_static(kernel)
    return {name: value for name, value in members if name[0] != "_" and _is_plain(value)}


def apply(module: str, name: str, settings: dict[str, object]) -> type:
    kernel: type = attrgetter(name)(import_module(module))
    present = of(kernel)
    _altered[kernel] = settings != _as_imported.setdefault(kernel, present)
    for setting, value in settings.items():
        if setting not in present or present[setting] != value:
            setattr(kernel, setting, value)
    return kernel


def is_altered(kernel: type | None) -> bool:
    return _altered.get(kernel, False)


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    if type(value) is int:
        return abs(value) < 1 << 32  # a larger one may be an address in this process
    return value is None or type(value) in (bool, float, str)
