"""Finds the nested creations that oneDNN 2.0 and older print as plain `create` lines."""

from collections.abc import Sequence

import polars as pl

from dnntool.trace import tables
from dnntool.trace.sources import Source

_kind, _impl = pl.col("kind"), pl.col("impl")
# The kind of primitive that a signature builds inside itself.
_INNER_KIND = (
    pl.when(_kind == "deconvolution")
    .then(pl.lit("convolution"))
    .when((_kind == "rnn") | (_kind.is_in(["concat", "sum"]) & _impl.str.starts_with("ref")))
    .then(pl.lit("reorder"))
)


def with_nested_creates(
    events: pl.DataFrame, signatures: pl.DataFrame, sources: Sequence[Source]
) -> pl.DataFrame:
    """Turns the creations whose time is part of the next one's into `create_nested`.

    Such a primitive is never executed by itself, is printed right before a primitive that builds
    its kind, and took less time than that one.
    """
    is_old = [() < source.header.release <= (2, 0) for source in sources]
    if not any(is_old):
        return events
    fields = signatures.select("kind", inner_kind=_INNER_KIND)
    if not fields["inner_kind"].count():
        return events
    executed = events["sig"].filter(events["op"] == "exec").unique()
    if executed.is_empty():
        return events
    fields = fields.with_columns(
        may_be_inner=_kind.is_in(["convolution", "reorder"])
        & ~signatures["sig"].is_in(executed.implode())
    )
    rows = events.hstack(fields[events["sig"]]).with_row_index()
    rows = rows.filter(pl.Series(is_old)[events["source"]]).sort("source", maintain_order=True)
    is_create = pl.col("op") == "create"
    rows = rows.with_columns(may_be_inner=pl.col("may_be_inner") & is_create)
    # Each run of such lines is grouped with the line after it, which may have built them.
    rows = rows.with_columns(group=(~pl.col("may_be_inner")).cum_sum(reverse=True))
    is_built = is_create & pl.col("cache").ne_missing("cache_hit")
    inner_ms = (pl.col("ms") * pl.col("may_be_inner")).cum_sum(reverse=True)
    fits = is_built.last() & (_kind == pl.col("inner_kind").last()) & (inner_ms <= pl.last("ms"))
    nested = rows.filter("may_be_inner", fits.over("source", "group"))
    is_nested = pl.repeat(False, events.height, eager=True).scatter(nested["index"], True)
    op = pl.when(is_nested).then(pl.lit("create_nested", tables.Op)).otherwise("op")
    return events.with_columns(op=op)
