"""The part of reading that touches every line, all in Polars.

A line is `prefix MARKER,[v1,][timestamp,]body[,time]`. With the parts that vary cut off, what
is left is a key that repeats, and only distinct keys are looked at more closely.
"""

from typing import NamedTuple

import polars as pl

from dnntool.trace.records import FAMILY_END, NO_TIME, NUMBER, WHOLE_TIME
from dnntool.trace.sources import tags_of

MARKER_TAIL = "_verbose,"
MARKER = r"(?:onednn_graph|onednn|mkldnn|dnnl|dnntool)_verbose,"

_HEAD_BYTES = 48  # holds the version and the timestamp
_FAMILIES = {
    b"ednn": "",
    b"tool": "",
    b"dnnl": f"dnnl{FAMILY_END}",
    b"ldnn": f"mkldnn{FAMILY_END}",
    b"raph": "graph,",
}
# Markdown, HTML or a table may close the line after the time.
_TIME_AND_CLOSING = rf"^({NUMBER})[\s`\"'*|<\\)]"
_TERMINAL_CODES = r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\([A-Z])"
_JSON_STRING_END = r'(?:\\r)?\\n"[,}\]].*$'  # docker's json-file, notebooks


class Block(NamedTuple):
    lines: pl.Series  # the first is empty, so that indices count from 1
    rows: pl.DataFrame  # see `cut_lines`


def cut_block(data: bytes) -> Block:
    """`data` starts with a line break and holds whole lines."""
    if not data.isascii():
        data = data.decode(errors="replace").encode()
    lines = pl.read_lines(data + b"\n" if data.endswith(b"\n") else data).to_series().rechunk()
    if b"\x1b" in data:
        lines = lines.str.replace_all(_TERMINAL_CODES, "")
    if b"\\" in data and b'\\n"' in data:
        lines = lines.str.replace(_JSON_STRING_END, "")
    return Block(lines, cut_lines(lines))


def cut_lines(lines: pl.Series) -> pl.DataFrame:
    """A row for each line with a marker: line (its index), key, time (text), start and tag."""
    at = lines.str.find(MARKER_TAIL, literal=True)
    frame = pl.DataFrame({"text": lines, "at": at}).with_row_index("line")
    frame = frame.filter(pl.col("at") >= 4)
    raw, at = frame["text"].cast(pl.Binary), frame["at"].cast(pl.Int64)
    family = raw.bin.slice(at - 4, 4)
    is_current = family.bin.starts_with(b"ednn").all()
    if not is_current or (at != len("onednn")).any():
        # Another program's `x_verbose,` may be all that the line has, or may precede ours.
        if not is_current:
            at = frame["text"].str.find(MARKER).cast(pl.Int64)
            frame, raw, at = (part.filter(at.is_not_null()) for part in (frame, raw, at))  # type: ignore[assignment]
            at += raw.bin.slice(at, _HEAD_BYTES).bin.find(MARKER_TAIL.encode())
            family = raw.bin.slice(at - 4, 4)
        tag = tags_of(raw.bin.head(at).cast(pl.String))
    else:
        tag = pl.Series([None], dtype=pl.String).new_from_index(0, frame.height)
    rest = raw.bin.slice(at + len(MARKER_TAIL) - 1).cast(pl.String)
    key, time, start = _cut_record(rest)
    if not is_current:
        key = family.replace_strict(_FAMILIES, return_dtype=pl.String) + key
    return pl.DataFrame(
        {"line": frame["line"], "key": key, "time": time, "start": start, "tag": tag}
    )


def _cut_record(rest: pl.Series) -> tuple[pl.Series, pl.Series, pl.Series]:
    """`rest` starts at the comma after the marker."""
    raw, size = rest.cast(pl.Binary), rest.str.len_bytes().cast(pl.Int64)
    body = (rest.str.find(r",(?:[^v0-9]|v[^0-9])").cast(pl.Int64) + 1).fill_null(size)
    last = rest.str.find(r",[^,]*$").cast(pl.Int64) + 1

    time = raw.bin.slice(last).cast(pl.String)
    timed = time.str.contains(f"^{NUMBER}$")
    if not timed.all():
        time = time.zip_with(timed, time.str.extract(_TIME_AND_CLOSING))
        timed = time.is_not_null()
    end = last.zip_with(timed, size)
    key = raw.bin.slice(body, (end - body).clip(0)).cast(pl.String)

    # A time with no point may be the fraction after a decimal comma.
    whole, open_ended = ~time.str.contains(".", literal=True), last == size
    if whole.any() or open_ended.any():
        key = pl.select(
            pl.lit(key)
            + pl.when(whole)
            .then(pl.lit(WHOLE_TIME))
            .when(open_ended)
            .then(pl.lit(NO_TIME))
            .otherwise(pl.lit(""))
        ).to_series()
    return key, time, _timestamps(raw, body)


def _timestamps(raw: pl.Series, body: pl.Series) -> pl.Series:
    first = raw.bin.starts_with(b",v").cast(pl.Int64) * len(",v1") + 1
    size = (body - 1 - first).clip(0)
    text = raw.bin.slice(first, size).cast(pl.String, strict=False)
    start = text.cast(pl.Float64, strict=False)
    # gemm_api of 2.7 to 3.1 rounds its timestamp to 1.7e+12, which places nothing.
    if ((start.is_null() & (size > 0)) | text.str.contains("e", literal=True)).any():
        text = text.str.extract(r"^[0-9]{1,20}(?:[.,][0-9]+)?$", 0)
        start = text.str.replace(",", ".", literal=True).cast(pl.Float64)
    return start
