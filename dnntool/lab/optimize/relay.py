"""The jobs by which a worker starts a process in the user's Python and talks to it.

That Python may lack what a worker needs, and ours may lack PyTorch.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
from typing import IO, Any

from dnntool.errors import DnntoolError
from dnntool.execute import libc

_SET_PARENT_DEATH_SIGNAL = 1
_SERVER = os.path.join(os.path.dirname(__file__), "inside", "serve.py")

_child: tuple[subprocess.Popen[bytes], IO[str], IO[str]]


def start(python: str, environment: dict[str, str], directory: str, log: str) -> None:
    global _child
    (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
    with open(log, "ab") as output:
        process = subprocess.Popen(
            [python, "-B", _SERVER, str(theirs_in), str(theirs_out)],
            env=environment,
            cwd=directory if os.path.isdir(directory) else None,
            stdout=output,
            pass_fds=(theirs_in, theirs_out),
            preexec_fn=lambda: libc.call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),
        )
    os.close(theirs_in)
    os.close(theirs_out)
    _child = process, open(ours_out, "w", buffering=1), open(ours_in)  # noqa: SIM115


def ask(*request: object) -> Any:
    process, requests, replies = _child
    try:
        print(json.dumps(request), file=requests)
        line = replies.readline()
    except BrokenPipeError:
        line = ""
    if not line:
        status = process.wait()
        cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        raise DnntoolError(f"crashed ({cause})")
    reply = json.loads(line)
    if "error" in reply:
        raise DnntoolError(reply["error"])
    return reply["value"]


def finish() -> None:
    """Lets the process end by itself, so that it writes the rest of its log."""
    process, requests, _ = _child
    requests.close()
    process.wait()
