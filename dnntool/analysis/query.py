"""A filter written as one line of text: `conv -ref dtype=bf16 ms>2`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from dnntool.analysis.steps.modules import modules_of
from dnntool.errors import DnntoolError
from dnntool.model import layout
from dnntool.trace import Trace, tables
from dnntool.trace.fields import EVENT_FIELDS, field_names, source_names, with_derived

_TERM = re.compile(
    r"""(?P<minus>-)?(?:
        (?:(?P<field>[a-z_]+)=|(?P<bound>ms[<>])|(?P<hash>\#))?
        (?:"(?P<quoted>(?:[^"]|"")*)"?|(?P<bare>\S*))
    )""",
    re.VERBOSE,
)
_TIME_BOUNDS = ("ms<", "ms>")


@dataclass(frozen=True)
class Term:
    field: str  # empty for a word that may stand anywhere in the line
    values: tuple[str, ...]
    is_negated: bool = False

    @property
    def is_of_event(self) -> bool:
        return self.field in (*EVENT_FIELDS, *_TIME_BOUNDS)

    def in_text(self, text: pl.Series) -> pl.Series:
        word = self.values[0]
        if len(word) > 2 and word[0] == word[-1] == "/":
            try:
                return text.str.contains(f"(?i){word[1:-1]}")
            except pl.exceptions.ComputeError as error:
                raise DnntoolError(f"{word} is not a regular expression") from error
        tag = layout.from_name(word) if len(word) > 3 else word
        found = text.str.contains(f"(?i){pl.escape_regex(word)}")
        return found if tag == word else found | text.str.contains(f":{tag}:", literal=True)

    def among(self, values: pl.Series) -> pl.Series:
        """Equal to a value, or starting with one that nothing equals: it may be half typed."""
        tests = []
        for value in self.values:
            equal = values == value
            tests.append(equal if equal.any() or not value else values.str.starts_with(value))
        return pl.select(pl.any_horizontal(*tests)).to_series()

    def of_signatures(self, rows: pl.DataFrame) -> pl.Series:
        if self.field == "id":
            if not all(re.fullmatch(r"[0-9]{1,9}", value) for value in self.values):
                raise DnntoolError("an id is a number, as in id=3 or id=3,7")
            return rows["sig"].is_in([int(value) for value in self.values])
        if self.field:
            return self.among(with_derived(rows, [self.field])[self.field])
        line = pl.concat_str(tables.INFO_FIELDS, separator=",")
        return self.in_text(rows.select(line).to_series())

    def of_events(self, trace: Trace, events: pl.DataFrame) -> pl.Series:
        if self.field == "source":
            return self.among(source_names(trace))[events["source"]]
        if self.field == "cache":
            return self.among(events["cache"].cast(pl.String).fill_null(""))
        if self.field == "module":
            name = modules_of(trace, events)
            within = (name.str.starts_with(f"{value}.") for value in self.values)
            return pl.select(pl.any_horizontal(self.among(name), *within)).to_series()
        try:
            bound = float(self.values[0])
        except ValueError:
            raise DnntoolError(f"{self.field} needs a number, as in {self.field}2.5") from None
        ms = events["ms"]
        return (ms > bound if self.field == "ms>" else ms < bound).fill_null(False)


@dataclass(frozen=True)
class Query:
    """All terms must hold."""

    terms: tuple[Term, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Query:
        """A term with no value yet, such as `kind=`, is left out."""
        terms = []
        for found in _TERM.finditer(text):
            field = found["bound"] or ("id" if found["hash"] else "")
            if found["field"]:
                [field] = field_names(found["field"])
            if found["quoted"] is not None:
                values = [found["quoted"].replace('""', '"')]
            else:
                values = list(filter(None, found["bare"].split(",") if field else [found["bare"]]))
            if values:
                terms.append(Term(field, tuple(values), bool(found["minus"])))
        return cls(tuple(terms))

    def __bool__(self) -> bool:
        return bool(self.terms)

    @property
    def is_of_signatures(self) -> bool:
        """It takes all calls of a signature or none."""
        return not any(term.is_of_event for term in self.terms)

    def matches(self, signatures: pl.DataFrame) -> pl.Series:
        """For each signature, whether it passes the terms that are about signatures."""
        passes = pl.repeat(True, signatures.height, eager=True)
        for term in self.terms:
            if not term.is_of_event:
                passes &= term.of_signatures(signatures) != term.is_negated
        return passes

    def selects(self, trace: Trace) -> pl.Series:
        """For each signature, whether it passes; under terms about events, with one of them."""
        if self.is_of_signatures:
            return self.matches(trace.signatures)
        return trace.signatures["sig"].is_in(self.apply(trace).events["sig"].unique().implode())

    def found_in(self, text: pl.Series) -> pl.Series:
        """For free text, which has no fields: whether it has all the words."""
        passes = pl.repeat(True, len(text), eager=True)
        for term in self.terms:
            passes &= term.is_negated if term.field else term.in_text(text) != term.is_negated
        return passes

    def apply(self, trace: Trace) -> Trace:
        """Only `events` changes, so the numbers of signatures and sources stay."""
        if not self or trace.events.is_empty():
            return trace
        events = trace.events
        passes = self.matches(trace.signatures)
        if not passes.all():
            events = events.lazy().filter(pl.lit(passes).gather(pl.col("sig"))).collect()
        return trace.but(events=self.passing_events(trace, events))

    def passing_events(self, trace: Trace, events: pl.DataFrame) -> pl.DataFrame:
        """Those that pass the terms which `matches` leaves out."""
        for term in self.terms:
            if term.is_of_event and events.height:
                events = events.filter(term.of_events(trace, events) != term.is_negated)
        return events


def query_for(values: Mapping[str, object]) -> str:
    """The text of the query that selects exactly these values of fields."""

    def written(value: object) -> str:
        text = "" if value is None else str(value)
        return text if re.fullmatch(r'[^\s",]+', text) else '"' + text.replace('"', '""') + '"'

    return " ".join(f"{field}={written(value)}" for field, value in values.items())
