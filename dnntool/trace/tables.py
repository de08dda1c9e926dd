"""The columns of a Trace's tables."""

from typing import Any

import polars as pl

# Only `exec` and `create` count towards totals: the others contain them or are part of them.
_GRAPH_OPS = ("graph_exec", "graph_compile", "graph_op")
MKL_OPS = ("mkl", "mkl_parallel")  # the second is by other threads, at the same time
Op = pl.Enum(["exec", "create", "create_nested", "external", "ukernel", *_GRAPH_OPS, *MKL_OPS])
_OTHER_HITS = ("kernel_cache_hit", "nested_primitive_cache_hit", "persistent_cache_hit")
CacheState = pl.Enum(["cache_miss", "cache_hit", *_OTHER_HITS, "other"])
Level = pl.Enum(["error", "warning", "check", "damaged", "info", "debug", "other"])

INFO_FIELDS = ("engine", "kind", "impl", "prop", "mds", "attrs", "aux", "problem")
SIGNATURE_FIELDS = ("component", *INFO_FIELDS, "extra")
REASON_FIELDS = ("component", "label", *INFO_FIELDS, "text", "location")


def _placed(**columns: Any) -> pl.Schema:
    return pl.Schema({**columns, "start": pl.Float64, "line": pl.UInt32, "source": pl.UInt32})


EVENTS = _placed(sig=pl.UInt32, op=Op, cache=CacheState, ms=pl.Float64)
REJECTIONS = _placed(reason=pl.UInt32)
MESSAGES = _placed(level=Level, text=pl.String)
SCOPES = _placed(kind=pl.String, name=pl.String, thread=pl.String, ms=pl.Float64)
STEPS = _placed(
    kind=pl.String,
    name=pl.String,
    thread=pl.String,
    ms=pl.Float64,
    cpu_ms=pl.Float64,
    page_faults=pl.Float64,
)
# `prop` is forward, backward or optimizer; `mds` has the input tensors, and `aux` other arguments.
OPERATORS = _placed(
    name=pl.String, prop=pl.String, mds=pl.String, aux=pl.String, thread=pl.String, ms=pl.Float64
)
# The tables that a line can go to. A text column is filled from the `Record` field of its name.
SCHEMAS = {
    "events": EVENTS,
    "rejections": REJECTIONS,
    "messages": MESSAGES,
    "scopes": SCOPES,
    "steps": STEPS,
    "operators": OPERATORS,
}

# Events have this column, the logged timestamp, if `start` was moved to when a GPU ran the call.
ENQUEUED = "enqueued"

# In a Trace that was condensed to cross a network, this column counts a row's repeats.
REPEATS = "repeats"

_FEW_ROWS = 50_000


def collected(query: pl.LazyFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Runs a query over `rows`. Streaming is faster on many rows, but slow to start."""
    return query.collect(engine="streaming" if rows.height > _FEW_ROWS else "in-memory")


def occurrences(rows: pl.DataFrame | pl.LazyFrame, where: pl.Expr | None = None) -> pl.Expr:
    if REPEATS in rows.collect_schema():
        return (pl.col(REPEATS) if where is None else pl.col(REPEATS) * where).sum()
    return pl.len() if where is None else where.sum()


def total_ms(rows: pl.DataFrame | pl.LazyFrame) -> pl.Expr:
    ms = pl.col("ms")
    return (ms * pl.col(REPEATS) if REPEATS in rows.collect_schema() else ms).sum()
