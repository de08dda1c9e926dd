"""Starts the relay's process, and takes the records from it."""

from __future__ import annotations

import io
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dnntool.capture.descriptors import write_all
from dnntool.capture.relay import LAST, MORE
from dnntool.capture.relay.terminal import describe_modes, open_like
from dnntool.errors import DnntoolError

_READ_BYTES = 1 << 20
_PACKAGE_PARENT = str(Path(__file__).parents[3])
# It forks so as not to be a child of the program, which may wait for all of its children.
_START = """
import os, sys
if os.name == "posix" and os.fork():
    os._exit(0)
sys.path.append(sys.argv[1])
from dnntool.capture.relay.process import main
main(*sys.argv[2:])
"""


class Outer(NamedTuple):
    """A recording that another process makes of this one."""

    entry: int  # a descriptor that leads to its relay
    python: str  # its interpreter, since ours may be too old for a relay


class Relay:
    """What is written to `entry` goes to `destination`, except for the verbose lines.

    With `as_terminal`, `entry` is a pseudo-terminal; with `keyboard`, we keep its other end too.
    With `echo`, verbose lines are passed on as well. With `outer`, they go to that recording
    in place of `records`. Nothing is stored on disk.
    """

    def __init__(
        self,
        destination: int,
        *,
        as_terminal: bool,
        keyboard: bool = False,
        echo: bool = False,
        outer: Outer | None = None,
    ) -> None:
        self.output_error: OSError | None = None  # a failed write that the program took for done
        self.has_ended = False
        self.failure = ""  # why records are missing, if the relay itself has failed
        self._mark = f"\x1edn{os.urandom(8).hex()}".encode()
        self._unread = b""
        as_terminal &= os.name == "posix"
        source, self.entry = open_like(1) if as_terminal else os.pipe()
        self.keyboard = os.dup(source) if keyboard and as_terminal else None
        self._records, records_entry = os.pipe()
        bell, bell_entry = os.pipe()  # a byte in it ends the relay's pause
        self._bell = io.FileIO(bell_entry, "w")
        passed = [bell, outer.entry] if outer else [bell]
        options = [self._mark.decode(), str(bell), "echo" if echo else ""]
        options.append(str(outer.entry) if outer else "")
        python = outer.python if outer else sys.executable
        if as_terminal:
            options += [str(os.getpgrp()), describe_modes(self.entry)]
        try:
            self._starter = subprocess.Popen(
                [python, "-IS", "-c", _START, _PACKAGE_PARENT, *options],
                stdin=source,
                stdout=destination,
                stderr=records_entry,
                pass_fds=passed if os.name == "posix" else [],
                start_new_session=True,  # signals to the program's group are not for it
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            os.close(self.entry)
            os.close(self._records)
            self._bell.close()
            raise DnntoolError(f"cannot start the recording's helper: {error}") from error
        finally:
            for descriptor in (source, records_entry, bell):
                os.close(descriptor)

    def detach(self) -> None:
        """Waits until the relay is no longer a child of this process."""
        if os.name == "posix":
            self._starter.wait()

    def mark(self, *, is_last: bool = False) -> None:
        """Asks the relay to answer once it has passed on all that was written up to now."""
        with suppress(OSError, ValueError):  # it has ended, which `records` will find
            write_all(self.entry, self._mark + (LAST if is_last else MORE))
            self._bell.write(MORE)

    def records(self) -> Iterator[bytes]:
        """Yields whole lines up to the relay's next answer, or its end."""
        while not self.has_ended:
            whole, end, rest = self._unread.rpartition(b"\n")
            records, found, after = (whole + end).partition(self._mark)
            answer, _, later = after.partition(b"\n")
            self._unread = later + rest
            if records:
                yield records
            if found:
                self.has_ended = answer.startswith(LAST)
                if number := int(answer[1:]):
                    self.output_error = OSError(number, os.strerror(number))
                return
            if not (data := os.read(self._records, _READ_BYTES)):
                self.has_ended = True
                self.failure = "the recording lacks its end, because its helper process died"
            self._unread += data

    def close(self) -> None:
        """Takes no more records. The relay passes output on until all copies of `entry` close."""
        self.detach()
        os.close(self._records)
        self._bell.close()
