"""Makes dnntool stand in for a program: signals go on to it, and its end becomes ours."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, Self

if sys.platform != "win32":
    import resource


def _known(names: str) -> set[int]:
    return {getattr(signal, f"SIG{n}") for n in names.split() if hasattr(signal, f"SIG{n}")}


ENDING = _known("INT TERM HUP")
FROM_TERMINAL = _known("INT QUIT HUP TSTP CONT")  # these go to a whole job
# These cannot be caught, or are about dnntool's own faults, children and writes.
_NOT_FORWARDED = _known("KILL STOP SEGV BUS FPE ILL TRAP SYS CHLD PIPE XFSZ URG CONT TTIN TTOU")


class Forwarder:
    """Passes each signal to the program once, unless it was ignored when dnntool began.

    Enter it before the program starts, so that no signal can leave that running alone.
    `shares_group` says whether the program will be in our process group.
    """

    def __init__(self, *, shares_group: bool) -> None:
        self._send: Callable[[int, bool], None] | None = None
        self._early: list[int] = []
        self._witness = _GroupWitness() if shares_group and os.name == "posix" else None
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in signal.valid_signals() - _NOT_FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                self._before[number] = signal.signal(number, self._forward)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if self._witness:
            self._witness.close()

    def connect(self, send: Callable[[int, bool], None]) -> None:
        """`send` gets each signal, and whether the program has already received it."""
        self._send = send
        for number in self._early:
            send(number, False)

    def _forward(self, number: int, frame: object) -> None:
        if not self._send:
            self._early.append(number)
        elif os.name != "posix":  # the console's keys reach every process on it
            self._send(number, True)
        elif number == signal.SIGTSTP:
            self._stop_with_program(self._send)
        else:
            self._send(number, bool(self._witness and self._witness.received(number)))

    def _stop_with_program(self, send: Callable[[int, bool], None]) -> None:
        is_ctrl_z = bool(self._witness) and _is_in_foreground()
        send(signal.SIGTSTP, is_ctrl_z)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._forward)
        send(signal.SIGCONT, False)


class _GroupWitness:
    """A `cat` in our process group. A signal that kills it went to the group, not just to us.

    Nothing else tells the two apart, and a second Ctrl-C or SIGTERM often means "do not save".
    """

    def __init__(self) -> None:
        self._cat = self._start()

    def received(self, number: int) -> bool:
        cat = self._cat
        assert cat.stdin and cat.stdout
        with suppress(OSError, ValueError):
            cat.send_signal(signal.SIGCONT)
            cat.stdin.write(b"?")
            if cat.stdout.read(1):
                return False
        self.close()
        self._cat = self._start()
        return cat.returncode == -number

    def close(self) -> None:
        with self._cat:
            self._cat.kill()

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["/bin/sh", "-c", "ulimit -c 0; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def exit_like(returncode: int) -> NoReturn:
    """Ends this process at once with that status, or by that signal if it is negative."""
    if os.name != "posix":
        sys.exit(returncode)
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the program's
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-returncode])
        signal.raise_signal(-returncode)
    os._exit(128 - returncode if returncode < 0 else returncode)  # process 1 survives that signal
