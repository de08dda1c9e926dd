"""Records what the runtime does, as a log or as a Trace."""

from typing import TYPE_CHECKING, Any

from dnntool.runtime.instrument.events import EventSource, Formatter, current_epoch

if TYPE_CHECKING:
    from dnntool.trace.trace import Trace


class Recorder(EventSource):
    """Records what every engine does, on every thread, inside `with Recorder() as recorder:`."""

    def __init__(self) -> None:
        self._fields: list[Any] = []  # flat, so that the garbage collector has no tuples to visit
        self.keep = self.keep_execute = self._fields.extend  # type: ignore[method-assign,assignment]
        self._epoch = current_epoch()

    def text(self) -> str:
        """Returns the log, as ONEDNN_VERBOSE=all with timestamps prints it."""
        fields = self._fields.copy()
        events = zip(*(fields[at::4] for at in range(4)), strict=True)
        return "".join(Formatter().lines(events, self._epoch))

    def trace(self) -> "Trace":
        """Returns the same Trace that reading `text()` would give, but faster."""
        from dnntool.runtime.instrument.tabulate import tabulate  # only this needs Polars

        return tabulate(self._fields.copy(), self._epoch)
