"""Catches the verbose lines that native code in this process writes to descriptor 1."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress

from dnntool.capture.descriptors import occupy_closed_streams, stderr_joins_stdout
from dnntool.capture.relay.client import Outer, Relay


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.__stdout__, sys.stderr):
        # There may be none, or it may be closed or failing, which is for the program to find.
        with suppress(AttributeError, ValueError, OSError):
            stream.flush()  # type: ignore[union-attr]


class _FailedStream:
    """Makes Python's last flush fail, which it reports with a message and status 120."""

    def __init__(self, error: OSError) -> None:
        self._error = error

    def write(self, text: str) -> int:
        raise self._error

    def flush(self) -> None:
        raise self._error


class StdoutRedirect:
    """Sends standard output through a relay, and standard error too if it goes to the same place.

    With `echo`, verbose lines are also passed on, as other output always is.
    """

    def __init__(self, *, echo: bool, outer: Outer | None = None) -> None:
        _flush_streams()
        self._pid = os.getpid()
        self._were_closed = occupy_closed_streams()
        streams = (1, 2) if stderr_joins_stdout() else (1,)
        self.relay = Relay(1, as_terminal=os.isatty(1), echo=echo, outer=outer)
        self.relay.detach()
        self._originals = {stream: os.dup(stream) for stream in streams}
        for stream in streams:
            os.dup2(self.relay.entry, stream)

    def lines_so_far(self, *, is_last: bool = False) -> bytes:
        """Returns the new verbose lines, once the relay has passed on all that was written."""
        if os.getpid() != self._pid:  # a forked child must not take its parent's lines
            return b""
        self.relay.mark(is_last=is_last)
        return b"".join(self.relay.records())

    def close(self, *, keep_filtering: bool = False) -> bytes:
        """Returns the remaining lines. With `keep_filtering`, later ones are still removed."""
        _flush_streams()
        if keep_filtering:
            lines = self.lines_so_far(is_last=True)
            if not self.relay.has_ended:
                atexit.register(self._wait_for_output)
                return lines
            return lines + self.close()
        for stream, original in self._originals.items():
            with suppress(OSError):  # the program may have closed or moved the stream
                if os.path.sameopenfile(stream, self.relay.entry):
                    os.dup2(original, stream)
            os.close(original)
        try:
            return self.lines_so_far(is_last=True)
        finally:
            for descriptor in (self.relay.entry, *self._were_closed):
                os.close(descriptor)
            self.relay.close()

    def _wait_for_output(self) -> None:
        """Runs at exit if the filter was kept, so that no output is late or silently lost."""
        _flush_streams()
        self.lines_so_far()
        if self.relay.output_error:
            sys.stdout = _FailedStream(self.relay.output_error)


def send_lines_to(entry_path: str, python: str) -> None:
    """Takes verbose lines out of this output until exit, and writes them to a recording's entry."""
    entry = os.open(entry_path, os.O_WRONLY | os.O_NOCTTY)
    try:
        redirect = StdoutRedirect(echo=False, outer=Outer(entry, python))
    finally:
        os.close(entry)
    atexit.register(redirect.close)
