"""Runs a program with oneDNN's logging on, and reads its lines as they come."""

from __future__ import annotations

import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from dnntool.capture.clock import now
from dnntool.capture.descriptors import stderr_joins_stdout, write_all
from dnntool.capture.kept_output import KeptOutput
from dnntool.capture.launch import Process
from dnntool.capture.relay.client import Relay
from dnntool.capture.relay.terminal import copy_size
from dnntool.capture.settings import hook_environment, logging_environment
from dnntool.capture.signals import ENDING, FROM_TERMINAL
from dnntool.trace.formats.own_writer import EXITING, span_line
from dnntool.trace.read.follow import Feed

if TYPE_CHECKING:
    from dnntool.capture.log_file import LogFile
    from dnntool.trace import Trace

_GRACE_SECONDS = 3
_BACKGROUND_SECONDS = 0.5  # how long processes that outlive the program are still recorded


class ProgramFeed(Feed):
    """Starts the program at once. It never waits for the UI or the log.

    With `passes_output` it shares our terminal, and its output goes to our standard output.
    Otherwise it gets a terminal of its own, and what was bound for ours is kept in `output`.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        log: LogFile | None = None,
        modules: bool = False,
        passes_output: bool = False,
    ) -> None:
        super().__init__(" ".join(command), is_live=True)
        self.command = tuple(command)
        self.returncode: int | None = None  # negative: killed by that signal
        self.is_over = threading.Event()  # the program has ended and its log is saved
        self.was_told_to_end = False  # by a signal from outside
        self.left_processes = False  # some outlive the program, and are no longer recorded
        self.output = None if passes_output else KeptOutput()
        # Gets the Trace so far, the first time that a Python with steps begins to shut down.
        self.when_exiting: Callable[[Trace], None] | None = None
        self._log = log
        self._records: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._records_lock = threading.Lock()
        self._is_read = threading.Event()  # all that the program wrote has passed the relay
        self._is_recording = True
        self._has_records = self._is_impatient = False
        if self.output:
            self.relay = Relay(self.output.entry, as_terminal=True, keyboard=True)
            os.close(self.output.entry)
        else:
            self.relay = Relay(1, as_terminal=os.isatty(1))
        environment = os.environ | logging_environment()
        environment |= hook_environment(self.relay.entry, modules=modules)
        self._started = now()
        try:
            self._process = Process(
                command, environment, self._streams(), own_session=not passes_output
            )
        except BaseException:
            os.close(self.relay.entry)
            self.relay.close()
            raise
        if log:
            log.begin()
        if self.output:
            self.output.start()
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._receiver.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def _streams(self) -> tuple[int | None, int, int | None]:
        entry = self.relay.entry
        if not self.output:
            return None, entry, entry if stderr_joins_stdout() else None
        keys = entry if os.name == "posix" else subprocess.DEVNULL
        is_stderr_redirected = os.isatty(1) and not stderr_joins_stdout()
        return keys if os.isatty(0) else None, entry, None if is_stderr_redirected else entry

    def send(self, number: int) -> None:
        """Sends a signal as the program's terminal would, which includes its children."""
        self._process.send(number, to_group=True)

    def forward(self, number: int, has_arrived: bool = False) -> None:
        """Passes on a signal that dnntool got, unless it `has_arrived` at the program too."""
        if number in ENDING:
            self.was_told_to_end = True
            self._is_impatient = self.returncode is not None
        if not has_arrived:
            self._process.send(number, to_group=number in FROM_TERMINAL)

    def type(self, keys: bytes) -> None:
        """Types on the program's own terminal."""
        if self.relay.keyboard is not None:
            with suppress(OSError):
                write_all(self.relay.keyboard, keys)

    def resize(self) -> None:
        """Gives the program's own terminal the size of ours."""
        if self.relay.keyboard is not None:
            copy_size(1, self.relay.keyboard)

    def interrupt(self) -> None:
        self.send(signal.SIGINT if os.name == "posix" else signal.SIGTERM)

    def end_program(self) -> None:
        """Sends SIGINT, SIGTERM and then SIGKILL to the program and its background processes."""
        self.interrupt()
        self.is_over.wait(_GRACE_SECONDS)
        self.send(signal.SIGTERM)
        if not self.is_over.wait(_GRACE_SECONDS):
            self.send(getattr(signal, "SIGKILL", signal.SIGTERM))

    def _receive(self) -> None:
        while not self.relay.has_ended:
            for records in self.relay.records():
                self._has_records = True
                self._keep(records)
            self._is_read.set()
        self.relay.close()

    def _keep(self, records: bytes, *, is_last: bool = False) -> None:
        with self._records_lock:
            if self._is_recording:
                self._records.put(records)
                if self._log:
                    self._log.write(records)
                self._is_recording = not is_last

    def _mark_end(self) -> None:
        self.relay.mark()
        os.close(self.relay.entry)

    def _watch(self) -> None:
        self.returncode = self._process.wait()
        wall = span_line("wall", str(self._process.pid), "run", self._started, now())
        # A pager can hold up the output for ever. A signal then ends the wait, but not the output.
        threading.Thread(target=self._mark_end, daemon=True).start()
        while not (self._is_read.wait(1) or self._is_impatient):
            pass
        self._receiver.join(_BACKGROUND_SECONDS)
        self.left_processes = self._receiver.is_alive()
        if self.returncode and self._has_records:  # alone, the line would pass for a log
            wall += f"dnntool_verbose,v1,exit,{self.returncode}\n"
        self._keep(wall.encode(), is_last=True)
        if self._log:
            self._log.close()
        self._records.put(None)
        self.is_over.set()

    def _read(self) -> Trace:
        name = self._log.path if self._log else "<run>"
        self._take(name, b"")  # loads the reader while the program and the relay start
        for records in iter(self._records.get, None):
            self._take(name, records)
            if self.when_exiting and EXITING.encode() in records:
                self.when_exiting(self._all_taken(goes_on=True))
                self.when_exiting = None
        return self._all_taken()
