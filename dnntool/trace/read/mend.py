"""Joins lines that a terminal wrapped, and separates records that share a line."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import polars as pl

from dnntool.model import Shape
from dnntool.trace.formats.fields import NUMBER
from dnntool.trace.formats.markers import CLOCK, MARKER
from dnntool.trace.read.cut import cut_lines
from dnntool.trace.read.dictionary import parse_keys

_MAX_PIECES = 100
_MARKER = re.compile(MARKER)
_DIGITS = r"[0-9.,e+-]{1,10}\s*$"
_REST_OF_TIME = rf"^[> \t]*{_DIGITS}"
_MAY_END_RECORD = re.compile(r"(?:\d|exec_time)\W*$")
_SIX_DIGIT_TIME = re.compile(
    r",(?:0[.,]0*\d{6}|[1-9]\d{5}|(?=[\d.,]{7}(?:e|$))[1-9]\d*[.,]\d+)(?:e[-+]\d\d)?$"
)
_TOO_LONG_TIME = re.compile(r",(?:0[.,]0*)?[1-9](?:\.?\d){6,}\s*$")
_ENDS_IN_NUMBER = re.compile(rf",{NUMBER.pattern}$")
# Copying from a terminal drops a space at the end of a line.
_WORD_END = re.compile(r"(?::f\d+|:::|_mask\d+|m\d+)$")
_WORD_START = re.compile(
    r"attr-|(?:alpha|beta|axis|eps|group|flags|direction|activation):|p:[0-9.]+ eps:"
)
_WORDS = re.compile(r"[ ,][a-z]+\n[a-z]+[ ,]")  # as an editor breaks a sentence
_DESCRIPTOR_START = re.compile(r"[a-z]")


def mended(lines: pl.Series, rows: pl.DataFrame) -> pl.DataFrame | None:
    """Returns new text (`line`, `text`) for the rows that need it, or None if none does.

    `rows` are those of `cut_lines`, with what the dictionary says about them.
    """
    room = rows["line"].shift(-1, fill_value=len(lines)) - rows["line"] - 1
    rows = rows.with_columns(room=room.clip(upper_bound=_MAX_PIECES))
    fixed = _joined(lines, rows)
    for line in rows.filter(pl.col("table") == "glued")["line"]:
        # A lone record is an untimed call. The comma keeps its size from passing for a time.
        is_alone = len(_MARKER.findall(lines[line])) == 1
        fixed.setdefault(line, lines[line].rstrip() + ("," if is_alone else ""))
    parts = [(line, part) for line, text in sorted(fixed.items()) for part in _separated(text)]
    schema = {"line": pl.UInt32, "text": pl.String}
    return pl.DataFrame(parts, schema=schema, orient="row") if parts else None


def _separated(text: str) -> Iterator[str]:
    starts = [found.start() for found in _MARKER.finditer(text)]
    prefix = text[: starts[0]]
    for start, end in pairwise([*starts, len(text)]):
        record = text[start:end]
        if end < len(text) and _ENDS_IN_NUMBER.search(record):
            # With nothing between two records, only a full-length time shows the first is whole.
            record += "" if _SIX_DIGIT_TIME.search(record) else "…"
        yield prefix + record
        prefix = record[record.rfind(",") + 1 :].lstrip("0123456789.")


def _joined(lines: pl.Series, rows: pl.DataFrame) -> dict[int, str]:
    """Joins wrapped rows with the lines after them. `room` counts those that have no marker."""
    sizes = lines.str.len_bytes()
    rows = rows.with_columns(size=sizes[rows["line"]])
    longest = rows.select(pl.col("size").max()).item()
    rows = rows.filter(pl.col("room") > 0)
    broken = rows.filter("is_open")
    common = Counter(broken["size"]).most_common(1)
    width = common[0][0] if common and common[0][1] > 1 else None
    fixed = _first_whole(lines, broken, width, longest)

    # A line that looks whole goes on only if it is as wide as the terminal, or lost a last space.
    messages = rows.filter(~pl.col("is_open"), pl.col("table") == "messages")
    widths = list({sizes[line] for line, text in fixed.items() if text != lines[line]})
    rows = rows.filter(~pl.col("is_open"), pl.col("size").is_in([*widths, longest]))
    goes_on = lines[rows["line"] + 1].str.contains(_DIGITS if widths else _REST_OF_TIME)
    timed = rows.filter(goes_on, pl.col("table") != "messages")
    for line, text in _first_whole(lines, timed, width, longest=0).items():
        # If nothing else shows a terminal, the digits may be a number that the program printed.
        if sizes[line] in widths or _SIX_DIGIT_TIME.search(text.rstrip()):
            fixed[line] = text
    texts = messages.filter(pl.col("size").is_in([*widths, width - 1] if width else widths))
    for line, room in texts.select("line", "room").rows():
        pieces = lines[line : line + room + 1].to_list()
        full = min(len(pieces[0]), width - 1) if width else len(pieces[0])
        count = next((i for i, p in enumerate(pieces) if len(p) < full), room)
        fixed[line] = _joins(pieces[: count + 1], width)[-1]
    return fixed


def _margin(first: str, pieces: int) -> re.Pattern[str]:
    """Returns a pattern for the prefix that a logger or a quote added to each wrapped piece."""
    prefix = _MARKER.split(first, maxsplit=1)[0]
    quote = prefix[: len(prefix) - len(prefix.lstrip("> \t"))]
    same = re.sub(r"\d", r"\\d", re.escape(prefix)) if CLOCK.search(prefix) else re.escape(prefix)
    if number := re.fullmatch(r" *(\d{1,10})(\D{1,3})", prefix):  # the lines may be numbered
        later = "|".join(str(int(number[1]) + count) for count in range(1, pieces))
        same += f"| *(?:{later}){re.escape(number[2])}"
    return re.compile(f"^(?:{same}|{quote})")


def _joins(pieces: list[str], width: int | None) -> list[str]:
    """Returns the first piece, the first two joined, and so on, without editors' backslashes."""
    margin = _margin(pieces[0], len(pieces))

    def continuation(left: str, right: str) -> str:
        right = margin.sub("", right).removesuffix("\\")
        lost_space = not left.endswith(("\\", "attr-")) and (
            len(left) + 1 == width
            or (len(left) < (width or 0) and _WORDS.search(f"{left[-30:]}\n{right[:30]}"))
            or (_WORD_END.search(left) and _DESCRIPTOR_START.match(right))
            or (left[-1:] not in ", " and _WORD_START.match(right))
        )
        return " " + right if lost_space else right

    rest = (continuation(*pair) for pair in pairwise(pieces))
    return list(accumulate(rest, initial=pieces[0].removesuffix("\\")))


