"""The part of reading that touches every line.

A line is `prefix MARKER,[v1,][timestamp,]body[,time]`. With the parts that vary cut off, what
is left is a key that repeats, and only distinct keys are looked at more closely.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from dnntool.trace.formats.markers import MARKER, MARKER_TAIL, TAG
from dnntool.trace.formats.records import FAMILY_END, NO_TIME, TIME, WHOLE_TIME

BULK_BYTES = 1 << 20

_FAMILIES = {"dnnl": f"dnnl{FAMILY_END}", "mkldnn": f"mkldnn{FAMILY_END}", "onednn_graph": "graph,"}
_TERMINAL_CODES = re.compile(
    r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z]|)"
)
# As in docker's json-file and notebooks. An underscore may belong to a further marker.
_JSON_STRING_END = r'(?:\\r)?\\n"[,}\]][^_]*$'

_text, _at = pl.col("text"), pl.col("at")


class Block(NamedTuple):
    lines: Callable[[], pl.Series]  # the first is empty, so that indices count from 1
    line_count: int
    rows: pl.DataFrame  # see `cut_lines`


def cut_block(data: memoryview) -> Block:
    """`data` starts with a line break and holds whole lines."""
    if len(data) < BULK_BYTES:
        lines = pl.read_lines(_cleaned(data) + b"\n").to_series().rechunk()
        return Block(lambda: lines, len(lines), cut_lines(lines))
    from dnntool.trace.read.cut_bulk import cut_usual  # numpy takes longer to load than a small log

    cut = cut_usual(data) or cut_usual(memoryview(_cleaned(data).ljust(BULK_BYTES)))
    assert cut
    rows, left = cut.rows, cut.left
    if "prefix" in rows:
        rows = rows.with_columns(tag=_tag(pl.col("prefix"))).drop("prefix")
    if len(left):
        others = cut_lines(cut.lines()[left])
        others = others.with_columns(line=left[others["line"]])
        rows = pl.concat([rows, others], how="diagonal", rechunk=True)
        rows = rows if rows["line"].is_sorted() else rows[rows["line"].arg_sort()]
    return Block(cut.lines, cut.line_count, rows)


def _cleaned(data: memoryview) -> bytes:
    return _TERMINAL_CODES.sub("", str(data, "utf-8", "replace")).encode()


def _tag(prefix: pl.Expr) -> pl.Expr:
    return prefix.str.extract(TAG.replace(r"\b", r"(?-u:\b)"), 0)


def cut_lines(lines: pl.Series) -> pl.DataFrame:
    """A row for each line with a marker.

    Columns: line (its index), key, time (the field that was cut off), ms, start and, if any line
    has a prefix, tag.
    """
    rows = lines.to_frame("text").with_row_index("line")
    rows = rows.with_columns_seq(at=_text.str.find(MARKER).cast(pl.Int64)).drop_nulls("at")
    has_prefix = bool(rows["at"].sum())
    for step in [_PREFIX_STEP] * has_prefix + _STEPS:
        rows = rows.with_columns_seq(**step)
    return rows.select_seq("line", "key", "time", "ms", "start", *["tag"] * has_prefix)


def _steps() -> list[dict[str, pl.Expr]]:
    time, body, last = map(pl.col, ("time", "body", "last"))
    size = _text.str.len_chars().cast(pl.Int64)
    end = pl.when(time.is_null()).then(size).otherwise(last)
    family = _text.str.head(_text.str.find(MARKER_TAIL, literal=True))
    # A time with no point may be the fraction after a decimal comma.
    suffix = (
        pl.when(~time.str.contains(".", literal=True))
        .then(pl.lit(WHOLE_TIME))
        .when(last == size)
        .then(pl.lit(NO_TIME))
        .otherwise(pl.lit(""))
    )
    key = _text.str.slice(body, (end - body).clip(0))
    # This leaves out gemm_api's timestamps of 2.7 to 3.1, which are rounded to 1.7e+12.
    stamp = _text.str.head(body).str.extract(r",[0-9]{1,20}[.,][0-9]+,$", 0)
    stamp = stamp.str.strip_chars(",").str.replace(",", ".", literal=True)
    return [
        {
            "body": (_text.str.find(r",(?:[^v0-9]|v[^0-9])").cast(pl.Int64) + 1).fill_null(size),
            "last": _text.str.find(r",[^,]*$").cast(pl.Int64) + 1,
        },
        {"field": _text.str.slice(last)},
        {"time": pl.col("field").str.extract(f"^{TIME}")},
        {
            "key": pl.concat_str(family.replace_strict(_FAMILIES, default=""), key, suffix),
            "time": pl.when(time.is_not_null()).then("field"),
            "ms": time.cast(pl.Float64),
            "start": stamp.cast(pl.Float64),
        },
    ]


_STEPS = _steps()
_PREFIX_STEP = {
    "tag": _tag(_text.str.head(_at + _text.str.slice(_at, 24).str.find(MARKER_TAIL, literal=True))),
    "text": _text.str.slice(_at).str.replace(_JSON_STRING_END, ""),
}
