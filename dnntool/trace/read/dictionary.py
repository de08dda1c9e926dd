"""Gives each distinct key, signature and reason a number, and parses it once."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from dnntool.trace import tables
from dnntool.trace.formats.line_format import SHAPE_FIELD, Record
from dnntool.trace.formats.records import parse_key
from dnntool.trace.formats.registry import FORMATS

_ROUTING: dict[str, Any] = {
    "table": pl.Enum([*tables.SCHEMAS, "glued"]),
    "op": tables.Op,
    "cache": tables.CacheState,
    "level": tables.Level,
    "whole_ms": pl.UInt32,
    "inner_ms": pl.Float64,
    "is_open": pl.Boolean,
}
_RECORD = dict.fromkeys(Record._fields, pl.String) | _ROUTING
_HEADERS = [header for each in FORMATS for header in each.headers]
_MANY_KEYS = 200


def parse_keys(keys: pl.Series, headers: frozenset[str] = frozenset()) -> pl.DataFrame:
    """Returns a `Record` for each key. Many keys that differ only in shape are parsed as one."""

    def parsed(texts: pl.Series) -> pl.DataFrame:
        records = [parse_key(text, headers) for text in texts.to_list()]
        return pl.DataFrame(records, schema=_RECORD, orient="row")

    def parsed_once(texts: pl.Series) -> pl.DataFrame:
        ids, new = Numbering().number(texts)
        return parsed(texts[new])[ids]

    if len(keys) < _MANY_KEYS:
        return parsed(keys)
    shape = keys.str.extract(SHAPE_FIELD, 0).str.strip_chars(",")
    outline = shape.str.replace_all("[0-9]+", "1")
    around = keys.str.replace(SHAPE_FIELD, "\n").str.splitn("\n", 2).struct.unnest()
    templates = (around[:, 0] + "," + outline + "," + around[:, 1]).fill_null(keys)
    records = parsed_once(templates)
    in_place = (records["problem"] == outline).fill_null(False)
    if (shape.is_not_null() & ~in_place).any():
        records = parsed_once(templates.zip_with(in_place, keys))
    return records.with_columns(problem=shape.zip_with(in_place, records["problem"]))


def _gathered(rows: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Returns `rows[ids]` without waking Polars' threads, which costs more than it saves."""
    return pl.DataFrame([column[ids] for column in rows.get_columns()])


class Numbering:
    """Numbers strings in the order in which they first appear."""

    def __init__(self) -> None:
        self._type = pl.Categorical(pl.Categories.random())
        self._keep_alive = pl.Series([], dtype=self._type)  # Polars forgets unused categories
        self._count = 0

    def number(self, strings: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Returns the number of each string, and the positions of those not seen before."""
        ids = strings.rechunk().cast(self._type).to_physical()
        is_new = ids >= self._count
        if not is_new.any():
            return ids, pl.Series([], dtype=pl.UInt32)
        new = (is_new & ids.is_first_distinct()).arg_true()
        self._count += len(new)
        return ids, new


class Interned:
    """A table of distinct rows of text, each numbered by its position."""

    def __init__(self, index: str, fields: Sequence[str]) -> None:
        self._index, self._fields = index, list(fields)
        self._numbering = Numbering()
        self._rows = pl.DataFrame(schema=dict.fromkeys(fields, pl.String))

    def add(self, rows: pl.DataFrame) -> pl.Series:
        joined = rows.select(pl.concat_str(self._fields, separator="\n")).to_series()
        ids, new = self._numbering.number(joined)
        self._rows = self._rows.vstack(rows[new].select(self._fields))
        return ids

    def at(self, ids: pl.Series) -> pl.DataFrame:
        self._rows = self._rows.rechunk()
        return _gathered(self._rows, ids)

    def frame(self) -> pl.DataFrame:
        self._rows = self._rows.rechunk()
        return self._rows.with_row_index(self._index)


class Dictionary:
    """Remembers what each key means. `texts` has the distinct text fields of each table."""

    def __init__(self) -> None:
        self.texts = {
            name: Interned("ref", [column for column in schema if schema[column] == pl.String])
            for name, schema in tables.SCHEMAS.items()
        } | {
            "events": Interned("sig", tables.SIGNATURE_FIELDS),
            "rejections": Interned("reason", tables.REASON_FIELDS),
        }
        self._headers: frozenset[str] = frozenset()
        self._numbering = Numbering()
        self._keys = pl.DataFrame(schema=_ROUTING | {"ref": pl.UInt32})
        self._facts = self._keys.to_dict()

    def look_up(self, keys: pl.Series) -> pl.Series:
        """Returns the `id` of each key, which `fact` takes."""
        ids, new = self._numbering.number(keys)
        if len(new):
            self._facts = {}  # or extending would copy the columns
            self._keys.extend(self._learn(keys[new]))
            self._facts = self._keys.to_dict()
        return ids.alias("id")

    def fact(self, name: str, ids: pl.Series) -> pl.Series:
        """Returns a field of `Record` that is no text, or `ref`: the row in the table's `texts`."""
        return self._facts[name][ids]

    def has(self, name: str) -> bool:
        """Tells whether any key has this `fact`."""
        return self._facts[name].null_count() < self._keys.height

    def _learn(self, keys: pl.Series) -> pl.DataFrame:
        self._headers |= {text for text in _HEADERS if keys.str.contains(text).any()}
        records = parse_keys(keys, self._headers)
        ref = pl.zeros(records.height, pl.UInt32, eager=True)
        for table, interned in self.texts.items():
            rows = (records["table"] == table).arg_true()
            if len(rows):
                ref.scatter(rows, interned.add(records[rows]))
        return records.select(list(_ROUTING)).with_columns(ref=ref)
