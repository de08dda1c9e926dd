"""The changes that are tried on a problem."""

from dnntool.lab.probe.changes import attributes, layouts, shapes, types
from dnntool.lab.probe.changes.change import Change
from dnntool.model import Problem

__all__ = ["Change", "changes_of"]


def changes_of(problem: Problem) -> list[Change]:
    """Returns the changes that suit a problem. Several are applied in the order of this list."""
    modules = layouts, types, attributes, shapes
    return [change for module in modules for change in module.changes(problem)]
