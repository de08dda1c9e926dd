"""Separates verbose lines from a program's own output, as the bytes arrive."""

import re

from dnntool.capture.relay.grammar import CUT_RECORD, RECORD, RECORD_ON_OWN_LINE, STAMPED_LINES
from dnntool.trace.formats.markers import MARKER, MARKERS, TAG

_MAX_RECORD_BYTES = 1 << 20
_MAX_TAG_BYTES = 256
_MARKERS = [marker.encode() for marker in MARKERS]
_LONGEST_MARKER = max(map(len, _MARKERS))
_MARKER = re.compile(MARKER.encode())
_TAIL = re.compile("|".join({marker[marker.rindex("_") :] for marker in MARKERS}).encode())
_TAG = re.compile(TAG.encode())
_LAUNCHERS_TAG = re.compile(rb"[a-z].*[\])]|<stdout>")  # such as [rank1], unlike `3: `
_VERSION_LINE = re.compile(rb".*info,(?:oneDNN|DNNL|Intel).*\n")
_SECOND_HEADER_LINES = (
    b"onednn_verbose,v1,info,cpu,",
    b"onednn_verbose,info,cpu,",
    b"dnnl_verbose,info,cpu,",
    b"dnnl_verbose,info,Detected ISA",
    b"mkldnn_verbose,info,Detected ISA",
)


class Splitter:
    """Every byte that is not part of a record comes out as output, in order."""

    def __init__(self) -> None:
        self._line = b""  # the end of the last line, if it is unfinished
        self._passed = 0  # how much of that has been returned as output
        self._tags: set[bytes] = set()

    @property
    def is_holding(self) -> bool:
        """Returns whether there is text that `release` would return."""
        return self._passed < len(self._line) and not CUT_RECORD.match(self._line, self._passed)

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Returns the records and the other output in `data`.

        An unfinished line, such as a prompt, passes at once, up to where a record may begin.
        """
        return self._split(self._line + data, may_hold=True)

    def release(self) -> tuple[bytes, bytes]:
        """Like `split`, for what was held back. Call it when no more has come for a while."""
        return self._split(self._line, may_hold=False)

    def end(self) -> tuple[bytes, bytes]:
        """Like `release`, but also returns a record that was cut short."""
        records, output = self.release()
        cut, self._line, self._passed = self._line[self._passed :], b"", 0
        return records + cut + b"\n" if cut else records, output

    def _split(self, text: bytes, *, may_hold: bool) -> tuple[bytes, bytes]:
        end = text.rfind(b"\n") + 1
        records, output, passed, position = [], [], self._passed, 0
        marker = _last_marker(text, end)
        hold = marker if CUT_RECORD.match(text, marker) else len(text)
        if may_hold and marker >= passed:
            hold = marker
        while (at := _next_marker(text, position, end)) is not None:
            tag = _tag_before(text, at)
            is_tagged = bool(tag) and self._is_launchers(tag, text)
            if tag and not is_tagged and may_hold and _VERSION_LINE.fullmatch(text, at, end):
                end = marker = hold = text.rfind(b"\n", 0, at) + 1  # the next line will tell
                break
            if found := _record_at(text, at, is_tagged=is_tagged):
                start = at - len(tag) if is_tagged else at
                output.append(text[passed:start])
                records.append(text[start : found.end()])
                position = passed = found.end()
            else:  # a record would have to be the last thing in this line
                line_end = text.find(b"\n", at)
                position = max(at + 1, *(text.rfind(each, at, line_end) for each in _MARKERS))
        output.append(text[passed:hold])
        kept = max(end, marker - _MAX_TAG_BYTES)
        self._line, self._passed = text[kept:], max(passed, hold) - kept
        return b"".join(records), b"".join(output)

    def _is_launchers(self, tag: bytes, text: bytes) -> bool:
        """Returns whether a launcher put `tag` before a record, as Slurm puts `3: `.

        The program may have printed the same itself, but not in the middle of oneDNN's header.
        """
        if tag not in self._tags and (
            _LAUNCHERS_TAG.search(tag) or any(tag + line in text for line in _SECOND_HEADER_LINES)
        ):
            self._tags.add(tag)
        return tag in self._tags


def _next_marker(text: bytes, start: int, end: int) -> int | None:
    while tail := _TAIL.search(text, start, end):  # many times faster than the whole pattern
        if found := _MARKER.search(text, max(start, tail.start() - _LONGEST_MARKER), tail.end()):
            return found.start()
        start = tail.start() + 1
    return None


def _last_marker(text: bytes, line: int) -> int:
    """Returns where the unfinished line has its last marker, whole or begun, or else its end."""
    line = max(line, len(text) - _MAX_RECORD_BYTES)
    if (whole := max(text.rfind(marker, line) for marker in _MARKERS)) >= 0:
        return whole
    for at in range(max(line, len(text) - _LONGEST_MARKER), len(text)):
        if any(marker.startswith(text[at:]) for marker in _MARKERS):
            return at
    return len(text)


def _tag_before(text: bytes, at: int) -> bytes:
    """Returns the text right before a marker, if it has the form of a rank's tag."""
    before = text[max(at - _MAX_TAG_BYTES, 0) : at].rpartition(b"\n")[2]
    found = _TAG.search(before) if before else None
    return found[0] if found and found.end() == len(before) else b""


def _record_at(text: bytes, at: int, *, is_tagged: bool) -> re.Match[bytes] | None:
    if at == 0 or text[at - 1] == ord("\n"):
        return STAMPED_LINES.match(text, at) or RECORD_ON_OWN_LINE.match(text, at)
    return (RECORD_ON_OWN_LINE if is_tagged else RECORD).match(text, at, at + _MAX_RECORD_BYTES)
