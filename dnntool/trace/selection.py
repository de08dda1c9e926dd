"""Which calls of a run the user is looking at. `analysis.select` applies it to a Trace."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from dnntool.trace.terms import Term, parse_terms, written_term

Names = str | Sequence[str]
Span = tuple[float, float]  # milliseconds from the start of the run


@dataclass(frozen=True)
class Selection:
    """The filters of the command line, of Python and of the terminal UI. All parts must hold."""

    query: str = ""  # terms, as typed in the terminal UI
    span: Span | None = None  # keeps the calls that begin in it
    steady: bool = False  # leaves out the warm-up

    @classmethod
    def of(
        cls,
        *,
        kind: Names = (),
        impl: Names = (),
        dtype: Names = (),
        source: Names = (),
        module: Names = (),
        match: str = "",
        since_ms: float | None = None,
        until_ms: float | None = None,
        steady: bool = False,
    ) -> Selection:
        """The selection that these options of a command stand for."""
        lists = {"kind": kind, "impl": impl, "dtype": dtype, "module": module}
        values = {name: v.split(",") if isinstance(v, str) else v for name, v in lists.items()}
        values |= {"source": [source] if isinstance(source, str) else source, "match": [match]}
        terms = (written_term(name, filter(None, v)) for name, v in values.items() if any(v))
        span = (since_ms or 0.0, math.inf if until_ms is None else until_ms)
        has_span = since_ms is not None or until_ms is not None
        return cls(" ".join(terms), span if has_span else None, steady)

    def __bool__(self) -> bool:
        return bool(self.terms or self.span or self.steady)

    def __and__(self, other: Selection) -> Selection:
        span = self.span or other.span
        if self.span and other.span:
            span = max(self.span[0], other.span[0]), min(self.span[1], other.span[1])
        query = " ".join(term.text for term in (*self.terms, *other.terms))
        return Selection(query, span, self.steady or other.steady)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return parse_terms(self.query)

    @property
    def hides_calls(self) -> bool:
        """Whether calls are missing from between those that it keeps."""
        return any(term.field != "source" for term in self.terms)

    @property
    def keeps_whole_signatures(self) -> bool:
        """Whether the query keeps all calls of a signature or none."""
        return not any(term.is_about_calls for term in self.terms)

    def with_terms(self, is_kept: Callable[[Term], bool]) -> Selection:
        """The same selection with only some of its terms."""
        return replace(self, query=" ".join(term.text for term in self.terms if is_kept(term)))

    def matches(self, signatures: pl.DataFrame) -> pl.Series:
        """Whether each signature passes the terms that are about signatures."""
        passes = pl.repeat(True, signatures.height, eager=True)
        for term in self.terms:
            if not term.is_about_calls:
                passes &= term.in_signatures(signatures) != term.is_negated
        return passes

    def found_in(self, text: pl.Series) -> pl.Series:
        """Whether each piece of free text, which has no fields, has all the words."""
        passes = pl.repeat(True, len(text), eager=True)
        for term in self.terms:
            passes &= term.is_negated if term.field else term.in_text(text) != term.is_negated
        return passes


def query_for(values: Mapping[str, object]) -> str:
    """The query that selects exactly these values of fields."""
    return " ".join(
        written_term(field, ["" if value is None else str(value)], "=" if field == "id" else "==")
        for field, value in values.items()
    )
