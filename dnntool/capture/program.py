"""Runs a program with oneDNN's logging on, and reads its lines as they come."""

from __future__ import annotations

import os
import queue
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dnntool.capture.pipes import chunks
from dnntool.capture.settings import logging_environment
from dnntool.capture.splitter import Splitter
from dnntool.errors import DnntoolError
from dnntool.trace.formats.markers import span_line
from dnntool.trace.read.follow import Feed

if TYPE_CHECKING:
    from dnntool.capture.log_file import LogFile
    from dnntool.trace import Trace

_KEPT_OUTPUT_LINES = 10_000
_KEPT_LINE_CHARS = 2000
_GRACE_SECONDS = 3
_BACKGROUND_SECONDS = 0.5  # how long to wait for output from processes that outlive the program


class CannotStart(DnntoolError):
    def __init__(self, command: str, error: OSError) -> None:
        super().__init__(f"cannot run {command}: {error.strerror}")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126  # as shells do


def _environment(modules: bool) -> dict[str, str]:
    # Behind a pipe, Python would hold back what it prints.
    environment = {"PYTHONUNBUFFERED": "1", **os.environ, **logging_environment()}
    if modules:
        startup = str(Path(__file__).parent / "startup")
        folders = filter(None, [startup, os.getenv("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(folders)
    return environment


def _shown(line: bytes) -> str:
    """Returns a line as the pane shows it. Of a progress bar, only the last state is kept."""
    return line.rstrip(b"\r").rpartition(b"\r")[2][:_KEPT_LINE_CHARS].decode(errors="replace")


class ProgramFeed(Feed):
    """Starts the program at once. A thread reads its output, so it never waits for the UI.

    Its own output goes to `echo`, if given, and otherwise, with its standard error, to `output`.
    With `shares_terminal` it is in our process group, so the terminal's Ctrl-C reaches it.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        log: LogFile | None = None,
        echo: Callable[[bytes], object] | None = None,
        modules: bool = False,
        shares_terminal: bool = False,
    ) -> None:
        super().__init__(" ".join(command), is_live=True)
        self.output_count = 0  # grows whenever `output` changes
        self.returncode: int | None = None  # negative: killed by that signal
        self._lines: deque[str] = deque(maxlen=_KEPT_OUTPUT_LINES)
        self._unfinished = [b"", b""]  # the last line of standard error, and of standard output
        self._log, self._echo = log, echo
        self._has_own_group = os.name == "posix" and not shares_terminal
        self._records: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._idle_since: float | None = None
        self._waits_for_background = True
        self._started = time.time()
        try:
            self._process = subprocess.Popen(
                command,
                env=_environment(modules),
                stdin=None if echo or not os.isatty(0) else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if echo else subprocess.PIPE,
                bufsize=0,
                # A new session keeps it off the UI's terminal, but changes its share of the CPU.
                start_new_session=self._has_own_group and not echo,
                process_group=0 if self._has_own_group and echo else None,
            )
        except OSError as error:
            raise CannotStart(command[0], error) from error
        pipes = filter(None, [self._process.stdout, self._process.stderr])
        self._readers = [threading.Thread(target=self._copy, args=[p], daemon=True) for p in pipes]
        for thread in (*self._readers, threading.Thread(target=self._watch, daemon=True)):
            thread.start()

    @property
    def output(self) -> list[str]:
        """Returns the program's last lines, including unfinished ones such as a progress bar."""
        return [*self._lines.copy(), *map(_shown, filter(None, self._unfinished))]

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._has_own_group:
                os.killpg(self._process.pid, number)
            else:
                self._process.send_signal(number)

    def stop_waiting_for_background(self) -> None:
        """If the program has ended, stops reading the output of processes that outlive it."""
        self._waits_for_background &= self._process.returncode is None

    def interrupt(self) -> None:
        self.send(signal.SIGINT if os.name == "posix" else signal.SIGTERM)

    def end_program(self) -> None:
        """Sends SIGINT, SIGTERM and then SIGKILL to the program and its background processes."""
        self.interrupt()
        self.finished.wait(_GRACE_SECONDS)
        self.send(signal.SIGTERM)
        if not self.finished.wait(_GRACE_SECONDS):
            self.send(getattr(signal, "SIGKILL", signal.SIGTERM))
            self._waits_for_background = False  # they have left its process group

    def _copy(self, pipe: IO[bytes]) -> None:
        is_stdout, splitter = pipe is self._process.stdout, Splitter()
        # If `echo` fails, closing the pipe tells the program as if it had written there itself.
        with pipe, suppress(OSError):
            self._mark_idle(is_stdout, time.monotonic())
            for data in chunks(pipe.fileno()):
                self._mark_idle(is_stdout, None)
                records, other = splitter.split(data)
                self._keep(records)
                if other and self._echo:
                    self._echo(other)
                elif other:
                    self._show(other, is_stdout)
                self._mark_idle(is_stdout, time.monotonic())

    def _mark_idle(self, is_stdout: bool, since: float | None) -> None:
        if is_stdout:
            self._idle_since = since

    def _keep(self, records: bytes) -> None:
        if records:
            self._records.put(records)
            if self._log:
                self._log.write(records)

    def _show(self, text: bytes, is_stdout: bool) -> None:
        *lines, unfinished = (self._unfinished[is_stdout] + text).rsplit(
            b"\n", _KEPT_OUTPUT_LINES + 1
        )
        self._lines.extend(map(_shown, lines[-_KEPT_OUTPUT_LINES:]))
        self._unfinished[is_stdout] = unfinished[-_KEPT_LINE_CHARS:]
        self.output_count += 1

    def _watch(self) -> None:
        status = self._process.wait()
        ended, waiting_since = time.time(), time.monotonic()
        while self._readers[0].is_alive() and self._waits_for_background:
            now = time.monotonic()
            if now - max(self._idle_since or now, waiting_since) > _BACKGROUND_SECONDS:
                break
            self._readers[0].join(0.05)
        self._readers[-1].join(_BACKGROUND_SECONDS if len(self._readers) > 1 else 0)
        wall = span_line("wall", str(self._process.pid), "run", self._started, ended)
        self._keep(wall.encode())
        if self._log:
            self._log.close()
        self.returncode = status
        self._records.put(None)

    def _read(self) -> Trace:
        name = self._log.path if self._log else "<run>"
        for records in iter(self._records.get, None):
            self._take(name, records)
        return self._all_taken()
