"""Decides which of the spans that a recording offers are the program's steps."""

import polars as pl

from dnntool.analysis.steps.intervals import instant, rows_at, with_lanes
from dnntool.trace import Trace
from dnntool.trace.formats.own_writer import COLD_SAMPLE
from dnntool.trace.remembered import once_per_trace

_SLOW_FACTOR = 1.5  # a leading step this far above the median is still warming up
ROUNDING_MS = 0.002  # timestamps near 2e12 ms are only this exact
_THREAD = ("source", "thread")
_TITLES = {
    "prefill": "{} prefill",
    "decode": "{} decode",
    "backward": "{} forward and backward",
    "training": "training with {}",
}

_start, _end, _kind, _lane = map(pl.col, ("start", "end", "kind", "lane"))


@once_per_trace
def samples(trace: Trace) -> pl.DataFrame:
    """Returns the stretches in which layers were recorded.

    The columns are source, thread, start, end, first_line, line, settings and has_operators.
    """
    marks = trace.scopes.filter(_kind.is_in(["sampling", "sample"])).drop_nulls(["start", "ms"])
    first_line = pl.when(_kind == "sampling").then("line").forward_fill().over(_THREAD)
    return (
        marks.with_columns(first_line=first_line.fill_null(0), end=_start + pl.col("ms"))
        .filter(kind="sample")
        .select(*_THREAD, "start", "end", "first_line", "line", settings="name")
        .with_columns(has_operators=pl.col("settings").str.contains("operators:1", literal=True))
    )


def all_steps(trace: Trace) -> pl.DataFrame:
    """Returns a row for each step of the whole run, by source and start.

    Beside the columns of `Trace.steps` it has `end`, `step` (the title of its kind of step),
    `process`, `gap_ms` (since the step before), `is_warm_up` and `is_sampled`.
    """
    whole = trace.whole
    spans = whole.steps.drop_nulls(["start", "ms"]).with_columns(end=_start + pl.col("ms"))
    spans, sampled = with_lanes(spans, samples(whole).filter("has_operators"))
    steps = _outermost(_without_containers(_titled(_outer_first(spans))))
    steps = steps.with_columns(
        process=pl.col("thread").str.splitn("/", 2).struct[0],
        gap_ms=pl.when(_lane == _lane.shift()).then(_start - _end.shift()).clip(0),
    )
    steps = steps.with_columns(_are_sampled(steps, sampled)).drop("lane")
    return _with_warm_up(steps[steps.select(instant(pl.col("source")).arg_sort()).to_series()])


def _outer_first(spans: pl.DataFrame) -> pl.DataFrame:
    """Sorts spans by lane and start. Of those that start together, the outer comes first."""
    instants = spans.select(instant(_lane)).to_series()
    order = instants.arg_sort()
    if (instants[order].diff() != 0).all():  # as usual, and then one key is enough
        return spans[order]
    return spans.sort("lane", "start", "end", "line", descending=[False, False, True, True])


def selected_steps(trace: Trace, steps: pl.DataFrame) -> pl.DataFrame:
    """Returns the rows of `all_steps` in the selected sources and time."""
    selection = trace.selection
    for term in selection.terms:
        if term.field == "source":
            steps = steps.filter(term.in_sources(trace.sources)[steps["source"]] != term.is_negated)
        elif term.field == "step":
            steps = steps.filter(term.in_values(steps["step"]) != term.is_negated)
    if selection.span and steps.height:
        steps = steps.filter((_start - trace.origin).is_between(*selection.span, closed="left"))
    return steps.filter(~pl.col("is_warm_up")) if selection.steady else steps


def _titled(spans: pl.DataFrame) -> pl.DataFrame:
    name = pl.col("name")
    if "decode" in spans["kind"]:
        is_prefill = (_kind == "model") & (_kind == "decode").any().over("name")
        spans = spans.with_columns(
            kind=pl.when(is_prefill).then(pl.lit("prefill")).otherwise(_kind)
        )
    kinds = set(spans["kind"].unique())
    titles = [pl.when(_kind == k).then(pl.format(_TITLES[k], name)) for k in kinds & _TITLES.keys()]
    if kinds - {"model", *_TITLES} and spans["name"].n_unique() > 2:
        # Scopes such as `batch 1` and `batch 2`, each entered once, are steps of one kind.
        stem = name.str.replace_all(r"[0-9]+", "N")
        is_numbered = (pl.len().over("lane", "name") == 1) & (name.n_unique().over(stem) > 2)
        titles.append(pl.when(is_numbered, _kind != "model").then(stem))
    return spans.with_columns(step=pl.coalesce(*titles, name))


def _is_outermost() -> pl.Expr:
    return (_end > _end.cum_max().shift() + ROUNDING_MS).over("lane").fill_null(True)


def _outermost(spans: pl.DataFrame) -> pl.DataFrame:
    return spans.filter(_is_outermost())


def _without_containers(spans: pl.DataFrame) -> pl.DataFrame:
    """Drops scopes that hold a run of steps: `main` entered once, or `epoch` around training."""
    while "scope" in spans["kind"]:
        marked = spans.with_columns(is_outer=_is_outermost())
        marked = marked.with_columns(outer=pl.col("is_outer").cum_sum())
        repeats = pl.len().over("outer", "step")
        marked = marked.with_columns(repeats=pl.when(~pl.col("is_outer")).then(repeats))
        has_run = (pl.col("repeats") > 1).any().over("outer")
        has_updates = ((pl.col("repeats") > 1) & (_kind == "training")).any().over("outer")
        is_once = pl.len().over("lane", "step") == 1
        is_container = pl.col("is_outer") & (_kind == "scope") & (has_run & is_once | has_updates)
        containers = marked.filter(is_container).select("step", "kind").unique()
        if containers.is_empty():
            break
        spans = spans.join(containers, on=["step", "kind"], how="anti", maintain_order="left")
    return spans


def _with_warm_up(steps: pl.DataFrame) -> pl.DataFrame:
    """The first step of a kind is warm-up, and so are slow ones after it, up to a quarter."""
    alike, ms = ("source", "process", "step"), pl.col("ms")
    number = pl.int_range(pl.len())
    factor = _SLOW_FACTOR + pl.col("is_sampled") * (COLD_SAMPLE - _SLOW_FACTOR)
    is_slow = (number == 0) | ((ms > factor * ms.slice(1).median()) & (number <= pl.len() // 4))
    is_leading = is_slow.fill_null(False).cast(pl.UInt8).cum_min().cast(pl.Boolean)
    return steps.with_columns(is_warm_up=(is_leading & (pl.len() > 1)).over(alike))


def _are_sampled(steps: pl.DataFrame, sampled: pl.DataFrame) -> pl.Series:
    """Tells whether the last sample that begins before the end of each step reaches into it."""
    windows = sampled.select(instant(_lane), "lane", "end").sort("instant").with_row_index("row")
    latest = windows["lane", "end"][
        rows_at(windows, steps.select(instant(_lane, _end)).to_series())
    ]
    reaches = (latest["lane"] == steps["lane"]) & (latest["end"] > steps["start"] + ROUNDING_MS)
    return reaches.fill_null(False).alias("is_sampled")


@once_per_trace
def thinned_from(trace: Trace) -> float | None:
    """Returns the time from which oneDNN logged only in samples, if the run was that long."""
    return trace.whole.scopes.filter(kind="thinned").select(_start.min()).item()
