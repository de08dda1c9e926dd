"""Starts a program with the descriptors, signals and process group that it would have alone."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from dnntool.capture.signals import exit_like
from dnntool.errors import DnntoolError

if sys.platform != "win32":
    import fcntl
    import termios
if sys.platform == "linux":
    from dnntool.execute import libc

_SET_PARENT_DEATH_SIGNAL = 1


class CannotStart(DnntoolError):
    def __init__(self, command: str, error: OSError) -> None:
        super().__init__(f"cannot run {command}: {error.strerror}")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126  # as shells do


class Process:
    """A started program. `streams` has its descriptors 0 to 2, or None for those that it inherits.

    With `own_session`, its standard output becomes its controlling terminal. Otherwise it stays
    in our process group, so that keys and job control reach it directly.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: dict[str, str],
        streams: tuple[int | None, int, int | None],
        *,
        own_session: bool,
    ) -> None:
        is_posix = os.name == "posix"
        self._own_session = own_session and is_posix
        self._ignores_children = is_posix and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
        if self._ignores_children:  # we would never learn its status
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        pid_source, self._pid_entry = os.pipe()
        start = partial(
            subprocess.Popen,
            env=environment,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            close_fds=False,
            start_new_session=self._own_session,
            preexec_fn=self._prepare if is_posix else None,
        )
        try:
            try:
                self._child = start(command)
            except OSError as error:
                if error.errno != errno.ENOEXEC or not (script := _shell_script(command[0])):
                    raise
                self._child = start(["/bin/sh", script, *command[1:]])
            self.pid = self._child.pid
            if self._own_session:
                self.pid = int(os.read(pid_source, 100).split()[-1])
        except OSError as error:
            raise CannotStart(command[0], error) from error
        finally:
            os.close(pid_source)
            os.close(self._pid_entry)

    def wait(self) -> int:
        """Returns the exit status, or the negated number of the signal that killed the program."""
        return self._child.wait()

    def send(self, number: int, *, to_group: bool) -> None:
        """Signals the program. With `to_group` and a session of its own, its children too."""
        with suppress(ProcessLookupError, PermissionError):
            if not self._own_session:
                self._child.send_signal(number)
            elif to_group:
                os.killpg(self.pid, number)
            elif self._child.returncode is None:
                os.kill(self.pid, number)

    def _prepare(self) -> None:
        """Runs in the new process, before the program."""
        if self._own_session:
            _die_with_parent()
            _fork_under_session_leader()
            os.write(self._pid_entry, b" %d" % os.getpid())
        _die_with_parent()  # SIGKILL is the one signal that dnntool cannot pass on
        if self._ignores_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)


def replace_this_process(command: Sequence[str]) -> NoReturn:
    """Runs the program in place of dnntool, with no recording."""
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        raise CannotStart(command[0], error) from error


def _shell_script(name: str) -> str | None:
    """Returns the path of a program that is text with no `#!` line, which a shell would run."""
    path = shutil.which(name) or name
    with open(path, "rb") as file:
        return None if b"\0" in file.read(80) else path


def _die_with_parent() -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            libc.call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _fork_under_session_leader() -> None:
    """Returns in a child, as the foreground job. The parent stands in for the user's shell.

    If the program led the session itself, its end would send SIGHUP to its background processes.
    """
    fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if not (program := os.fork()):
        os.setpgid(0, 0)
        os.tcsetpgrp(1, os.getpid())
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    os.close(0)
    os.closerange(2, os.sysconf("SC_OPEN_MAX"))
    status = os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])
    with suppress(OSError):
        os.tcsetpgrp(1, os.getpid())
    exit_like(status)
