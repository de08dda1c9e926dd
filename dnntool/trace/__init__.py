"""The Trace, and reading and writing verbose lines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dnntool.trace.files import read_logs, read_text
    from dnntool.trace.reader import LogReader
    from dnntool.trace.sources import Header, Source
    from dnntool.trace.trace import Trace

__all__ = ["Header", "LogReader", "Source", "Trace", "read_logs", "read_text"]

_MODULES = {
    "Header": "sources",
    "LogReader": "reader",
    "Source": "sources",
    "Trace": "trace",
    "read_logs": "files",
    "read_text": "files",
}


def __getattr__(name: str) -> Any:
    # On demand, so that a runtime which only writes lines does not load Polars.
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
