"""The helper process of `StdoutRedirect`. It writes records to stderr and the rest to stdout.

It is a process because a thread could not drain the pipe while native code holds the GIL.
"""

import sys
from contextlib import suppress

from dnntool.capture.pipes import chunks
from dnntool.capture.splitter import Splitter

# `StdoutRedirect` writes these to the pipe, and waits until they show in the log.
SYNC = b"dnntool_verbose,v1,sync\n"
END_OF_CAPTURE = b"dnntool_verbose,v1,end\n"


def _copy(echo: bool) -> None:
    splitter, is_capturing = Splitter(), True
    with open(1, "wb") as output, open(2, "wb") as log:
        for data in chunks(0):
            records, other = splitter.split(data)
            with suppress(OSError):  # keep draining, or the program would block
                output.write(
                    data.replace(END_OF_CAPTURE, b"").replace(SYNC, b"") if echo else other
                )
                output.flush()
            if is_capturing:
                log.write(records)
                log.flush()
                is_capturing = END_OF_CAPTURE not in records


if __name__ == "__main__":
    _copy(echo=sys.argv[1] == "echo")
