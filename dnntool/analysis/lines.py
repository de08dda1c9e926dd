"""Every oneDNN line of a trace in one table, in the order of the log."""

import polars as pl

from dnntool.analysis.query import Query
from dnntool.trace import Trace, tables

_PLACE = ("source", "line", "start")
# `what` is the operation of an event, `dispatch`, or the level of a message.
_WHAT = pl.Enum([*tables.Op.categories, "dispatch", *tables.Level.categories])


def log_lines(trace: Trace, query: Query) -> pl.DataFrame:
    """source, line, start, what, and for its table `sig cache ms`, `reason` or `text`."""
    events = query.apply(trace).events
    reasons = pl.concat_str("label", *tables.INFO_FIELDS, "text", "location", separator=",")
    rejections, messages = trace.rejections, trace.messages
    if query:
        passes = query.found_in(trace.reasons.select("dispatch," + reasons).to_series())
        rejections = rejections.filter(passes[rejections["reason"]])
        said = messages["level"].cast(pl.String) + "," + messages["text"]
        messages = messages.filter(query.found_in(said))
    # The operations lead _WHAT, so their numbers carry over and no text need be compared.
    what = pl.lit(pl.Series(tables.Op.categories, dtype=_WHAT)).gather(pl.col("op").to_physical())
    parts = [
        events.select(*_PLACE, "sig", "cache", "ms", what=what),
        rejections.select(*_PLACE, "reason", what=pl.lit("dispatch", _WHAT)),
        messages.select(*_PLACE, "text", what=pl.col("level").cast(pl.String).cast(_WHAT)),
    ]
    lines = pl.concat(parts, how="diagonal")
    paths = list(dict.fromkeys(source.path for source in trace.sources))
    file = pl.Series([paths.index(source.path) for source in trace.sources], dtype=pl.UInt64)
    return lines.sort(pl.lit(file).gather(pl.col("source")) * (1 << 32) + pl.col("line"))


def spelled_out(trace: Trace, lines: pl.DataFrame) -> pl.DataFrame:
    """Some of `log_lines`, with the fields of each signature and the text of each reason."""
    fields = trace.signatures.select(tables.INFO_FIELDS)[lines["sig"]]
    text = pl.coalesce("text", trace.reasons["text"][lines["reason"]])
    return lines.hstack(fields).with_columns(text=text).drop("reason")
