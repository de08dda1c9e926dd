"""Separates oneDNN's lines from a program's own output, as the bytes arrive."""

import re
import sys
from contextlib import suppress

from dnntool.trace.markers import MARKER, MARKER_TAIL, TAG

READ_BYTES = 1 << 20
# A reader that sleeps costs the writer nothing; one that waits must be woken for every line.
PAUSE_SECONDS = 0.01
BUSY_BYTES = 1 << 15  # after a read of this size, it does not pause

_MARKER = re.compile(MARKER.encode() + b"(?! )")  # before a space, it is a word in a sentence
_TAG = re.compile(TAG.encode())
_TAIL = MARKER_TAIL.encode()
_OURS = (b"onednn_verbose,", b"dnntool_verbose,")
_STARTS = (*_OURS, b"dnnl_verbose,", b"mkldnn_verbose,", b"onednn_graph_verbose,")


def widen_pipe(descriptor: int) -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # the system may allow less; the pipe works all the same
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, READ_BYTES)


class Splitter:
    def __init__(self) -> None:
        self._held = b""

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """The records and the other output. Empty `data` ends the stream.

        An unfinished line, such as a prompt, passes at once unless it may be a record.
        """
        whole, end, last = (self._held + data).rpartition(b"\n")
        lines = [line + end for line in (whole.split(b"\n") if _TAIL in whole else [whole])]
        held = _unfinished_record(last) if data and len(last) < READ_BYTES else len(last)
        self._held = last[held:]
        records, output = [], []
        for line in [*lines, last[:held]]:
            at = 0 if line.startswith(_OURS) else _record_start(line)
            records.append(line[at:])
            output.append(line[:at])
        if not data and records[-1]:
            records.append(b"\n")
        return b"".join(records), b"".join(output)


def _record_start(line: bytes) -> int:
    """A rank tag stays with its record; other text before the marker is the program's."""
    marker = _MARKER.search(line) if _TAIL in line else None
    if not marker:
        return len(line)
    tag = _TAG.search(line[: marker.end() - len(_TAIL)])
    return tag.start() if tag and tag.end() >= marker.start() else marker.start()


def _unfinished_record(text: bytes) -> int:
    if (at := _record_start(text)) < len(text):
        return at
    for size in range(min(len(text), len(_STARTS[-1])), 0, -1):
        if any(start.startswith(text[-size:]) for start in _STARTS):
            # A word that merely ends like the start of a marker is no reason to wait.
            is_own_word = size == len(text) or size > 2 or not text[-size - 1 : -size].isalpha()
            return len(text) - size * is_own_word
    return len(text)
