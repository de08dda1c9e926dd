"""The base class of what every command returns."""

from abc import ABC, abstractmethod
from typing import Any


class Displayed:
    """A value that notebooks show through `dnntool.report.render`."""


class Result(Displayed, ABC):
    """The answer of a command."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The plain values that the command prints under `--json`."""
