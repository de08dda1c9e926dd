"""Prints verbose lines as things happen, as ONEDNN_VERBOSE asks."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from dnntool.runtime.instrument.events import Event, EventSource, Formatter, current_epoch
from dnntool.runtime.observers import hooks
from dnntool.runtime.settings import number_setting, setting

Sink = Callable[[str], object]

_ALL = frozenset({"error", "exec:check", "create:dispatch", "create", "create_nested", "exec"})
_TOKENS = {
    "1": {"error", "exec"},
    "2": {"error", "exec", "create"},
    "all": _ALL,
    "-1": _ALL,
    "error": {"error"},
    "check": {"exec:check"},
    "dispatch": {"create:dispatch"},
    "profile": {"exec", "create"},
    "profile_create": {"create"},
    "profile_exec": {"exec"},
}
_OPERATION_OF_HOOK = {
    "executed": "exec",
    "created": "create",
    "rejected": "create:dispatch",
    "invalid": "exec:check",
    "failed": "error",
}


@dataclass(frozen=True)
class Verbosity:
    operations: frozenset[str] = frozenset()
    filter: re.Pattern[str] | None = None

    @classmethod
    def parse(cls, text: str) -> Verbosity:
        """Reads the words in order. Like oneDNN, it ignores unknown ones and a bad filter."""
        operations, pattern = {"error"}, None
        for token in text.lower().split(","):
            if token in ("0", "none"):
                operations.clear()
            elif re.match("debuginfo=0*[1-9]", token):
                operations.add("create_nested")
            elif token.startswith("filter=") and token != "filter=":
                try:
                    pattern = re.compile(token.removeprefix("filter="))
                except re.error:
                    pattern = None
            operations |= _TOKENS.get(token, set())
        return cls(frozenset(operations), pattern)

    def shows(self, operation: str, kind: str) -> bool:
        name, _, state = operation.partition(":")
        if name == "error" or state in ("dispatch", "check"):
            return operation in self.operations
        selected = not self.filter or self.filter.search(kind) or self.filter.search("primitive")
        return name in self.operations and bool(selected)


class Printer(EventSource):
    """Sends each line to `sink`, or to standard output, at once."""

    stdout_is_taken = False  # by a command's JSON, so lines go to standard error
    _stdout_formatter = Formatter()  # a process prints its header once
    _lock = threading.RLock()

    def __init__(
        self,
        verbosity: Verbosity,
        timestamps: bool,
        sink: Sink | None = None,
        *,
        is_inherited: bool = False,
    ) -> None:
        self.verbosity, self.timestamps, self.sink = verbosity, timestamps, sink
        self.is_inherited = is_inherited
        self._formatter = Formatter() if sink else self._stdout_formatter

    def wants(self, hook: str) -> bool:
        return _OPERATION_OF_HOOK.get(hook) in self.verbosity.operations

    def keep(self, event: Event) -> None:
        if self.verbosity.shows(event[0], event[1][3].kind):
            with self._lock:
                epoch = current_epoch() if self.timestamps else None
                for line in self._formatter.lines([event], epoch):
                    (self.sink or print_lines)(line)


def print_lines(text: str) -> None:
    stream = sys.stderr if Printer.stdout_is_taken else sys.stdout
    stream.write(text)
    stream.flush()


class Setting:
    """The active verbose setting. As a context manager, it restores the previous one on exit."""

    current = Printer(Verbosity(), timestamps=False, is_inherited=True)

    def __init__(self, printer: Printer) -> None:
        self._previous = Setting.current
        self._install(printer)

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None:
        self._install(self._previous)

    @staticmethod
    def _install(printer: Printer) -> None:
        hooks.remove(Setting.current)
        Setting.current = printer
        hooks.add(printer)


@cache
def start() -> None:
    """Reads ONEDNN_VERBOSE once. As in oneDNN, this happens when the first engine is made.

    Unlike in oneDNN, errors are not printed when it is unset, because here they are exceptions.
    """
    if text := setting("VERBOSE"):
        Setting(Printer(Verbosity.parse(text), _timestamps_are_set(), is_inherited=True))


def _timestamps_are_set() -> bool:
    return bool(number_setting("VERBOSE_TIMESTAMP", 0))


def verbose(
    level: str | int, *, timestamps: bool | None = None, sink: Sink | None = None
) -> Setting:
    """Sets the verbose level, either permanently or for the block of a `with` statement."""
    start()
    # oneDNN's own dnnl_set_verbose(2) shows nested creates, and the variable does not.
    text = "2,debuginfo=1" if level == 2 else str(int(level) if level is True else level or 0)
    stamped = _timestamps_are_set() if timestamps is None else timestamps
    return Setting(Printer(Verbosity.parse(text), stamped, sink))


def printed_operations() -> frozenset[str]:
    """Returns the operations that now go to standard output, such as exec and create."""
    start()
    return frozenset() if Setting.current.sink else Setting.current.verbosity.operations
