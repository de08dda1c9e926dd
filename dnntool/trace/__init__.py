"""The Trace, and reading and writing verbose lines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dnntool.trace.read.files import read_logs, read_text
    from dnntool.trace.read.reader import LogReader
    from dnntool.trace.selection import Selection
    from dnntool.trace.sources import Header, Source
    from dnntool.trace.trace import Trace

__all__ = ["Header", "LogReader", "Selection", "Source", "Trace", "read_logs", "read_text"]

_MODULES = {
    "Header": "sources",
    "LogReader": "read.reader",
    "Selection": "selection",
    "Source": "sources",
    "Trace": "trace",
    "read_logs": "read.files",
    "read_text": "read.files",
}


def __getattr__(name: str) -> Any:
    # On demand, so that a runtime which only writes lines does not load Polars.
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
