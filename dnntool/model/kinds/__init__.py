"""What the core knows about each kind of primitive. Every module in this folder is loaded."""

import pkgutil
from collections.abc import Callable
from importlib import import_module

from dnntool.model.kinds.base.kind import KINDS, Kind
from dnntool.model.problem import Problem

__all__ = ["KINDS", "Kind", "examples", "of", "where"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f".{_module.name}", __name__)

_UNKNOWN = Kind()
_UNKNOWN.prints_shape = False


def of(name: str) -> Kind:
    """Return the kind that is logged as `name`, or one with the defaults if it is unknown."""
    return KINDS.get(name, _UNKNOWN)


def where(test: Callable[[Kind], object]) -> tuple[str, ...]:
    """Return the names of the kinds that pass `test`."""
    return tuple(name for name, kind in KINDS.items() if test(kind))


def examples() -> dict[str, Problem]:
    """Return the examples of all kinds, by names such as `convolution/backward_data/1d-any`."""
    found = {}
    for kind in KINDS.values():
        for name, problem in () if kind.runs_as else kind.examples():
            parts = problem.kind, problem.prop.replace("undef", ""), name or "bare"
            found["/".join(filter(None, parts))] = problem
    return found
