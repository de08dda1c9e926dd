"""The base class of what every command returns."""

from abc import ABC, abstractmethod
from typing import Any


class Result(ABC):
    """The answer of a command. `dnntool.report.render` turns it into text."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The plain values that the command prints under `--json`."""
