"""Separates oneDNN's lines from a program's own output, as the bytes arrive."""

import re

from dnntool.capture.pipes import READ_BYTES
from dnntool.trace.formats.markers import MARKER, MARKER_TAIL, TAG

_MARKER = re.compile(MARKER.encode() + b"(?! )")  # before a space, it is a word in a sentence
_TAG = re.compile(TAG.encode())
_TAIL = MARKER_TAIL.encode()
_OURS = (b"onednn_verbose,", b"dnntool_verbose,")
_OTHER_LINE = re.compile(rb"\n(?!%s)" % b"|".join(_OURS))
_STARTS = (*_OURS, b"dnnl_verbose,", b"mkldnn_verbose,", b"onednn_graph_verbose,")


class Splitter:
    def __init__(self) -> None:
        self._held = b""

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Returns the records and the other output in `data`. Empty `data` ends the stream.

        An unfinished line, such as a prompt, passes at once unless it may be a record.
        """
        whole, end, last = (self._held + data).rpartition(b"\n")
        is_uniform = _TAIL not in whole or _has_only_records(whole)
        lines = [line + end for line in ([whole] if is_uniform else whole.split(b"\n"))]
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


def _has_only_records(lines: bytes) -> bool:
    return lines.startswith(_OURS) and not _OTHER_LINE.search(lines)


def _record_start(line: bytes) -> int:
    """Returns where the record in `line` starts, with its rank tag, or else the line's length."""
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
            return len(text) - size if is_own_word else len(text)
    return len(text)
