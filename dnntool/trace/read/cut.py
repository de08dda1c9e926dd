"""Cuts each line into a key, which repeats, and the parts that vary, such as its time."""

import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from dnntool.trace.formats.fields import NUMBER, TIME
from dnntool.trace.formats.line_format import CUT, MARKER_END, NO_TIME, WHOLE_TIME, LineFormat
from dnntool.trace.formats.markers import MARKER, TAG
from dnntool.trace.formats.onednn import USUAL_MARKER
from dnntool.trace.formats.own import FORMAT as OWN_FORMAT
from dnntool.trace.formats.own_writer import MARKER as OWN_MARKER
from dnntool.trace.formats.registry import FORMATS
from dnntool.trace.read.dictionary import parse_keys
from dnntool.trace.read.saved.wrappings import Unwrapper

BULK_BYTES = 1 << 20

_TIMESTAMP = r",[0-9]{1,20}(?:[.,][0-9]+)?(?:[eE]\+[0-9]{2})?,$"
_NO_BREAK_SPACE = re.compile(rb"\xa0(?<![\x80-\xff]\xa0)")  # of Windows-1252 and UTF-16
_TERMINAL_CODES = r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z]|)"
_SCRATCH = ("text", "at", "body", "last", "field", "numbers")

_text, _at = pl.col("text"), pl.col("at")


class Block(NamedTuple):
    lines: Callable[[], pl.Series]  # the first is empty, so that indices count from 1
    line_count: int
    rows: pl.DataFrame  # see `cut_lines`
    places: pl.Series | None = None  # if `lines` were unwrapped, the line that each came from
    line_breaks: int = 0  # in the block as it was saved
    is_mended: bool = False  # its wrapped lines are joined already


def load_shortcuts() -> None:
    """Imports what only large blocks need, for a caller that has time to spare now."""
    import numpy.ma  # noqa: F401 (Polars asks for it)

    from dnntool.trace.read import cut_bulk, mend_bulk  # noqa: F401


def cut_block(data: memoryview) -> Block:
    """Cuts a block of whole lines that starts with a line break."""
    if len(data) >= BULK_BYTES and (block := _cut_joined(data)):
        return block
    return _cut_unwrapped(data)


def _cut_joined(data: memoryview) -> Block | None:
    """Cuts a block that a terminal wrapped, if joining all of its full lines is right."""
    from dnntool.trace.read.mend_bulk import joined_at_width  # numpy is slow to load

    if not (joined := joined_at_width(data, _cleaned)):
        return None
    block = _cut_unwrapped(joined.data)
    if block.places is not None or not _are_whole(block.rows):
        return None
    return block._replace(places=joined.places, line_breaks=joined.line_breaks, is_mended=True)


def _are_whole(rows: pl.DataFrame) -> bool:
    """Tells whether each row is one record, with nothing after its time."""
    keys = rows["key"].unique()
    records = parse_keys(keys).with_columns(key=keys)
    has_more = pl.col("inner_ms").is_not_null() & ~pl.col("key").str.contains(f",{NUMBER.pattern}$")
    has_more |= (pl.col("extra") != "") & (pl.col("component") == "primitive")
    is_shifted = (pl.col("table") == "rejections") & pl.col("problem").str.contains("^[^0-9*]+$")
    if not records.filter(pl.col("is_open") | has_more | is_shifted).is_empty():
        return False
    # oneDNN prints six digits, so more may be a number that the program printed.
    times = rows.filter(~pl.col("key").str.starts_with(OWN_MARKER))["time"]
    digits = times.str.strip_chars_start("0.").str.replace(r"\.|e.*", "")
    return not (digits.filter(digits.str.len_bytes() > 6).str.contains("^[0-9]+$")).any()


def _cut_unwrapped(data: memoryview) -> Block:
    lines, odd, cut = _prepared(data)
    unwrapper, places, line_count = Unwrapper(), None, 0
    while (plain := unwrapper.step(lines, odd)) is not None:
        line_count = line_count or len(lines())
        places = plain["line"] if places is None else places[plain["line"]]
        lines, odd, cut = _prepared(memoryview(plain["text"].str.join("\n").item().encode()))
    block = cut()
    return block._replace(places=places, line_breaks=(line_count or block.line_count) - 1)


def _prepared(data: memoryview) -> tuple[Callable[[], pl.Series], pl.Series, Callable[[], Block]]:
    """Returns the lines, those that may show a wrapping, and a function that finishes the cut."""
    if len(data) < BULK_BYTES:
        lines = pl.read_lines(_cleaned(data) + b"\n").to_series().rechunk()
        return lambda: lines, lines, lambda: Block(lambda: lines, len(lines), cut_lines(lines))
    from dnntool.trace.read.cut_bulk import cut_usual  # numpy takes longer to load than a small log

    cut = cut_usual(data) or cut_usual(memoryview(_cleaned(data).ljust(BULK_BYTES)))
    assert cut

    def finish() -> Block:
        rows, left = cut.rows, cut.left
        if "prefix" in rows:
            rows = rows.with_columns(tag=_tag(pl.col("prefix"))).drop("prefix")
        parts = _with_own_numbers(rows) if cut.has_own else [rows]
        if len(left):
            others = cut_lines(cut.lines()[left])
            parts.append(others.with_columns(line=left[others["line"]]))
        return Block(cut.lines, cut.line_count, _in_line_order(parts))

    return cut.lines, cut.odd, finish


