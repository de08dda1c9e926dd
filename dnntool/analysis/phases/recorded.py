"""Takes the loops of a recorded run from its steps."""

import polars as pl

from dnntool.analysis.phases.loop import Loop
from dnntool.analysis.steps.intervals import instant, rows_at
from dnntool.analysis.steps.overview import ranked_kinds
from dnntool.analysis.steps.parts import anatomy, has_steps
from dnntool.analysis.steps.recorded import selected_steps
from dnntool.trace import Trace
from dnntool.trace.tables import collected


def recorded_loops(trace: Trace, calls: pl.DataFrame) -> list[Loop]:
    """Returns a loop for each source in which a recorded kind of step repeats."""
    if not has_steps(trace):
        return []
    # Thousands of ranks may have steps, so each query covers all sources.
    steps = selected_steps(trace, anatomy(trace).steps)
    main, loops = _main_steps(steps)
    if loops.is_empty():
        return []
    start, line, since = pl.col("start"), pl.col("line"), pl.col("since")
    of_source = loops["first", "since", "until"][_rows_by_source(loops, len(trace.sources))]
    calls = calls.hstack(of_source[calls["source"]]).drop_nulls("since")
    steps = steps.hstack(of_source["since",][steps["source"]])
    in_run = start.is_between("first", "until")
    by_source = calls.lazy().group_by("source")
    of_calls = by_source.agg(
        first_call=pl.when(in_run).then(line).min(),
        last_call=pl.when(in_run).then(line).max(),
        early_call=pl.when(start < since).then(line).max(),
    )
    # Steps with no call of oneDNN are placed by their own lines.
    of_steps = steps.group_by("source").agg(
        last_step=line.max(), early_step=line.filter(start < since).max()
    )
    usual = _usual_steps(calls.filter(in_run, start >= since), main.filter(~pl.col("is_warm_up")))
    for found in collected(of_calls, calls), of_steps, usual:
        loops = loops.join(found, on="source", how="left", maintain_order="left")
    rows = loops.select(
        "source",
        "iterations",
        "warmup_iterations",
        order=pl.lit("recorded"),
        period=pl.col("period").fill_null(0).round().cast(pl.Int64),
        iteration_ms=pl.col("ms").fill_null(0),
        first_line=pl.coalesce("first_call", "first_step"),
        steady_line=pl.max_horizontal("early_call", "early_step", 0) + 1,
        last_line=pl.max_horizontal("last_call", "last_step"),
        steady_start="since",
    )
    return [Loop(**row) for row in rows.to_dicts()]


def _main_steps(steps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the main kind of step in each source's first process, and a row for each loop."""
    kinds = ranked_kinds(steps, "source").unique("source", keep="first")
    main = steps.join(kinds, on=["source", "step"], how="semi", maintain_order="left")
    main = main.filter(pl.col("process") == pl.first("process").over("source"))
    loops = main.group_by("source", maintain_order=True).agg(
        iterations=pl.len(),
        warmup_iterations=pl.sum("is_warm_up"),
        first=pl.first("start"),
        first_step=pl.first("line"),
        since=pl.col("start").filter(~pl.col("is_warm_up")).first(),
    )
    ends = steps.group_by("source").agg(until=pl.max("end"))
    loops = loops.filter(pl.col("iterations") > 1).drop_nulls("since")
    return main, loops.join(ends, on="source", maintain_order="left")


def _rows_by_source(loops: pl.DataFrame, sources: int) -> pl.Series:
    rows = {source: row for row, source in enumerate(loops["source"])}
    return pl.Series([rows.get(source) for source in range(sources)], dtype=pl.UInt32)


def _usual_steps(calls: pl.DataFrame, steady: pl.DataFrame) -> pl.DataFrame:
    """Returns each source's median `period` and `ms`, over the `steady` steps that have calls."""
    place = instant(pl.col("source"))
    starts = steady.select(place).with_row_index("row")
    nth = rows_at(starts, calls.select(place).to_series())
    # A graph whose primitives are logged too has no time of its own.
    is_counted = pl.col("is_exec") | ~pl.col("is_exec").any().over("source")
    each = calls.lazy().select("source", "start", "is_exec", pl.col("ms") * is_counted, nth)
    inside = each.filter(pl.col("start") < steady["end"][nth]).group_by("source", "row")
    totals = collected(inside.agg(pl.sum("ms"), period=pl.sum("is_exec")), calls)
    return totals.group_by("source").agg(pl.median("period", "ms"))
