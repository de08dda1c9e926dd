"""A process to run kernels in, so that a fault or a hang becomes a report."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing import connection
from typing import Protocol, Self

from dnntool.errors import DnntoolError, InternalError
from dnntool.execute import faults, libc
from dnntool.execute.journal import STARTING, Advanced, Journal, Phase, Progress
from dnntool.execute.kernels import transfer
from dnntool.execute.outcome import Cancelled, Death, Outcome, Work

_POLL_S = 0.05
_OWN_WORK_S = 600.0  # the least that start-up and references get, however short the timeout
_OUTPUT_TAIL = 2000
# Threads that spin between kernels would take the cores from the checks.
NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Process(Protocol):
    """What a Worker needs of its process. `subprocess.Popen` has it."""

    pid: int
    returncode: int | None

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int | None: ...
    def send_signal(self, number: int, /) -> None: ...


class Worker:
    """A process that runs jobs. It starts on first use and after a death, and ends with its parent.

    It is a fresh interpreter, because a fork would hang once OpenMP has run. `environment` is
    added to this process's. The module that defines `preload` is imported before the first job.
    """

    def __init__(
        self, environment: Mapping[str, str] = NO_SPINNING, preload: object = None
    ) -> None:
        self.is_used = False  # the running process has finished a job
        self._overrides = environment
        self._preload = [preload.__module__] if preload else []
        self._process: Process | None = None
        self._environment: dict[str, str] = {}
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with whatever a kernel started
            self._process.wait()
            self._process = None
        self.is_used = False
        self._resources.close()

    def start(self) -> Process:
        """Start the process unless it is running, without waiting for it to get ready."""
        libc.require_linux()
        environment = {**os.environ, **self._overrides}
        environment.pop("PYTEST_CURRENT_TEST", None)
        if self._process and self._process.poll() is None and environment == self._environment:
            return self._process
        self.close()
        self._environment = environment
        keep = self._resources.enter_context
        self._channel, channel = connection.Pipe()
        self._faults, fault_pipe = connection.Pipe(duplex=False)
        keep(self._channel), keep(self._faults)
        self._output = keep(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        self._traceback = keep(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        with channel, fault_pipe:
            inherited = [channel.fileno(), fault_pipe.fileno(), self._traceback.fileno()]
            self._process = self.launch(inherited, self._output.fileno(), environment)
        self._modules_sent = 0
        return self._process

    def launch(self, files: list[int], output: int, environment: Mapping[str, str]) -> Process:
        """Return a new process that serves jobs over `files` and prints to `output`."""
        words = ["dnntool.execute.worker_main", *map(str, [os.getpid(), *files]), *self._preload]
        return self.start_python(words, files, output, environment)

    @staticmethod
    def start_python(
        words: list[str], files: list[int], output: int, environment: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        """Run the module `words[0]` with the other words as its arguments."""
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", *words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=files,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the parent
        )

    def run(
        self,
        job: Work,
        *,
        timeout: float,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> Outcome:
        """Run a job once, allowing `timeout` seconds for each of its phases."""
        packed = transfer.pack(job)
        process, journal = self.start(), Journal()
        try:
            self._output.truncate(0)
            modules = transfer.module_files() if len(sys.modules) != self._modules_sent else {}
            self._modules_sent = len(sys.modules)
            with suppress(ConnectionError):  # its death is reported below
                self._channel.send((sys.path, os.getcwd(), modules, packed))
            end = self._follow(process, journal, timeout, cancel, progress)
            size = self._output.seek(0, os.SEEK_END)
            self._output.seek(max(size - _OUTPUT_TAIL, 0))
            output = self._output.read(_OUTPUT_TAIL).decode(errors="replace")
        except BaseException:
            self.close()
            raise
        if isinstance(end, Death):
            self.close()
            if journal.phase == STARTING and end.cause.startswith("ended"):
                raise DnntoolError(f"the worker could not start: {output.strip()[-300:]}")
            reason = f"{journal.phase.name} {end.cause}"
            return Outcome("failed", None, reason, end, journal, output)
        if journal.phase == STARTING:
            raise DnntoolError(f"the worker could not load its job: {end.reason}")
        self.is_used = True
        return replace(end, journal=journal, output=output)

    def _follow(
        self,
        process: Process,
        journal: Journal,
        timeout: float,
        cancel: threading.Event | None,
        progress: Progress | None,
    ) -> Outcome | Death:
        began, pipes = time.monotonic(), select.poll()
        pipes.register(self._channel, select.POLLIN)
        pipes.register(self._faults, select.POLLIN)
        while not (cancel and cancel.is_set()):
            ready = dict(pipes.poll(_POLL_S * 1000))
            if self._channel.fileno() in ready:  # first, so that the journal is complete at a fault
                try:
                    message = self._channel.recv()
                except (EOFError, OSError):
                    return self._exited(process)
                if isinstance(message, Outcome):
                    return message
                if isinstance(message, InternalError):
                    raise message
                journal.add(message)
                if isinstance(message, Phase):
                    began = time.monotonic()
                elif progress and isinstance(message, Advanced):
                    progress(*message.position)
            elif ready and (frame := os.read(self._faults.fileno(), faults.FRAME_SIZE)):
                return self._faulted(process, faults.Fault.parse(frame))
            elif ready or process.poll() is not None:
                return self._exited(process)
            limit = timeout if journal.phase.tested else max(timeout, _OWN_WORK_S)
            if time.monotonic() - began > limit:
                return Death(f"did not finish in {limit:.3g} s", self._frames(process), hung=True)
        raise Cancelled

    def _faulted(self, process: Process, fault: faults.Fault) -> Death:
        native = [faults.locate(process.pid, fault.instruction)] if fault.instruction else []
        cause = f"got {signal.Signals(fault.signal).name} at address {fault.address:#x}"
        return Death(cause, (*native, *self._frames(process)), fault)

    def _exited(self, process: Process) -> Death:
        frames, status = self._frames(process, ask=False), process.returncode
        if status is None:
            return Death("closed the worker's pipe", frames)
        if status >= 0:
            return Death(f"ended the process with status {status}", frames)
        name = {int(each): each.name for each in signal.Signals}.get(-status, f"signal {-status}")
        return Death(f"was killed by {name}", frames)

    def _frames(self, process: Process, ask: bool = True) -> tuple[str, ...]:
        """Return the Python frames that the worker prints as SIGUSR1 or an abort ends it."""
        if ask:
            process.send_signal(signal.SIGUSR1)
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
        self._traceback.seek(0)
        found = _FRAME.findall(self._traceback.read().decode(errors="replace"))
        return faults.users_frames([(file, int(line), name) for file, line, name in found])
