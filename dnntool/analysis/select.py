"""Narrows a Trace to the calls that a Selection keeps."""

from __future__ import annotations

import polars as pl

from dnntool.analysis.phases import AnyTrace, Phases, phases
from dnntool.analysis.steps.attribution import field_of
from dnntool.errors import DnntoolError
from dnntool.trace import Selection, Trace
from dnntool.trace.fields import PLACE_FIELDS
from dnntool.trace.selection import Span


def select(trace: AnyTrace, selection: Selection, known: Phases | None = None) -> AnyTrace:
    """Returns the selected part, which remembers the whole run and how it was selected.

    Signatures and sources keep their numbers. `known` saves looking for the warm-up again.
    """
    if not selection:
        return trace
    part = trace.but(selected_from=trace.whole, selection=trace.selection & selection)
    if selection.steady:
        part = (known or phases(trace.whole)).apply(part)
    if selection.span:
        part = _within(part, selection.span)
    events = part.events
    if not (passes := selection.matches(trace.signatures)).all():
        events = events.lazy().filter(pl.lit(passes).gather(pl.col("sig"))).collect()
    for term in selection.terms:
        if term.field == "source":
            kept = term.in_sources(trace.sources) != term.is_negated
            others = ("rejections", "messages", "scopes")
            in_source = pl.lit(kept).gather(pl.col("source"))
            part = part.but(**{name: getattr(part, name).filter(in_source) for name in others})
    return part.but(events=passing_calls(part, events, selection))


def with_hidden_calls(trace: Trace) -> Trace:
    """All calls in the selected sources and time, for questions about the time between calls."""
    if not trace.selection.hides_calls:
        return trace
    return select(trace.whole, trace.selection.with_terms(lambda term: term.field == "source"))


def passing_calls(trace: Trace, events: pl.DataFrame, selection: Selection) -> pl.DataFrame:
    """The rows of `events` that pass the terms about single calls, such as `ms>2`."""
    for term in selection.terms:
        if not term.is_about_calls:
            continue
        if term.field == "source":
            passes = term.in_sources(trace.sources)[events["source"]]
        elif term.field == "cache":
            passes = term.in_values(events["cache"].cast(pl.String).fill_null(""))
        elif term.field in PLACE_FIELDS:
            passes = term.in_values(field_of(trace, events, term.field))
        else:
            passes = term.in_times(events["ms"])
        events = events.filter(passes != term.is_negated)
    return events


def selected_signatures(trace: Trace, selection: Selection) -> pl.Series:
    """Whether each signature passes the query, with at least one call if that matters."""
    if selection.keeps_whole_signatures:
        return selection.matches(trace.signatures)
    kept = select(trace, Selection(selection.query)).events["sig"].unique()
    return trace.signatures["sig"].is_in(kept.implode())


def _within(trace: AnyTrace, span: Span) -> AnyTrace:
    """Keeps the events that begin in `span`, and cuts the scopes to fit.

    An `offset` column, if the events have one, places them in the run in place of `start`.
    """
    start, end = pl.col("start"), pl.col("start") + pl.col("ms").fill_null(0)
    whole = trace.whole
    if "offset" in trace.events:
        offset = pl.col("offset")
        origin = whole.events.select((start - offset).min()).item() or whole.origin
    elif origin := whole.origin:
        offset = start - origin
    else:
        raise DnntoolError(
            "a time window needs timestamps; record with `dnntool run` "
            "or ONEDNN_VERBOSE_TIMESTAMP=1"
        )
    events = trace.events.filter(offset.is_between(*span, closed="left"))
    first, last = (origin + edge for edge in span)
    last = max(last, events.select(end.max()).item() or 0.0)
    scopes = trace.scopes.filter(end > first, start < last).with_columns(
        start=start.clip(first), ms=end.clip(upper_bound=last) - start.clip(first)
    )
    return trace.but(events=events.drop("offset", strict=False), scopes=scopes)
