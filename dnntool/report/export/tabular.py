"""Writes events as one flat table, in Parquet or CSV."""

from io import BytesIO
from typing import BinaryIO

import polars as pl

from dnntool.analysis.steps.attribution import field_of
from dnntool.analysis.steps.modules import has_scopes
from dnntool.analysis.steps.parts import has_steps
from dnntool.report.export.spreadsheet import safe_for_csv
from dnntool.trace import Trace, tables
from dnntool.trace.fields import PLACE_FIELDS, with_derived
from dnntool.trace.trace import problem_of

_DERIVED = ("dtype", "family", "isa")
_ROWS_AT_ONCE = 100_000  # bounds the memory that CSV takes
_MAX_COUNTED = 10_000  # counting operations parses each problem


def write_events(trace: Trace, to: str, stream: BinaryIO) -> tuple[str, ...]:
    """Writes a row for each event, with its signature's fields. Returns notes for the user."""
    events = trace.events
    used = events.group_by("sig").agg(pl.col("ms").sum()).sort(-pl.col("ms"), "sig")["sig"]
    counts = _flops_and_bytes(trace.signatures[used.head(_MAX_COUNTED)])
    signatures = with_derived(trace.signatures, _DERIVED)
    signatures = signatures.join(counts, on="sig", how="left", maintain_order="left")
    signatures = signatures.select(*tables.INFO_FIELDS, *_DERIVED, "flops", "bytes")
    sources = trace.source_names.to_frame()
    fields = PLACE_FIELDS if has_steps(trace) else ["module"] if has_scopes(trace) else []
    places = pl.DataFrame([field_of(trace, events, field) for field in fields])
    # Text is made safe, or encoded, once for each distinct value and not for each event.
    prepare = safe_for_csv if to == "csv" else _as_dictionaries
    signatures, sources, places = map(prepare, (signatures, sources, places))

    def joined(part: pl.DataFrame) -> pl.DataFrame:
        own = part.select("line", "op", "cache", "start", "ms", *places.columns, id="sig")
        return sources[part["source"]].hstack(own).hstack(signatures[part["sig"]])

    events = events.with_columns(*places.get_columns())
    if to == "parquet":
        write_frame(joined(events), to, stream)
    else:
        for first in range(0, max(events.height, 1), _ROWS_AT_ONCE):
            buffer = BytesIO()
            joined(events.slice(first, _ROWS_AT_ONCE)).write_csv(buffer, include_header=not first)
            stream.write(buffer.getbuffer())
    notes = []
    if used.len() > _MAX_COUNTED:
        notes.append(f"flops and bytes are given for the {_MAX_COUNTED:,} costliest problems only")
    if has_steps(trace):
        notes.append(
            "rows are logged calls, MKL's from sampled steps only; `top --by operator` covers "
            "all the time"
        )
    return tuple(notes)


def write_frame(rows: pl.DataFrame, to: str, stream: BinaryIO) -> None:
    # Through memory, so that a full disk or a closed pipe raises Python's own error.
    buffer = BytesIO()
    if to == "parquet":
        rows.write_parquet(buffer)
    else:
        safe_for_csv(rows).write_csv(buffer)
    stream.write(buffer.getbuffer())


def _as_dictionaries(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col(pl.String).cast(pl.Categorical))


def _flops_and_bytes(signatures: pl.DataFrame) -> pl.DataFrame:
    problems = map(problem_of, signatures.iter_rows(named=True))
    counts = [[n if n and n < 1 << 63 else None for n in (p.flops, p.nbytes)] for p in problems]
    work = pl.DataFrame(counts, {"flops": pl.Int64, "bytes": pl.Int64}, orient="row")
    return work.with_columns(signatures["sig"])
