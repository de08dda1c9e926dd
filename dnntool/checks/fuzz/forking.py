"""A worker that comes back from a crash without starting Python and importing everything again.

Fuzzing crashes a worker hundreds of times. So a template process imports the modules once, runs
no kernel itself, and forks each worker in turn.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from threading import Event

from dnntool.errors import DnntoolError
from dnntool.execute import worker_main
from dnntool.execute.outcome import Cancelled
from dnntool.execute.worker import Worker

_POLL_S = 0.05


class _Forked:
    """What Worker uses of a Popen, for a process whose parent is the template."""

    def __init__(self, template: Connection) -> None:
        self._template = template
        self.pid: int = template.recv()
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> int | None:
        if self.returncode is None and self._template.poll(timeout):
            try:
                self.returncode = self._template.recv()
            except (EOFError, OSError):  # the template is gone, which ends its worker too
                self.returncode = -signal.SIGKILL
        return self.returncode

    def poll(self) -> int | None:
        return self.wait(0)

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


class ForkingWorker(Worker):
    """`preload` are objects whose modules start no thread when they are imported."""

    def __init__(
        self, environment: Mapping[str, str], preload: Iterable[object], stop: Event
    ) -> None:
        super().__init__(environment)
        self._stop = stop
        self._modules = [each.__module__ for each in preload]
        self._template: subprocess.Popen[bytes] | None = None

    def launch(self, files: list[int], output: int, environment: Mapping[str, str]) -> _Forked:
        if not self._template or self._template.poll() is not None:
            self._requests, theirs = Pipe()
            with theirs:
                words = [__name__, str(os.getpid()), str(theirs.fileno()), *self._modules]
                self._template = self.start_python(words, [theirs.fileno()], output, environment)
        try:
            with socket.socket(fileno=os.dup(self._requests.fileno())) as sender:
                socket.send_fds(sender, [b"."], [output, *files])
            while not self._requests.poll(_POLL_S):  # the template may still be importing
                if self._stop.is_set():
                    raise Cancelled
            return _Forked(self._requests)
        except (EOFError, OSError):
            printed = os.pread(output, 1 << 16, 0).decode(errors="replace").strip()
            raise DnntoolError(f"the worker could not start: {printed[-300:]}") from None

    def shut_down(self) -> None:
        """End the worker, and the template as well."""
        self.close()
        if self._template:
            self._template.kill()
            self._template.wait()
            self._requests.close()
            self._template = None


def _serve(parent: int, requests: int, modules: list[str]) -> None:
    if not worker_main.end_with(parent):
        return
    for module in modules:
        import_module(module)
    template, replies = os.getpid(), Connection(os.dup(requests))
    with socket.socket(fileno=requests) as receiver:
        while files := socket.recv_fds(receiver, 1, 4)[1]:
            if (pid := os.fork()) == 0:
                receiver.close()
                replies.close()
                for stream in sys.stdout, sys.stderr:
                    os.dup2(files[0], stream.fileno())
                worker_main.serve(template, files[1], files[2], files[3], [])
                return
            os.setpgid(pid, pid)  # Worker ends the group, with whatever a kernel started
            for file in files:
                os.close(file)
            replies.send(pid)
            replies.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
