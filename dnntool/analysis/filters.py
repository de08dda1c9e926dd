"""Narrowing a Trace to the calls of interest."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

import polars as pl

from dnntool.analysis.steps.modules import modules_of
from dnntool.errors import DnntoolError
from dnntool.trace import Source, Trace, tables
from dnntool.trace.fields import data_types

AnyTrace = TypeVar("AnyTrace", bound=Trace)
Names = str | tuple[str, ...]


def _listed(names: Names) -> list[str]:
    return [n for n in (names.split(",") if isinstance(names, str) else names) if n]


def _sources_called(name: str, sources: Sequence[Source]) -> list[int]:
    def is_meant(source: Source) -> bool:
        stem = re.split(r"[./\\]", source.name)[0]  # rank1 for rank1.log or rank1/out.log
        aliases = source.name, stem, source.path, source.tag, source.tag.strip("[]()")
        return name in aliases or fnmatchcase(source.name, name.replace("[", "[[]"))

    if found := [index for index, source in enumerate(sources) if is_meant(source)]:
        return found
    if len(parts := _listed(name)) > 1:  # tried second, since a tag such as [1,0] has a comma
        return [index for part in parts for index in _sources_called(part, sources)]
    names = ", ".join(source.name for source in sources[:10]) + ", …" * (len(sources) > 10)
    raise DnntoolError(f"no source is called {name!r}; the log has {names}")


@dataclass(frozen=True)
class Filter:
    """All given conditions must hold. A field with several values takes any of them."""

    kind: Names = ()  # whole names or prefixes: conv
    impl: Names = ()  # parts of the name: ref
    dtype: Names = ()  # the type of any tensor
    source: Names = ()  # names, tags or glob patterns
    module: Names = ()  # a scope and all within it
    match: str = ""  # a regular expression, searched in the line
    since_ms: float | None = None  # counted from the first timestamp
    until_ms: float | None = None
    origin_ms: float | None = None  # that timestamp, if the Trace is only a part of the run
    steady: bool = False  # leave out the warm-up

    def __bool__(self) -> bool:
        return self != Filter()

    def apply(self, trace: AnyTrace) -> AnyTrace:
        """Numbers of signatures and sources stay as they are."""
        if not self:
            return trace
        from dnntool.analysis.phases import steady_state

        in_sources, in_window = self._sources(trace), self._window(trace)
        events = (steady_state(trace) if self.steady else trace).events
        if self.kind or self.impl or self.dtype or self.match:
            events = events.filter(self.matches(trace.signatures)[events["sig"]])
        events = events.filter(in_sources, in_window)
        if self.module:
            name, wanted = modules_of(trace, events), _listed(self.module)
            within = [(name == n) | name.str.starts_with(f"{n}.") for n in wanted]
            events = events.filter(pl.any_horizontal(within))
        return trace.but(
            events=events,
            rejections=trace.rejections.filter(in_sources),
            messages=trace.messages.filter(in_sources),
            scopes=trace.scopes.filter(in_sources),
        )

    def matches(self, signatures: pl.DataFrame) -> pl.Series:
        """For each row with the columns `tables.INFO_FIELDS`, whether it passes."""
        tests = [pl.col("kind").is_not_null()]
        if kinds := _listed(self.kind):
            tests.append(pl.any_horizontal(pl.col("kind").str.starts_with(k) for k in kinds))
        if impls := _listed(self.impl):
            tests.append(pl.col("impl").str.contains_any(impls))
        if dtypes := _listed(self.dtype):
            mds = signatures.select("mds").unique()
            has = pl.any_horizontal(data_types(pl.col("mds")).list.contains(d) for d in dtypes)
            tests.append(pl.col("mds").is_in(mds.filter(has)["mds"].implode()))
        if self.match:
            tests.append(pl.concat_str(tables.INFO_FIELDS, separator=",").str.contains(self.match))
        try:
            return signatures.select(pl.all_horizontal(tests)).to_series()
        except pl.exceptions.ComputeError as error:
            lines = [line for line in str(error).splitlines() if line.startswith("error: ")]
            cause = lines[-1].removeprefix("error: ") if lines else str(error)
            raise DnntoolError(f"{self.match!r} is not a regular expression: {cause}") from error

    def _sources(self, trace: Trace) -> pl.Expr:
        names = [self.source] if isinstance(self.source, str) else self.source
        chosen = [index for name in names for index in _sources_called(name, trace.sources)]
        return pl.col("source").is_in(chosen) if chosen else pl.lit(True)

    def _window(self, trace: Trace) -> pl.Expr:
        test = pl.lit(True)
        if self.since_ms is None and self.until_ms is None:
            return test
        if self.origin_ms is None and not trace.has_timestamps:
            raise DnntoolError(
                "a time window needs timestamps; record with `dnntool run` "
                "or ONEDNN_VERBOSE_TIMESTAMP=1"
            )
        offset = pl.col("start") - (self.origin_ms or trace.events["start"].min())
        if self.since_ms is not None:
            test &= offset >= self.since_ms
        if self.until_ms is not None:
            test &= offset < self.until_ms
        return test
