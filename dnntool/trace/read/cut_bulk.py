"""A shortcut for large blocks: cuts the lines of the usual form where they lie.

It finds the places with numpy and shows Polars the pieces without copying them, which is several
times faster than searching each line. Whatever it cannot verify is left to `cut.cut_lines`.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from dnntool.trace.formats.line_format import MARKER_END, WHOLE_TIME
from dnntool.trace.formats.markers import MARKER_TAIL, MARKERS
from dnntool.trace.formats.onednn import USUAL_MARKER
from dnntool.trace.formats.own_writer import MARKER as OWN_MARKER
from dnntool.trace.read.bulk_fields import HEAD_BYTES, TAIL_BYTES, Form, bodies, opens, time_sizes
from dnntool.trace.read.saved.wrappings import MAX_RECORD_BYTES
from dnntool.trace.read.text_views import Array, TextViews, places_of

_SAMPLE_BYTES = 4096
_USUAL_OPENING, _OWN_OPENING = (f"{marker}v1,".encode() for marker in (USUAL_MARKER, OWN_MARKER))
_OWN_LEAD = (OWN_MARKER + MARKER_END).encode()
_OTHER_MARKERS = [marker for marker in MARKERS if not marker.endswith(MARKER_TAIL)]

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it returns
# the arrays of each block of lines to the system, and paging them in again adds a tenth.
np.empty(16 << 20, np.uint8)


class Cut(NamedTuple):
    lines: Callable[[], pl.Series]
    line_count: int
    rows: pl.DataFrame  # line, key, time, ms, start and, if any line has one, prefix
    left: pl.Series  # the indices of other lines that may have a marker
    odd: pl.Series  # the lines that may show a wrapping
    has_own: bool  # some rows are dnntool's, and their keys still have their `numbers`


def cut_usual(data: memoryview) -> Cut | None:
    """Cuts a block, or returns None if it has terminal codes or is not valid UTF-8."""
    text = np.frombuffer(data, np.uint8)
    breaks = places_of(text.view(np.int8), lambda part: part < ord(" "))
    unprintable = text[breaks]
    beyond_ascii = breaks[unprintable > 127]
    has_others = (unprintable != ord("\n")).any()
    if has_others:
        if (unprintable == 0x1B).any() or (unprintable.max() > 127 and not _is_utf8(data)):
            return None
        breaks = breaks[unprintable == ord("\n")]
    starts, ends = np.append(0, breaks + 1), np.append(breaks, len(text))
    if has_others:
        ends -= (text[ends - 1] == ord("\r")) & (ends > starts)
    return _cut(data, starts, ends, beyond_ascii)


def _cut(data: memoryview, starts: Array, ends: Array, beyond_ascii: Array) -> Cut:
    sample = bytes(data[len(data) // 2 :][:_SAMPLE_BYTES])
    views, form = TextViews(data), Form.of(sample)
    lines = cache(partial(views.column, starts, ends))
    marker, heads, is_usual, is_own, is_left, is_foreign = _markers(
        views, lines, starts, ends, form
    )
    head_size, start, has_form = bodies(heads, form)
    is_usual &= has_form
    tails = views.windows(ends - TAIL_BYTES, TAIL_BYTES).ravel()
    time_size, is_sure = time_sizes(tails, is_usual, form)
    body, time = marker + head_size, ends - time_size
    is_usual &= is_sure & (time > body)

    line = np.flatnonzero(is_usual)
    usual = slice(1, None) if len(line) == len(starts) - 1 else line  # the first line is empty
    times, of_keys = views.column(time[usual], ends[usual]), views
    if has_own := bool((is_own := is_own & is_usual).any()):
        of_keys = _with_own_lead(data, body[is_own])
        marker, body = marker - is_own, body - is_own * len(_OWN_LEAD)
    columns = {
        "line": pl.Series(line.astype(np.uint32)),
        "key": _as_keys(of_keys.column(body[usual], time[usual]), times, form),
        "time": times,
        "ms": times.cast(pl.Float64, strict=False),
        "start": pl.Series(start[usual], nan_to_null=True),
    }
    if marker is not starts and (marker != starts)[usual].any():
        columns["prefix"] = views.column(starts[usual], marker[usual])
    left = np.flatnonzero(is_left & ~is_usual).astype(np.uint32)
    sizes = ends - starts
    is_odd = ~is_usual & (sizes > 0)
    if is_foreign.any():  # like a usual line, it shows no wrapping if it ends in a number
        is_odd &= ~(is_foreign & (tails[TAIL_BYTES - 1 :: TAIL_BYTES] - np.uint8(ord("0")) < 10))
    is_odd |= sizes > MAX_RECORD_BYTES
    if any(sign in sample for sign in b'&\\"'):  # these may leave a line's ends looking usual
        is_odd[len(starts) // 2 :][:100] = True
    if len(beyond_ascii):  # in a record, not in a progress bar before it
        is_odd |= np.searchsorted(beyond_ascii, marker) < np.searchsorted(beyond_ascii, ends)
    odd = views.column(starts[is_odd], ends[is_odd]) if is_odd.any() else pl.Series(dtype=pl.String)
    return Cut(lines, len(starts), pl.DataFrame(columns), pl.Series(left), odd, has_own)


class _Markers(NamedTuple):
    places: Array  # where each line's marker begins; of dnntool's, its second letter
    heads: Array  # the bytes from there on
    is_usual: Array  # the line opens as the form says, or `is_own`
    is_own: Array  # it is dnntool's
    is_marked: Array  # it may have any marker
    is_foreign: Array  # it has only a marker of another layout, such as MKL's


def _markers(
    views: TextViews, lines: Callable[[], pl.Series], starts: Array, ends: Array, form: Form
) -> _Markers:
    is_own = none = np.zeros(len(starts), bool)
    if not form.has_prefix:
        heads = views.windows(starts, HEAD_BYTES)
        is_usual, is_filled = opens(heads, form), ends > starts
        if not (is_filled & ~is_usual).any():
            return _Markers(starts, heads, is_usual, none, is_filled, none)
    found = lines().cast(pl.Binary).bin.find(MARKER_TAIL.encode()).fill_null(0).to_numpy()
    name_bytes = len(form.marker) - len(MARKER_TAIL)
    places = starts + np.maximum(found, name_bytes) - name_bytes
    if form.has_prefix or (places != starts).any():
        heads = views.windows(places, HEAD_BYTES)
        is_usual = opens(heads, form)
    if form.opening == _USUAL_OPENING and ((found > 0) & ~is_usual).any():
        # Without its first letter, dnntool's marker is as long as the usual one.
        is_own = opens(heads, form._replace(opening=_OWN_OPENING[1:])) & (places > starts)
        is_own &= views.windows(places - 1, 1)[:, 0] == _OWN_OPENING[0]
        is_usual = is_usual | is_own
    is_other = lines().str.contains_any(_OTHER_MARKERS).to_numpy()
    is_marked, is_foreign = (found > 0) | is_other, is_other & (found == 0)
    return _Markers(places, heads, is_usual & ~is_other, is_own, is_marked, is_foreign)


def _with_own_lead(data: memoryview, bodies: Array) -> TextViews:
    """Returns a copy in which what starts dnntool's keys is written over the bytes before each."""
    copy, size = bytearray(data), len(_OWN_LEAD)
    everywhere = np.ndarray(len(copy) - size + 1, f"V{size}", copy, strides=(1,))
    everywhere[bodies - size] = np.void(_OWN_LEAD)
    return TextViews(memoryview(copy))


def _as_keys(bodies: pl.Series, times: pl.Series, form: Form) -> pl.Series:
    """Adds what `cut.cut_lines` adds to the keys of older versions, and after a decimal comma."""
    if form.marker != USUAL_MARKER:
        bodies = form.marker + MARKER_END + bodies
    if form.has_decimal_comma:
        bodies = bodies.zip_with(times == "", bodies + WHOLE_TIME)
    return bodies


def _is_utf8(data: memoryview) -> bool:
    try:
        str(data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True
