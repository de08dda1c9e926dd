"""Turns the rows of a spreadsheet or a table, with a cell for each field, back into records."""

import csv
import re

import polars as pl

from dnntool.trace.formats.markers import MARKER_TAIL, MARKERS
from dnntool.trace.read.saved.rows import rewritten

_NAME = "|".join(marker[:-1] for marker in MARKERS if marker.endswith(MARKER_TAIL))
_NEXT_CELL = r'"?(?:v[0-9]|[0-9]|exec|create|info|primitive|graph)'
_SEPARATED = rf'(?:{_NAME})(?:"?( *[;\t|] *)|"( *, *)|( +, *|, +)){_NEXT_CELL}'
# With commas, a spreadsheet shows in the padding of short rows, or in a quoted number.
_PADDED = r"(?:.*(?:exec|create).*(?:,[0-9]+\.[0-9]+|\.[ch]pp:[0-9]+)|.*info,.*,),+\s*$"
_QUOTED_NUMBER = r'(?:.*,)?"[0-9][0-9., \'Ee+-]*"(?:,|\s*$)'
SIGN = rf"{_SEPARATED}|(?:{_NAME}),(?:{_PADDED}|{_QUOTED_NUMBER})"

_SAMPLE_ROWS = 20
_PLAIN_START = rf'^"?(?:{_NAME})("[,;\t|]"|[,;\t|])'
_MAY_BE_GROUPED = r"[0-9][,. '][0-9]{3}[,. ']"
_SEPARATOR = re.compile(_SEPARATED)
_GROUPED = re.compile(r"\d{1,3}([,. '])\d{3}(?:(?:\1\d{3})+|(?=[.,]))(?:(?!\1)[.,]\d+)?")


def from_cells(rows: pl.DataFrame) -> pl.DataFrame:
    records = _plain_records(rows["text"])
    others = records.is_null().arg_true()
    if len(others):
        slowly = rewritten(rows[others], rf"{SIGN}|(?:{_NAME}),.*,\s*$", _record)
        records = records.scatter(others, slowly["text"])
    return rows.with_columns(text=records)


def _plain_records(rows: pl.Series) -> pl.Series:
    """Does what `_record` does, at once, for rows that need no CSV parser. The others are null."""
    starts = rows.slice(len(rows) // 2, _SAMPLE_ROWS).str.extract(_PLAIN_START).drop_nulls()
    nulls = pl.Series([None], dtype=pl.String).new_from_index(0, len(rows))
    if starts.is_empty():
        return nulls
    separator = starts[0]
    quote = '"' if separator.startswith('"') else ""
    delimiter = separator.strip('"')
    # A row starts with the marker, has no quote inside a cell, and no number with separators.
    cell = f'[^"\\r{delimiter}]*'
    between, start = re.escape(separator), f"^{quote}(?:{_NAME})"
    is_plain = rows.str.contains(rf"{start}(?:{between}{cell})+{quote}$")
    is_plain &= rows.str.contains(start + between + _NEXT_CELL)
    if separator != ",":
        is_plain &= ~rows.str.contains(_MAY_BE_GROUPED)
    records = rows.str.strip_prefix(quote).str.strip_chars_end(separator)
    if separator != ",":
        records = records.str.replace_all(separator, ",", literal=True)
    is_plain &= records.str.strip_chars_end().str.len_bytes() == records.str.len_bytes()
    return records.zip_with(is_plain, nulls)


def _record(row: str) -> str:
    found = _SEPARATOR.search(row)
    separator = (found[1] or found[2] or found[3]) if found else ","
    delimiter = separator.strip(" ")
    if not found and '"' not in row:
        return row.rstrip().rstrip(",")
    try:
        cells = next(csv.reader([row.replace(separator, delimiter)], delimiter=delimiter))
    except csv.Error:  # no spreadsheet writes such a cell
        return row
    if separator.startswith(" "):  # padded to line up
        cells = [cell.strip() for cell in cells]
    cells[:5] = map(_ungrouped, cells[:5])  # the timestamp is among these
    while len(cells) > 1 and not cells[-1].strip():
        cells.pop()
    return ",".join([*cells[:-1], _ungrouped(cells[-1])])


def _ungrouped(cell: str) -> str:
    """Removes thousands separators where they cannot be taken for a decimal point."""
    found = _GROUPED.fullmatch(cell) if cell[:1].isdigit() else None
    return cell.replace(found[1], "") if found else cell