def _with_own_numbers(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Splits off those of dnntool's rows that have `numbers` in their key, and cuts these."""
    keys = rows["key"]
    at = keys.str.starts_with(OWN_MARKER).arg_true()
    at = at.filter(keys[at].str.contains(OWN_FORMAT.numbers))
    if at.is_empty():
        return [rows]
    numbered = _after(_OWN_NUMBERS, rows[at])
    return [rows.filter(pl.repeat(True, len(keys), eager=True).scatter(at, False)), numbered]


def _cleaned(data: memoryview) -> bytes:
    raw = bytes(data)
    if not raw.isascii():
        raw = str(_NO_BREAK_SPACE.sub(b" ", raw), "utf-8", "replace").encode()
    if b"\x1b" in raw:  # Polars lets other threads run meanwhile
        plain = pl.Series([raw]).cast(pl.String).str.replace_all(_TERMINAL_CODES, "")
        raw = plain.cast(pl.Binary).item()
    return raw


def _tag(prefix: pl.Expr) -> pl.Expr:
    return prefix.str.extract(TAG.replace(r"\b", r"(?-u:\b)"), 0)


def cut_lines(lines: pl.Series) -> pl.DataFrame:
    """Returns a row for each line with a marker.

    The columns are line (its index), key, time (the field that was cut off), ms, start, stamp (its
    text), the `numbers` of its format and, if any line has a prefix, tag.
    """
    rows = lines.to_frame("text").with_row_index("line")
    rows = rows.with_columns_seq(at=_text.str.find(MARKER).cast(pl.Int64)).drop_nulls("at")
    if rows["at"].sum():
        rows = rows.with_columns_seq(tag=_tag(_text.str.head(_at)), text=_text.str.slice(_at))
    parts: list[pl.DataFrame] = []
    for marker, steps in _STEPS.items():
        if parts and rows.is_empty():
            break
        is_marked = rows["text"].str.starts_with(marker)
        if is_marked.any() or (rows.is_empty() and not parts):
            part, rows = _after(steps, rows.filter(is_marked)), rows.filter(~is_marked)
            parts.append(part)
    return _in_line_order(parts)


def _after(steps: list[dict[str, pl.Expr]], rows: pl.DataFrame) -> pl.DataFrame:
    """Computes `steps` in one query on this thread, since the other cores have blocks too."""
    query = rows.lazy()
    for step in steps:
        query = query.with_columns_seq(**step)
    rows = query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
    return pl.DataFrame([column for column in rows if column.name not in _SCRATCH])


def _in_line_order(parts: list[pl.DataFrame]) -> pl.DataFrame:
    if len(parts) == 1:
        return parts[0]
    rows = pl.concat(parts, how="diagonal", rechunk=True)
    return rows if rows["line"].is_sorted() else rows[rows["line"].arg_sort()]


def _steps(marker: str, line_format: LineFormat) -> list[dict[str, pl.Expr]]:
    """Returns the columns to compute, in turn, for the lines that start with `marker`."""
    whole = [{"key": _text.str.slice(len(marker)), "time": pl.lit(None, pl.String)}]
    layout = _ONEDNN_LAYOUT if line_format.has_onednn_layout else whole
    # The usual keys are left bare, as `cut_bulk` would have to copy them all.
    lead = "" if marker == USUAL_MARKER else marker + MARKER_END
    return [*layout, *_number_steps(line_format, lead)]


def _number_steps(line_format: LineFormat, lead: str = "") -> list[dict[str, pl.Expr]]:
    """Returns the steps that cut a format's `numbers` out of each key, and put `lead` before it."""
    key, groups, columns = pl.col("key"), {}, {}
    if pattern := line_format.numbers:
        groups["numbers"], group = key.str.extract_groups(pattern), pl.col("numbers").struct.field
        units = line_format.units
        scale = group("unit").replace_strict(units, default=1.0) if units else 1.0
        for column in sorted(re.compile(pattern).groupindex.keys() - {"unit"}):
            columns[column] = group(column).cast(pl.Float64, strict=False) * scale
        key = key.str.replace(pattern, CUT)
    if line_format.ignored:
        key = key.str.replace_all(line_format.ignored, "")
    return list(filter(None, [groups, columns | {"key": lead + key if lead else key}]))


def _onednn_layout() -> list[dict[str, pl.Expr]]:
    time, body, last = map(pl.col, ("time", "body", "last"))
    size = _text.str.len_chars().cast(pl.Int64)
    end = pl.when(time.is_null()).then(size).otherwise(last)
    # A time with no point may be the fraction after a decimal comma.
    whole = pl.when(~time.str.contains(".", literal=True)).then(pl.lit(WHOLE_TIME))
    suffix = whole.when(last == size).then(pl.lit(NO_TIME)).otherwise(pl.lit(""))
    key = _text.str.slice(body, (end - body).clip(0))
    stamp = _text.str.head(body).str.extract(_TIMESTAMP, 0)
    stamp = stamp.str.strip_chars(",").str.replace(",", ".", literal=True)
    return [
        {
            "body": (_text.str.find(r",(?:[^v0-9]|v[^0-9])").cast(pl.Int64) + 1).fill_null(size),
            "last": _text.str.find(r",[^,]*$").cast(pl.Int64) + 1,
        },
        {"field": _text.str.slice(last)},
        # A negative time stays in the key, where the parser takes it for damage.
        {
            "time": pl.col("field").str.extract(f"^{TIME.pattern.replace('-?', '', 1)}"),
            "stamp": stamp,
        },
        {
            "key": key + suffix,
            "time": pl.when(time.is_not_null()).then("field"),
            "ms": time.cast(pl.Float64),
            "start": pl.col("stamp").cast(pl.Float64),
        },
    ]


_ONEDNN_LAYOUT = _onednn_layout()
_OWN_NUMBERS = _number_steps(OWN_FORMAT)
_STEPS = {marker: _steps(marker, each) for each in FORMATS for marker in each.markers}
