"""Making the Trace of one file small enough to send, and putting such Traces together."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from dnntool.trace import tables
from dnntool.trace.read.dictionary import Interned
from dnntool.trace.sources import Source, source_names
from dnntool.trace.trace import Trace


def condensed(trace: Trace) -> Trace:
    """Merges rows that differ only in line and start, and counts them. Statistics stay exact."""

    def counted(rows: pl.DataFrame, *more_keys: pl.Expr) -> pl.DataFrame:
        keys = [name for name in rows.columns if name not in ("start", "line", tables.ENQUEUED)]
        groups = rows.group_by(*keys, *more_keys, maintain_order=True)
        merged_rows = groups.agg(pl.col("line").first(), pl.len().alias(tables.REPEATS))
        return merged_rows.select(*keys, "line", tables.REPEATS, start=pl.lit(None, pl.Float64))

    each_damaged = pl.when(pl.col("level") == "damaged").then(pl.int_range(pl.len())).alias("nth")
    return trace.but(
        events=counted(trace.events),
        rejections=counted(trace.rejections),
        messages=counted(trace.messages, each_damaged),
        scopes=trace.scopes.clear(),
        steps=trace.steps.clear(),
        operators=trace.operators.clear(),
    )


def merged(parts: Sequence[Trace], paths: Sequence[str]) -> Trace:
    """Joins the Traces of single files, numbered as if they had been read one after the other."""
    signatures = Interned("sig", tables.SIGNATURE_FIELDS)
    reasons = Interned("reason", tables.REASON_FIELDS)
    frames: dict[str, list[pl.DataFrame]] = {"events": [], "rejections": [], "messages": []}
    sources: list[Source] = []
    for part, path in zip(parts, paths, strict=True):
        source = pl.col("source") + len(sources)
        sig = signatures.add(part.signatures)[part.events["sig"]]
        reason = reasons.add(part.reasons)[part.rejections["reason"]]
        frames["events"].append(part.events.with_columns(source, sig=sig))
        frames["rejections"].append(part.rejections.with_columns(source, reason=reason))
        frames["messages"].append(part.messages.with_columns(source))
        sources += [replace(old, path=path) for old in part.sources]
    names = source_names([(source.path, source.tag) for source in sources])
    return parts[0].but(
        signatures=signatures.frame(),
        reasons=reasons.frame(),
        sources=tuple(replace(old, name=name) for old, name in zip(sources, names, strict=True)),
        skipped=tuple(note for part in parts for note in part.skipped),
        **{name: pl.concat(rows) for name, rows in frames.items()},
    )
