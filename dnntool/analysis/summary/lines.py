"""Lists a trace's lines of oneDNN and MKL, and its steps, in one table, in the order of the log."""

import polars as pl

from dnntool.analysis.select import passing_calls
from dnntool.trace import Selection, Trace, tables

_PLACE = ("source", "line", "start")
# `what` is the operation of an event, `dispatch`, `step`, or the level of a message.
_WHAT = pl.Enum([*tables.Op.categories, "dispatch", "step", *tables.Level.categories])


def log_lines(trace: Trace) -> pl.DataFrame:
    """Returns each line's place and `what`, and `sig cache ms`, `reason`, `message` or `nth`.

    `nth` is a row of `trace.steps`.
    """
    # The operations lead _WHAT, so their numbers carry over and no text need be compared.
    what = pl.lit(pl.Series(tables.Op.categories, dtype=_WHAT)).gather(pl.col("op").to_physical())
    level = pl.col("level").cast(pl.String).cast(_WHAT)
    parts = [
        trace.events.select(*_PLACE, "sig", "cache", "ms", what=what),
        trace.rejections.select(*_PLACE, "reason", what=pl.lit("dispatch", _WHAT)),
        trace.messages.with_row_index("message").select(*_PLACE, "message", what=level),
        trace.steps.with_row_index("nth").select(*_PLACE, "nth", "ms", what=pl.lit("step", _WHAT)),
    ]
    paths = {path: n for n, path in enumerate(dict.fromkeys(s.path for s in trace.sources))}
    file = pl.Series([paths[source.path] for source in trace.sources], dtype=pl.UInt64)
    place = pl.lit(file).gather(pl.col("source")) * (1 << 32) + pl.col("line")
    return pl.concat(parts, how="diagonal").sort(place)


def among_events(lines: pl.DataFrame, first_ms: float, last_ms: float) -> pl.DataFrame:
    """Keeps the `log_lines` between the first and last event of their source.

    Steps are kept if their timestamp lies between `first_ms` and `last_ms`.
    """
    of_event = pl.col("line").filter(pl.col("sig").is_not_null())
    first, last = of_event.min().over("source"), of_event.max().over("source")
    is_among = pl.col("line").is_between(first, last)
    begins_inside = pl.col("start").is_between(first_ms, last_ms, closed="left")
    return lines.filter(pl.when(pl.col("nth").is_null()).then(is_among).otherwise(begins_inside))


def matching(trace: Trace, lines: pl.DataFrame, selection: Selection) -> pl.DataFrame:
    """Keeps the `log_lines` that pass `selection`. Lines that are no events match as plain text."""
    if not selection.terms:
        return lines
    fields = pl.col("label", *tables.INFO_FIELDS, "text", "location")
    reasons = trace.reasons.select("create:dispatch," + pl.concat_str(fields, separator=","))
    messages = trace.messages["level"].cast(pl.String) + "," + trace.messages["text"]
    passes = {
        "sig": selection.matches(trace.signatures),
        "reason": selection.found_in(reasons.to_series()),
        "message": selection.found_in(messages),
        "nth": selection.found_in("step," + step_texts(trace)),
    }
    found = (pl.lit(flags).gather(pl.col(name)) for name, flags in passes.items() if flags.any())
    return passing_calls(trace, lines.filter(pl.coalesce(*found, False)), selection)


def step_texts(trace: Trace) -> pl.Series:
    """Returns the kind and name of each row of `trace.steps`, as in `decode,GPT2LMHeadModel`."""
    return trace.steps["kind"] + "," + trace.steps["name"]


def spelled_out(trace: Trace, lines: pl.DataFrame) -> pl.DataFrame:
    """Adds the fields of each event's signature, and the text of other lines, to `log_lines`."""
    fields = trace.signatures.select(tables.INFO_FIELDS)[lines["sig"]]
    text = trace.messages["text"][lines["message"]].fill_null(
        trace.reasons["text"][lines["reason"]]
    )
    text = text.fill_null(step_texts(trace)[lines["nth"]])
    return lines.hstack(fields).with_columns(text=text).drop("reason", "message", "nth")
