"""The terms of a filter such as `conv -ref dtype=bf16 ms>2`, and what each one matches."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import polars as pl

from dnntool.errors import DnntoolError
from dnntool.model import layout
from dnntool.trace import tables
from dnntool.trace.fields import EVENT_FIELDS, data_types, field_names, with_derived
from dnntool.trace.sources import Source

_QUOTED = r'"((?:[^"]|"")*)"?'
_VALUE = re.compile(rf"{_QUOTED}|([^\s,]+)")
_TERM = re.compile(
    rf"""(?P<minus>-)?(?:
        (?:(?P<field>[a-z_]+)=(?P<exact>=)?|(?P<bound>ms[<>])|\#)(?P<values>(?:{_VALUE.pattern}|,)*)
        |(?P<word>{_QUOTED}|\S*)
    )""",
    re.VERBOSE,
)
_TIME_BOUNDS = ("ms<", "ms>")
_LINE = pl.concat_str(tables.INFO_FIELDS, separator=",")
_SOURCES_LISTED = 10


@dataclass(frozen=True)
class Term:
    """One condition. It holds if the field matches any of the values."""

    text: str  # as it was written
    field: str  # empty for a word that may stand anywhere in the line
    values: tuple[str, ...]
    is_negated: bool
    is_exact: bool  # written with ==

    @property
    def is_about_calls(self) -> bool:
        """Whether it can keep some calls of a signature and drop others."""
        return self.field in (*EVENT_FIELDS, *_TIME_BOUNDS)

    def in_text(self, text: pl.Series) -> pl.Series:
        """Whether each text has this word or /regular expression/, in any case."""
        word = self.values[0]
        if len(word) > 2 and word[0] == word[-1] == "/":
            return _search(text, word[1:-1], "(?i)")
        tag = layout.from_name(word) if len(word) > 3 else word
        found = text.str.contains(f"(?i){pl.escape_regex(word)}")
        return found if tag == word else found | text.str.contains(f":{tag}:", literal=True)

    def in_signatures(self, rows: pl.DataFrame) -> pl.Series:
        """Whether each row with `sig` and `tables.INFO_FIELDS` matches."""
        if self.field == "id":
            if not all(re.fullmatch(r"[0-9]{1,9}", value) for value in self.values):
                raise DnntoolError("an id is a number, as in id=3 or id=3,7")
            return rows["sig"].is_in([int(value) for value in self.values])
        if self.field == "match":
            return _search(rows.select(_LINE).to_series(), ",".join(self.values))
        if not self.field:
            return self.in_text(rows.select(_LINE).to_series())
        if self.field == "dtype" and not self.is_exact:
            return self._has_type(rows["mds"])
        return self.in_values(with_derived(rows, [self.field])[self.field])

    def in_values(self, column: pl.Series) -> pl.Series:
        """Whether each value of this term's field matches."""
        return pl.select(pl.any_horizontal(self._like(column, v) for v in self.values)).to_series()

    def in_times(self, ms: pl.Series) -> pl.Series:
        """Whether each duration is within this term's bound."""
        try:
            bound = float(self.values[0])
        except ValueError:
            raise DnntoolError(f"{self.field} needs a number, as in {self.field}2.5") from None
        return (ms > bound if self.field == "ms>" else ms < bound).fill_null(False)

    def in_sources(self, sources: Sequence[Source]) -> pl.Series:
        """Whether each source is one that this term names."""
        if self.is_exact:
            return pl.Series([source.name in self.values for source in sources], dtype=pl.Boolean)
        named = {index for name in self.values for index in _sources_called(name, sources)}
        return pl.Series([index in named for index in range(len(sources))], dtype=pl.Boolean)

    def _like(self, column: pl.Series, value: str) -> pl.Series:
        equal = column == value
        if self.is_exact or not value:
            return equal
        if self.field in ("impl", "step"):
            return column.str.contains(value, literal=True)
        if self.field == "operator":
            return equal | column.str.ends_with(f"::{value}")
        if self.field == "module":
            return equal | column.str.starts_with(f"{value}.")
        # A value that nothing equals may be half typed.
        return equal if self.field != "kind" and equal.any() else column.str.starts_with(value)

    def _has_type(self, mds: pl.Series) -> pl.Series:
        """`u8` matches the type of any tensor, and `u8:s8` those of neighbouring tensors."""
        types = ":" + data_types(pl.col("mds")).list.join(":") + ":"
        has_one = types.str.contains_any([f":{value}:" for value in self.values])
        return mds.is_in(mds.unique().to_frame().filter(has_one)["mds"].implode())


def parse_terms(query: str) -> tuple[Term, ...]:
    """Splits a filter into terms. One with no value yet, such as `kind=`, is left out."""
    terms = []
    for found in _TERM.finditer(query):
        field, word = found["field"] or found["bound"] or "id", found["word"]
        if found["field"] and field != "match":
            [field] = field_names(field)
        if word is None:
            values = _values(found["values"])
        else:
            field, values = "", _values(word) if word.startswith('"') else tuple(word.split())
        if values:
            terms.append(Term(found[0], field, values, bool(found["minus"]), bool(found["exact"])))
    return tuple(terms)


def written_term(field: str, values: Iterable[str], operator: str = "=") -> str:
    """The text that `parse_terms` reads back as this field and these values."""

    def written(value: str) -> str:
        is_plain = re.fullmatch(r'[^\s",=][^\s",]*', value)
        return value if is_plain else '"' + value.replace('"', '""') + '"'

    return field + operator + ",".join(map(written, values))


def _values(text: str) -> tuple[str, ...]:
    return tuple(bare or quoted.replace('""', '"') for quoted, bare in _VALUE.findall(text))


def _search(text: pl.Series, pattern: str, flags: str = "") -> pl.Series:
    try:
        return text.str.contains(flags + pattern)
    except pl.exceptions.ComputeError as error:
        lines = [line for line in str(error).splitlines() if line.startswith("error: ")]
        cause = lines[-1].removeprefix("error: ") if lines else str(error)
        raise DnntoolError(f"{pattern!r} is not a regular expression: {cause}") from error


def _sources_called(name: str, sources: Sequence[Source]) -> list[int]:
    def is_meant(source: Source) -> bool:
        stem = re.split(r"[./\\]", source.name)[0]  # rank1 for rank1.log or rank1/out.log
        aliases = source.name, stem, source.path, source.tag, source.tag.strip("[]()")
        return name in aliases or fnmatchcase(source.name, name.replace("[", "[[]"))

    if found := [index for index, source in enumerate(sources) if is_meant(source)]:
        return found
    if "," in name:  # tried second, since a tag such as [1,0] has a comma
        return [i for part in name.split(",") if part for i in _sources_called(part, sources)]
    names = [source.name for source in sources]
    if len(names) > _SOURCES_LISTED:
        names[_SOURCES_LISTED:] = ["…"]
    raise DnntoolError(f"no source is called {name!r}; the log has {', '.join(names)}")
