"""Catches the verbose lines that native code in this process writes to descriptor 1."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from dnntool.capture.redirect_helper import END_OF_CAPTURE, SYNC
from dnntool.errors import DnntoolError

_PACKAGE_PARENT = str(Path(__file__).parents[2])
_START_HELPER = (
    "import runpy, sys; sys.path.append(sys.argv.pop()); "
    "runpy.run_module('dnntool.capture.redirect_helper', run_name='__main__')"
)


def _flush_stdout() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(AttributeError, ValueError):  # there may be none, or it may be closed
            stream.flush()  # type: ignore[union-attr]


class StdoutRedirect:
    def __init__(self, *, echo: bool) -> None:
        """With `echo`, verbose lines are also passed on, as other output always is."""
        _flush_stdout()
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._taken = 0
        mode = "echo" if echo else "quiet"
        self._helper = subprocess.Popen(
            [sys.executable, "-IS", "-c", _START_HELPER, mode, _PACKAGE_PARENT],
            stdin=subprocess.PIPE,
            stdout=1,
            stderr=self._log,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is not for it
        )
        assert self._helper.stdin
        self._pipe = self._helper.stdin
        self._original = os.dup(1)
        os.dup2(self._pipe.fileno(), 1)

    def lines_so_far(self) -> bytes:
        """Returns the new verbose lines, once the helper has seen all that was written."""
        return self._take(SYNC)

    def close(self, *, keep_filtering: bool = False) -> bytes:
        """Returns the remaining lines. With `keep_filtering`, later ones are still removed."""
        try:
            _flush_stdout()
        finally:
            if not keep_filtering:
                os.dup2(self._original, 1)
            os.close(self._original)
        with self._log, self._pipe:
            lines = self._take(END_OF_CAPTURE)
        # The helper goes on for as long as a child process has the pipe as its standard output.
        threading.Thread(target=self._helper.wait, daemon=True).start()
        return lines

    def _take(self, mark: bytes) -> bytes:
        with suppress(BrokenPipeError):
            self._pipe.write(mark)
        lines = bytearray()
        while True:
            has_ended = self._helper.poll() is not None
            self._log.seek(self._taken + len(lines))
            searched = max(len(lines) - len(mark), 0)
            lines += self._log.read()
            if (end := lines.find(mark, searched)) >= 0:
                self._taken += end + len(mark)
                return bytes(lines[:end])
            if has_ended:
                raise DnntoolError(
                    f"recording failed: its helper ended with status {self._helper.returncode}"
                    f" (is {tempfile.gettempdir()} full?)"
                )
            time.sleep(0.002)
