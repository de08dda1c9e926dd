"""Gives each distinct key, signature and reason a number, and parses it once."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from dnntool.trace import tables
from dnntool.trace.formats.records import SHAPE, SHAPE_FIELD, Record, parse_key

Table = pl.Enum(["events", "rejections", "messages", "scopes", "glued"])

_RECORD: dict[str, Any] = dict.fromkeys(Record._fields, pl.String) | {
    "table": Table,
    "op": tables.Op,
    "cache": tables.CacheState,
    "level": tables.Level,
    "whole_ms": pl.UInt32,
    "inner_ms": pl.Float64,
    "is_open": pl.Boolean,
}
_ROUTING = ["table", "op", "cache", "level", "whole_ms", "inner_ms", "is_open"]
_MANY_KEYS = 200


def parse_keys(keys: pl.Series, gpu_is_untimed: bool = False) -> pl.DataFrame:
    """A `Record` for each key. Of many keys, those that differ only in shape are parsed as one."""

    def parsed(texts: pl.Series) -> pl.DataFrame:
        records = [parse_key(text, gpu_is_untimed) for text in texts.to_list()]
        return pl.DataFrame(records, schema=_RECORD, orient="row")

    def parsed_once(texts: pl.Series) -> pl.DataFrame:
        ids, new = Numbering().number(texts)
        return parsed(texts[new])[ids]

    if len(keys) < _MANY_KEYS:
        return parsed(keys)
    templates = keys.str.replace(SHAPE_FIELD, f",{SHAPE},")
    records = parsed_once(templates)
    is_templated = templates != keys
    in_place = (records["problem"] == SHAPE) & is_templated
    if (is_templated & ~in_place).any():
        records = parsed_once(templates.zip_with(in_place, keys))
    shape = keys.str.extract(SHAPE_FIELD, 0).str.strip_chars(",")
    return records.with_columns(problem=shape.zip_with(in_place, records["problem"]))


class Numbering:
    """Numbers strings in the order in which they first appear."""

    def __init__(self) -> None:
        self._type = pl.Categorical(pl.Categories.random())
        self._keep_alive = pl.Series([], dtype=self._type)  # Polars forgets unused categories
        self._count = 0

    def number(self, strings: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The number of each string, and the positions of those never seen before."""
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

    def frame(self) -> pl.DataFrame:
        self._rows = self._rows.rechunk()
        return self._rows.with_row_index(self._index)


class Dictionary:
    def __init__(self) -> None:
        self.signatures = Interned("sig", tables.SIGNATURE_FIELDS)
        self.reasons = Interned("reason", tables.REASON_FIELDS)
        self.texts = Interned("id", ["text"])
        self.scopes = Interned("id", ["kind", "problem", "aux"])
        self.gpu_is_untimed = False
        self._numbering = Numbering()
        self._keys = pl.DataFrame(schema={n: _RECORD[n] for n in _ROUTING} | {"ref": pl.UInt32})

    def look_up(self, keys: pl.Series) -> pl.DataFrame:
        """For each key: its table, its row (`ref`) in the matching `Interned`, and its time."""
        ids, new = self._numbering.number(keys)
        if len(new):
            self._keys.extend(self._learn(keys[new]))
        return self._keys[ids]

    def _learn(self, keys: pl.Series) -> pl.DataFrame:
        # 1.1 prints GPU calls with no time; from any other version such a line was cut short.
        self.gpu_is_untimed |= keys.str.contains("info,DNNL v1.1.", literal=True).any()
        records = parse_keys(keys, self.gpu_is_untimed)
        ref = pl.zeros(records.height, pl.UInt32, eager=True)
        for table, interned in (
            ("events", self.signatures),
            ("rejections", self.reasons),
            ("messages", self.texts),
            ("scopes", self.scopes),
        ):
            rows = (records["table"] == table).arg_true()
            if len(rows):
                ref.scatter(rows, interned.add(records[rows]))
        return records.select(_ROUTING).with_columns(ref=ref)
