"""Joins lines that a terminal wrapped, and separates records that share a line."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise

import polars as pl

from dnntool.model import Shape
from dnntool.trace.cut import cut_lines
from dnntool.trace.dictionary import parse_keys
from dnntool.trace.markers import MARKER
from dnntool.trace.records import NUMBER

_MAX_PIECES = 100
_MARKER = re.compile(MARKER)
_REST_OF_TIME = r"^[> \t]*[0-9.,e+-]{1,10}\s*$"
_MAY_END_RECORD = re.compile(r"(?:\d|exec_time)\W*$")
_SIX_DIGIT_TIME = re.compile(r",(?:0[.,]0*\d{6}|[1-9](?:[.,]?\d){5})(?:e[-+]\d\d)?$")
_TOO_LONG_TIME = re.compile(r",(?:0[.,]0*)?[1-9](?:\.?\d){6,}\s*$")
_ENDS_IN_NUMBER = re.compile(rf",{NUMBER}$")
# Copying from a terminal drops a space at the end of a line.
_WORD_END = re.compile(r"(?::f\d+|:::|_mask\d+|m\d+)$")
_WORD_START = re.compile(r"attr-|(?:alpha|beta|axis|eps|group):")
_DESCRIPTOR_START = re.compile(r"[a-z]")


def mended(lines: pl.Series, rows: pl.DataFrame) -> pl.DataFrame | None:
    """Replacement text (`line`, `text`) for the rows that need it, or None if none does.

    `rows` are those of `cut_lines`, with what the dictionary says about them.
    """
    room = rows["line"].shift(-1, fill_value=len(lines)) - rows["line"] - 1
    rows = rows.with_columns(room=room.clip(upper_bound=_MAX_PIECES))
    fixed = _joined(lines, rows.filter(pl.col("room") > 0))
    for line in rows.filter(pl.col("table") == "glued")["line"]:
        fixed.setdefault(line, lines[line])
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
    """`rows` are followed by `room` lines with no marker."""
    sizes = lines.str.len_bytes()
    rows = rows.with_columns(size=sizes[rows["line"]])
    broken = rows.filter("is_open")
    common = Counter(broken["size"]).most_common(1)
    width = common[0][0] if common and common[0][1] > 1 else None
    fixed = _first_whole(lines, broken, width)

    # A line that looks whole goes on only if it is exactly as wide as the terminal.
    widths = [sizes[line] for line in fixed]
    rows = rows.filter(~pl.col("is_open"), pl.col("size").is_in([*set(widths), sizes.max()]))
    goes_on = lines[rows["line"] + 1].str.contains(_REST_OF_TIME)
    fixed |= _first_whole(lines, rows.filter(goes_on, pl.col("table") != "messages"), width)
    texts = rows.filter(pl.col("table") == "messages", pl.col("size").is_in(list(set(widths))))
    for line, room in texts.select("line", "room").rows():
        pieces = _pieces(lines, line, room)
        count = next((i for i, p in enumerate(pieces) if len(p) < len(pieces[0])), room)
        fixed[line] = _joins(pieces[: count + 1], width)[-1]
    return fixed


def _pieces(lines: pl.Series, line: int, room: int) -> list[str]:
    pieces: list[str] = lines[line : line + room + 1].to_list()
    return pieces


def _joins(pieces: list[str], width: int | None) -> list[str]:
    """The first piece, the first two joined, and so on."""
    quote = pieces[0][: len(pieces[0]) - len(pieces[0].lstrip("> \t"))]

    def continuation(left: str, right: str) -> str:
        right = right.removeprefix(quote)
        lost_space = (
            len(left) + 1 == width
            or (_WORD_END.search(left) and _DESCRIPTOR_START.match(right))
            or (left[-1:] not in ", " and _WORD_START.match(right))
        )
        return " " + right if lost_space else right

    return list(accumulate([pieces[0], *(continuation(*pair) for pair in pairwise(pieces))]))


def _first_whole(lines: pl.Series, rows: pl.DataFrame, width: int | None) -> dict[int, str]:
    candidates: list[tuple[int, int, str, bool]] = []
    for line, room in rows.select("line", "room").rows():
        pieces = _pieces(lines, line, room)
        for count, text in enumerate(_joins(pieces, width)[1:], 1):
            if _MAY_END_RECORD.search(text[-40:]) and not _TOO_LONG_TIME.search(text[-40:]):
                is_rest = len(pieces[count - 1]) == len(pieces[0])
                is_rest &= bool(re.match(_REST_OF_TIME, pieces[count]))
                candidates.append((line, count, text, is_rest))
    if not candidates:
        return {}
    texts = pl.Series([list(_separated(text))[-1] for _, _, text, _ in candidates])
    records = parse_keys(cut_lines(texts)["key"]).select("is_open", "component", "problem")
    fixed: dict[int, str] = {}
    used: dict[int, int] = {}
    for (line, count, text, is_rest), (is_open, component, problem) in zip(
        candidates, records.rows(), strict=True
    ):
        shape = Shape(problem)
        is_sound = component != "primitive" or not problem or shape.tensors or shape.sizes
        if not is_open and is_sound and (line not in used or (is_rest and used[line] == count - 1)):
            fixed[line], used[line] = text, count
    return fixed
