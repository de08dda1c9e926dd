"""An interactive bash on a pseudo-terminal, for tests that need job control."""

import os
import re
import select
import subprocess
import sys
import termios

_PATIENCE_SECONDS = 120


class Shell:
    def __init__(self, folder):
        self.shown = ""
        self._ours, theirs = os.openpty()
        self.resize(100, 40)
        self._bash = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "+o", "history", "-i"],
            cwd=folder,
            env={**os.environ, "PYTHON": sys.executable, "TERM": "xterm"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.close(self._ours)  # hangs up, which ends bash and its jobs
        self._bash.wait()

    def resize(self, columns, lines):
        termios.tcsetwinsize(self._ours, (lines, columns))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def until(self, pattern):
        """Returns the match, once the terminal has shown it."""
        while not (found := re.search(pattern, self.shown)):
            assert select.select([self._ours], [], [], _PATIENCE_SECONDS)[0], self.shown[-3000:]
            self.shown += os.read(self._ours, 1 << 16).decode(errors="replace")
        return found
