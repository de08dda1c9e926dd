"""Takes records out of quoted strings: JSON in any layout, logfmt, or a column of a CSV file."""

import json

import polars as pl

from dnntool.trace.formats.markers import MARKER, MARKER_TAIL
from dnntool.trace.read.saved.rows import joined, text

_INSIDE = r'(?:[^"\\]|\\.)*'
_KEY = r'"[^"\\]*"\s*:\s*'
_HINT = r'(?i:_verbose)(?:,|\\t|;|\\u002[cC])[^"]'  # a record, which may be wrapped once more
SIGN = rf'".*{_HINT}'
_RECORDING = r'^\[[0-9.]+, *"o", *'  # asciinema saves the output in pieces of any size

_key = pl.col("key")


def unquoted(rows: pl.DataFrame) -> pl.DataFrame:
    """Replaces each line that has strings of the program's output by their decoded text."""
    if (texts := _uniform_output(rows["text"])) is not None:
        return rows.with_columns(text=texts)
    rows = rows.with_row_index("row")
    is_recording = rows["text"].head(5).str.contains(_RECORDING).any()
    if is_recording:
        rows = rows.with_columns(text.str.replace(rf'{_RECORDING}(".*")\]', "$1"))
    strings = _strings(rows)
    with_records = strings.filter("has_record")
    if with_records.is_empty():
        return rows.drop("row")
    # A string with no record may be the rest of one, if it stands where records stand.
    is_output = pl.col("has_record") | (_key != "") | pl.col("is_alone")
    strings = strings.filter(_key.is_in(with_records["key"].unique().implode()), is_output)
    kept = rows.join(strings, on="row", how="anti")
    strings = strings.filter(~_key.is_in(_copies(with_records)))
    strings = strings.with_columns(text=_decoded(strings["text"]))

    is_ended = strings["text"].str.ends_with("\n")
    is_stream = is_ended.filter(strings["has_record"]).mean() >= 0.5  # type: ignore[operator]
    is_stream |= is_recording
    if strings["prefix"].str.len_bytes().sum():  # it may hold a rank, which each line needs
        lines = text.str.strip_suffix("\n").str.split("\n")
        strings = (
            strings.with_columns(lines).explode("text").with_columns(text=pl.col("prefix") + text)
        )
        is_ended = strings["text"].is_not_null()
    output = joined(strings.select(text, line="row"), ~is_ended & is_stream)
    output = output.select(row="line", line=rows["line"][output["line"]], text="text")
    return pl.concat([kept, output]).sort("row", maintain_order=True).drop("row")


def _uniform_output(lines: pl.Series) -> pl.Series | None:
    """Decodes in one call if each line is one string, or an object with its text under one key.

    This is several times faster than searching for strings. It returns None for any other block.
    """
    filled = (lines != "").arg_true()
    try:
        sample = json.loads(lines.filter(lines.str.contains(MARKER_TAIL, literal=True))[0])
        if isinstance(sample, dict):
            key = next(key for key, value in sample.items() if MARKER_TAIL in str(value))
            texts = lines[filled].str.json_decode(pl.Struct({key: pl.String})).struct.field(key)
            sample = sample[key]
        else:
            texts = lines[filled].str.json_decode(pl.String)
    except (ValueError, IndexError, RecursionError, StopIteration, pl.exceptions.PolarsError):
        return None
    output = lines.clone().scatter(filled, texts.fill_null(""))
    counts = (each.str.count_matches("_verbose", literal=True).sum() for each in (lines, output))
    has_pieces = texts.str.ends_with("\n").drop_nulls().n_unique() > 1
    return output if isinstance(sample, str) and len(set(counts)) == 1 and not has_pieces else None


def _strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns a row for each quoted string, with its JSON key, in lines with no bare record."""
    before = text.str.head(text.str.find('"', literal=True))
    rows = rows.with_columns(before=before).filter(~pl.col("before").str.contains(MARKER))
    strings = rows.select(
        "row",
        prefix=pl.col("before").str.replace(r"^[\s\[]+$|\{.*", ""),
        size=text.str.strip_chars(" \t,").str.len_bytes(),
        text=text.str.extract_all(rf'(?:{_KEY})?"{_INSIDE}"'),
    )
    strings = strings.explode("text").drop_nulls("text")
    strings = strings.with_columns(key=text.str.extract(f"^{_KEY}", 0).fill_null(""))
    return strings.with_columns(
        text.str.strip_prefix(_key),
        has_record=text.str.contains(_HINT),
        is_alone=text.str.len_bytes() == pl.col("size"),
    )


def _copies(strings: pl.DataFrame) -> list[str]:
    """Returns the keys that repeat the records of an earlier key, as `message` and `original`."""
    if strings["key"].n_unique() == 1:
        return []
    record = text.str.extract(rf"{MARKER}.*", 0).str.replace(r'(?:\\r)?(?:\\n)?"$', "")
    firsts = strings.with_columns(record).with_columns(first=_key.first().over("text"))
    shares = firsts.group_by("key").agg(repeated=(_key != pl.col("first")).mean())
    return shares.filter(pl.col("repeated") > 0.9, _key != "")["key"].to_list()


def _decoded(strings: pl.Series) -> pl.Series:
    def decode(string: str) -> str:
        try:
            return str(json.loads(string, strict=False)).encode(errors="replace").decode()
        except ValueError:  # quoted, but not as JSON
            return string[1:-1]

    try:
        return strings.str.json_decode(pl.String)
    except pl.exceptions.PolarsError:
        return pl.Series([decode(string) for string in strings], dtype=pl.String)
