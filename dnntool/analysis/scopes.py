"""Which named region, such as a PyTorch module, each event ran in."""

import polars as pl

from dnntool.trace import Trace

NO_MODULE = "(none)"
AMBIGUOUS = "(ambiguous)"


def has_scopes(trace: Trace) -> bool:
    return bool((trace.scopes["kind"] == "scope").any())


def _stretches(scopes: pl.DataFrame) -> pl.DataFrame:
    """From `start` on, until the next row of its source, events belong to `module`.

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
    # The sum of the numbers of the busy threads is the number of the only one, if there is one.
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
    """The innermost scope of each of `events`, or NO_MODULE or AMBIGUOUS."""
    if not has_scopes(trace):
        return pl.repeat(NO_MODULE, events.height, eager=True).alias("module")
    stretches = _stretches(trace.scopes.filter(pl.col("kind") == "scope").drop_nulls("start"))
    middle = pl.col("start") + pl.col("ms").fill_null(0) / 2  # safe from rounding at the edges
    timed = events.select("source", start=middle).with_row_index().drop_nulls().sort("start")
    found = timed.join_asof(stretches, on="start", by="source", check_sortedness=False)
    position = pl.repeat(None, events.height, dtype=pl.UInt32, eager=True)
    position.scatter(found["index"], pl.int_range(found.height, dtype=pl.UInt32, eager=True))
    return found["module"].gather(position).fill_null(NO_MODULE)


def module_tree(trace: Trace) -> pl.DataFrame:
    """A row for each scope name and each of its dotted parents, parents first.

    Columns: module, depth, entries, wall_ms (null for a parent that is no scope itself), and
    calls, ms and self_ms of oneDNN executions, where the first two include the children.
    """
    scopes = trace.scopes.filter(pl.col("kind") == "scope").sort("start", -pl.col("ms"))
    walls = scopes.group_by("name", maintain_order=True).agg(pl.len(), pl.col("ms").sum())
    execs = trace.execs
    own = execs.group_by(modules_of(trace, execs)).agg(pl.len(), pl.col("ms").sum())
    rows: dict[str, dict[str, object]] = {}
    order: dict[str, tuple[int, ...]] = {}

    def lineage(name: str) -> list[str]:
        parts = name.split(".")
        names = [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        for depth, known in enumerate(names):
            if known not in rows:
                order[known] = (*(order[names[depth - 1]] if depth else ()), len(rows))
                rows[known] = {"module": known, "depth": depth, "entries": 0}
        return names

    for name, entries, wall_ms in walls.rows():
        rows[lineage(name)[-1]].update(entries=entries, wall_ms=wall_ms)
    totals: dict[str, tuple[int, float]] = {}
    for name, calls, ms in own.sort("module").rows():
        for known in lineage(name):
            before = totals.get(known, (0, 0.0))
            totals[known] = (before[0] + calls, before[1] + ms)
        rows[name]["self_ms"] = ms
    for name, (calls, ms) in totals.items():
        rows[name].update(calls=calls, ms=ms)
    schema = {"module": pl.String, "depth": pl.Int32, "entries": pl.Int64, "wall_ms": pl.Float64}
    schema |= {"calls": pl.Int64, "ms": pl.Float64, "self_ms": pl.Float64}
    frame = pl.DataFrame([rows[name] for name in sorted(rows, key=order.__getitem__)], schema)
    return frame.with_columns(pl.col("calls", "ms", "self_ms").fill_null(0))
