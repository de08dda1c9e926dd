"""Hands a key to the parser of its format."""

import math
import re
from functools import lru_cache

from dnntool.trace.formats import onednn
from dnntool.trace.formats.fields import TIME, damaged
from dnntool.trace.formats.line_format import MARKER_END, WHOLE_TIME, Record
from dnntool.trace.formats.markers import MARKER
from dnntool.trace.formats.registry import FORMATS

_BY_MARKER = {marker: each for each in FORMATS for marker in each.markers}
_MARKER = re.compile(MARKER)


@lru_cache(maxsize=65536)
def parse_key(key: str, headers: frozenset[str] = frozenset()) -> Record:
    """Returns the record of a key. A key with no marker of its own is oneDNN's."""
    record = _parse(key, headers)
    if record.inner_ms is not None and math.copysign(1, record.inner_ms) < 0:
        return damaged(key.rpartition(MARKER_END)[2])._replace(is_open=False)
    return record


def _parse(key: str, headers: frozenset[str]) -> Record:
    marker, _, body = key.rpartition(MARKER_END)
    if _MARKER.search(body):
        return Record("glued", is_open=True)
    line_format = _BY_MARKER.get(marker, onednn.FORMAT)
    start, comma, last = body.rpartition(",")
    if line_format.has_onednn_layout and (found := TIME.match(last)):  # the time was left in
        time = found[1]
        cut = start + comma + ("" if "." in time else WHOLE_TIME)
        record = line_format.parse(marker, cut, headers)
        if record.table not in ("messages", "rejections") and record.inner_ms is None:
            if record.whole_ms is not None and not time.startswith("-"):
                time = f"{record.whole_ms}.{time}"
            return record._replace(inner_ms=float(time), whole_ms=None)
        if record.table == "events":
            return record
    return line_format.parse(marker, body, headers)
