"""Undoes what was done to the lines of a log, one wrapping after the other.

Each wrapping has a sign, a pattern that shows it in a line. Only a block with a sign pays for this.
"""

import html
import quopri
import re
from collections.abc import Callable
from functools import partial

import polars as pl

from dnntool.trace.formats.markers import MARKER, MARKERS
from dnntool.trace.read.saved import spreadsheets, strings
from dnntool.trace.read.saved.rows import joined, rewritten, split_lines, text

MAX_RECORD_BYTES = 1 << 20
_MAX_STEPS = 12
_DAMAGED = "dnntool_verbose,v1,damaged,"

_ESCAPES = {r"\r": "", r"\n": "\n", r"\t": "\t", r"\'": "'", r"\x1b": "\x1b", "#012": "\n"}
_NEXT_ITEM = rf"""['"], *b?['"]({MARKER})"""  # in a list that Python printed
_DICT_VALUE = rf"({MARKER}[^']*)', '\w+': .*"
_ENTITY = r"&(?:[a-z]{2,8}|#[0-9]{2,5}|#[xX][0-9a-fA-F]{2,4});"
_BREAK_TAG = r"(?i)(?:<br ?/?>|</(?:p|div|li|tr|pre)>)"
_INLINE_TAG = r"(?i)</?(?:a|b|code|em|font|i|mark|span|strong|wbr)(?: [^<>]*)?/?>"
# Chats and issue trackers turn the layout in `blocked:abcd:f0` into an emoji.
_LOOKALIKES = {"🔡": ":abcd:", "🔤": ":abc:", "🆎": ":ab:", "🅰": ":a:", "\ufe0f": ""}
_LOOKALIKES |= {"\xd7": "x", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
_LOOKALIKES |= {"\xa0": " ", "\u2212": "-", "\u2028": "\n", "\u2029": "\n", "\x85": "\n"}

_AFTER_MARKER = r",(?:v[0-9],|(?:[0-9.]+,)?(?:primitive,|graph,)?(?:exec|create|info)[,:])"
_MARKER_STARTS = {marker[:size] for marker in MARKERS for size in range(1, len(marker))}
_MARKER_START = f"(?:{'|'.join(sorted(map(re.escape, _MARKER_STARTS)))})$"
_RECORD_END = re.compile(r"(?:(?:exec|create|compile).*,[0-9.]+(?:e[-+]\d+)?|\.\w+:\d+|_time)$")
_REST = re.compile(r"[0-9.e+-]+|[0-9,].*,.*")  # shows that a number did not end the record
_UNREADABLE = (
    r"(?i)(?:onednn|mkldnn|dnnl)[^a-z]{0,3}verbose[^a-z0-9=]+(?:v[0-9][^a-z0-9]+)?"
    r"(?:[0-9][^a-z]+)?(?:primitive[^a-z]+)?(?:exec|create\S*)[^a-z]+[cg]pu"
)
_LOST = f"{_AFTER_MARKER}|{_UNREADABLE}"
_CAPITALISED = "(?:Onednn|Dnnl|Mkldnn)_verbose,"
_MARKER = re.compile(MARKER)


def _unescaped(rows: pl.DataFrame) -> pl.DataFrame:
    lines = text.str.replace_all(_NEXT_ITEM, "\n$1").str.replace(_DICT_VALUE, "$1")
    lines = lines.str.replace_many(_ESCAPES)
    return rows.with_columns(text=pl.when(text.str.contains(MARKER)).then(lines).otherwise(text))


def _from_html(rows: pl.DataFrame) -> pl.DataFrame:
    plain = text.str.replace_all(_INLINE_TAG, "").str.replace_all(_BREAK_TAG, "\n")
    return rewritten(rows.with_columns(plain), _ENTITY, html.unescape)


def _from_markdown(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(text.str.replace_all(r"\\([[:punct:]])", "$1"))


def _from_quoted_printable(rows: pl.DataFrame) -> pl.DataFrame:
    rows = joined(rows.with_columns(text.str.strip_suffix("=")), rows["text"].str.ends_with("="))
    return rewritten(
        rows, "=[0-9A-F]{2}", lambda s: quopri.decodestring(s.encode()).decode(errors="replace")
    )


def _in_plain_characters(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(text.str.replace_many(_LOOKALIKES))
    at = (rows["text"].str.len_bytes() > rows["text"].str.len_chars()).arg_true()
    plain = rows["text"][at].str.normalize("NFKC").str.replace_all(r"\p{Cf}", "")
    plain = plain.str.replace_all(r"[\p{Pd}--\-]", "-")
    return rows.with_columns(text=rows["text"].clone().scatter(at, plain))


def _with_whole_markers(rows: pl.DataFrame) -> pl.DataFrame:
    """Joins the pieces of each record that was wrapped inside its marker."""
    is_rest = text.str.contains(_AFTER_MARKER) & ~text.str.contains(MARKER)
    firsts = (
        rows.select(text.str.contains(_MARKER_START) & is_rest.shift(-1)).to_series().arg_true()
    )
    if firsts.is_empty():
        return rows
    lines, goes_on = rows["text"].to_list(), [False] * rows.height
    widths = [len(line) for line in lines]
    margins = {first: _margin_before_rest(lines[first], lines[first + 1]) for first in firsts}
    for first, margin in margins.items():
        last, record = first, ""
        while margin is not None and last + 1 < len(lines):
            piece, missing = lines[last + 1][margin:], widths[first] - widths[last]
            is_new = margins.get(last + 1) is not None or _MARKER.search(lines[last + 1])
            is_whole = _RECORD_END.search(record) and (missing or not _REST.fullmatch(piece))
            if is_new or is_whole or missing > 1:
                break
            goes_on[last], last = True, last + 1
            lines[last] = " " + piece if missing == 1 else piece  # a copy drops a last space
            record += lines[last]
    return joined(rows.with_columns(text=pl.Series(lines)), pl.Series(goes_on))


def _margin_before_rest(first: str, second: str) -> int | None:
    """Returns where in `second` the marker that `first` began goes on, or None if it does not."""
    for marker in MARKERS:
        for size in range(len(marker) - 1, 0, -1):
            if first.endswith(marker[:size]):
                found = re.search(rf"(?<![a-z_]){re.escape(marker[size:])}", second)
                if found and re.match(_AFTER_MARKER, second[found.end() - 1 :]):
                    return found.start()
    return None


def _with_lost_records(rows: pl.DataFrame) -> pl.DataFrame:
    """Restores markers that were wrapped, and marks what only resembles a record as damaged."""
    is_lost = ~text.str.contains(MARKER) & text.str.contains(_UNREADABLE)
    marked = pl.when(is_lost).then(_DAMAGED + text).otherwise(text)
    return _with_whole_markers(rows).with_columns(text=marked)


def _lowered(line: str) -> str:
    """Undoes the capital letter that an editor gives to the start of a sentence."""
    return re.sub(_CAPITALISED, lambda found: found[0].lower(), line)


def _shortened(rows: pl.DataFrame) -> pl.DataFrame:
    """Keeps only the records of very long lines, and marks those past the limit as damaged."""
    too_long = f"{_DAMAGED}a record longer than {MAX_RECORD_BYTES >> 20} MiB "
    texts = rows["text"].clone()
    for at in (texts.str.len_bytes() > MAX_RECORD_BYTES).arg_true():
        before, *records = texts[at : at + 1].str.replace_all(MARKER, "\n$0").item().split("\n")
        kept = (too_long if len(each.encode()) > MAX_RECORD_BYTES else each for each in records)
        texts[at] = before[-1000:] + "".join(kept)
    return rows.with_columns(text=texts)


Undo = Callable[[pl.DataFrame], pl.DataFrame]
# The outer wrappings come first.
_WRAPPINGS: dict[Undo, str] = {
    strings.unquoted: strings.SIGN,
    _unescaped: rf"{MARKER}.*(?:\\n|#012)|{_NEXT_ITEM}|{_DICT_VALUE}",
    _from_html: rf"verbose.*(?:{_ENTITY}|{_BREAK_TAG}|{_INLINE_TAG})|{_ENTITY}verbose",
    _from_markdown: r"\\_verbose|verbose.*\\[*_:]",
    _from_quoted_printable: rf"{MARKER}.{{40,70}}=$",
    _in_plain_characters: r"(?:verbose|:f[0-9]|\.[ch]pp).*[^\x00-\x7f]|[^\x00-\x7f].*\.[ch]pp",
    spreadsheets.from_cells: spreadsheets.SIGN,
    partial(rewritten, pattern=_CAPITALISED, change=_lowered): _CAPITALISED,
}


class Unwrapper:
    """Undoes the wrappings of one block, a step at a time."""

    def __init__(self) -> None:
        self._tried: list[Undo] = []
        self._useless: set[Undo] = set()

    def step(self, lines: Callable[[], pl.Series], odd: pl.Series) -> pl.DataFrame | None:
        """Returns plainer lines (`text`), each with its index in `lines` (`line`), or None.

        `odd` has those of the lines that may show a wrapping.
        """
        while len(odd) and len(self._tried) < _MAX_STEPS and (undo := self._next(odd)):
            self._tried.append(undo)
            rows = split_lines(undo(lines().to_frame("text").with_row_index("line")))
            if not rows["text"].equals(lines()):
                return rows
            self._useless.add(undo)
        return None

    def _next(self, odd: pl.Series) -> Undo | None:
        signs = {undo: sign for undo, sign in _WRAPPINGS.items() if undo not in self._useless}
        any_sign = "|".join(f"(?:{sign})" for sign in signs.values())
        for lines in [odd.head(64), odd] if len(odd) > 1000 else [odd]:
            if signs and len(signed := lines.filter(lines.str.contains(any_sign)).head(64)):
                return next(undo for undo in signs if signed.str.contains(signs[undo]).any())
        if _shortened not in self._tried and (odd.str.len_bytes() > MAX_RECORD_BYTES).any():
            return _shortened
        unmarked = odd.filter(~odd.str.contains(MARKER))
        may_be_lost = len(unmarked) and unmarked.str.contains(_LOST).any()
        return _with_lost_records if may_be_lost and _with_lost_records not in self._tried else None
