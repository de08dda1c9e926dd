"""Finds the named region, such as a PyTorch module, in which each event ran."""

from itertools import chain
from typing import NamedTuple

import polars as pl

from dnntool.trace import Trace

NO_MODULE = "(none)"
AMBIGUOUS = "(ambiguous)"
_MAX_DEPTH = 100
_UNNAMED = (NO_MODULE, AMBIGUOUS)


class _Row(NamedTuple):
    module: str
    depth: int
    entries: int
    wall_ms: float | None
    calls: int
    ms: float
    self_ms: float


def has_scopes(trace: Trace) -> bool:
    return bool((trace.scopes["kind"] == "scope").any())


def _stretches(scopes: pl.DataFrame) -> pl.DataFrame:
    """Cuts time into stretches: events from a row's `start` to the next row's are its `module`'s.

    oneDNN logs no thread, so an event belongs to a scope only while one thread has any open.
    """
    # Of scopes that open or close at one instant, the outer opens first and closes last.
    scopes = scopes.filter(pl.col("ms") > 0).with_columns(end=pl.col("start") + pl.col("ms"))
    thread = ["source", "thread"]
    edges = pl.concat(
        [
            scopes.select(*thread, "name", "start", step=1, rank=-pl.col("line").cast(pl.Int64)),
            scopes.select(
                *thread, "name", start="end", step=-1, rank=pl.col("line").cast(pl.Int64)
            ),
        ]
    ).sort("source", "start", "step", "rank")
    edges = edges.with_columns(depth=pl.col("step").cum_sum().over(thread))
    # After a close, the open scope is the one last opened at the depth that remains.
    opened = pl.when(pl.col("step") == 1).then("name").forward_fill().over(*thread, "depth")
    thread_step = (pl.col("depth") == (pl.col("step") == 1).cast(pl.Int32)) * pl.col("step")
    edges = edges.with_columns(inner=opened, busy=thread_step.cum_sum().over("source"))
    # Number the threads. While only one is busy, the sum over the busy ones identifies it.
    edges = edges.with_columns(number=pl.col("thread").rank("dense").cast(pl.Int64))
    edges = edges.with_columns(only=(thread_step * pl.col("number")).cum_sum().over("source"))
    edges = edges.with_row_index("order")
    latest = edges.select("order", "source", only="number", name="inner")
    edges = edges.drop("name").join_asof(
        latest, on="order", by=["source", "only"], check_sortedness=False
    )
    module = (
        pl.when(pl.col("busy") == 1)
        .then("name")
        .when(pl.col("busy") > 1)
        .then(pl.lit(AMBIGUOUS))
        .otherwise(pl.lit(NO_MODULE))
    )
    return edges.select("source", "start", module=module)


def modules_of(trace: Trace, events: pl.DataFrame) -> pl.Series:
    """Returns the innermost scope of each of `events`, or NO_MODULE or AMBIGUOUS."""
    if "module" in events:  # a condensed Trace has no times left to go by
        return events["module"]
    if not has_scopes(trace):
        return pl.repeat(NO_MODULE, events.height, eager=True).alias("module")
    stretches = _stretches(trace.scopes.filter(pl.col("kind") == "scope").drop_nulls("start"))
    middle = pl.col("start") + pl.col("ms").fill_null(0) / 2  # safe from rounding at the edges
    timed = events.select("source", start=middle).with_row_index().drop_nulls().sort("start")
    found = timed.join_asof(stretches, on="start", by="source", check_sortedness=False)
    position = pl.repeat(None, events.height, dtype=pl.UInt32, eager=True)
    position.scatter(found["index"], pl.int_range(found.height, dtype=pl.UInt32, eager=True))
    return found["module"].gather(position).fill_null(NO_MODULE)


def _parents(scopes: pl.DataFrame) -> dict[str, str]:
    """Maps each scope name, and each dotted prefix of one, to its parent, in order of first entry.

    A model's own scope is not part of its layers' names, so it is found by what it encloses.
    """
    parents: dict[str, str] = {}
    around: dict[tuple[int, str], list[tuple[str, float]]] = {}
    first = scopes.sort("start", -pl.col("ms")).unique("name", keep="first", maintain_order=True)
    for name, start, ms, *thread in first.select("name", "start", "ms", "source", "thread").rows():
        stack = [entry for entry in around.get(tuple(thread), ()) if entry[1] > start]
        parts = name.split(".", _MAX_DEPTH)
        for depth in range(1, len(parts) + 1):
            prefix, known = ".".join(parts[: depth - 1]), ".".join(parts[:depth])
            models = [n for n, _ in stack if n.rpartition(".")[0] == prefix and n != known]
            parents.setdefault(known, models[0] if models else prefix)
        around[tuple(thread)] = [*stack, (name, start + ms)]
    return parents


def module_tree(trace: Trace) -> pl.DataFrame:
    """Returns a row for each scope name and each of its dotted parents, parents first.

    Columns: module, depth, entries, wall_ms (null for a parent that is no scope itself), and
    calls, ms and self_ms of oneDNN executions, where the first two include the children.
    """
    scopes = trace.scopes.filter(pl.col("kind") == "scope").drop_nulls("start")
    execs, total = trace.execs, (pl.len(), pl.col("ms").sum())
    walls = scopes.group_by("name").agg(total).rows_by_key("name", unique=True)
    own = execs.group_by(modules_of(trace, execs)).agg(total).rows_by_key("module", unique=True)
    children: dict[str, list[str]] = {}
    for name, parent in (_parents(scopes) | {n: "" for n in _UNNAMED if n in own}).items():
        children.setdefault(parent, []).append(name)

    def rows(name: str, depth: int) -> list[_Row]:
        below = [rows(child, depth + 1) for child in children.get(name, ()) if child]
        entries, wall_ms = walls.get(name, (0, None))
        calls, self_ms = own.get(name, (0, 0.0))
        calls += sum(child[0].calls for child in below)
        ms = self_ms + sum(child[0].ms for child in below)
        return [_Row(name, depth, entries, wall_ms, calls, ms, self_ms), *chain(*below)]

    types = (pl.String, pl.Int32, pl.Int64, pl.Float64, pl.Int64, pl.Float64, pl.Float64)
    return pl.DataFrame(rows("", -1)[1:], dict(zip(_Row._fields, types, strict=True)), orient="row")