class _Candidate(NamedTuple):
    line: int
    joined: int  # lines added to the first
    text: str
    extends_number: bool  # the last piece is digits, after a piece of full width
    fills_width: bool


def _candidates(
    pieces: list[str], line: int, width: int | None, longest: int
) -> Iterator[_Candidate]:
    joins, size = _joins(pieces, width), len(pieces[0].encode())
    for count, (before, text) in enumerate(pairwise(["", *joins])):
        is_digits = bool(re.match(_REST_OF_TIME, text[len(before) :]))
        if count == 1 and is_digits and size != width and size < longest:
            return  # a longer record was not wrapped, so this one was cut
        end = text.rstrip()[-40:]
        if _MAY_END_RECORD.search(end) and not _TOO_LONG_TIME.search(end):
            is_rest = is_digits and len(pieces[count - 1]) in (len(pieces[0]), width)
            yield _Candidate(line, count, text, is_rest, width in (size, size + 1))


def _first_whole(
    lines: pl.Series, rows: pl.DataFrame, width: int | None, longest: int
) -> dict[int, str]:
    """Returns, for each row, the shortest join that is a whole record with all of its time."""
    candidates = [
        candidate
        for line, room in rows.select("line", "room").rows()
        for candidate in _candidates(lines[line : line + room + 1].to_list(), line, width, longest)
    ]
    if not candidates:
        return {}
    texts = pl.Series([list(_separated(candidate.text))[-1] for candidate in candidates])
    records = parse_keys(cut_lines(texts)["key"]).select("is_open", "component", "problem", "extra")
    best: dict[int, _Candidate] = {}
    for new, (is_open, component, problem, extra) in zip(candidates, records.rows(), strict=True):
        shape, old = Shape(problem), best.get(new.line)
        has_shape = component != "primitive" or not problem or shape.tensors or shape.sizes
        is_whole = not is_open and has_shape and (new.fills_width or not extra)
        if is_whole and (not old or (new.extends_number and new.joined == old.joined + 1)):
            best[new.line] = new
    return {line: candidate.text for line, candidate in best.items()}
