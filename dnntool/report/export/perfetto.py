"""Writes Chrome trace JSON for Perfetto. Each source is a process, and each lane a thread."""

import json
from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO

import polars as pl

from dnntool.analysis.steps.mkl_times import mkl_times
from dnntool.analysis.timeline import is_timed, with_offsets
from dnntool.report.export.lanes import with_lanes
from dnntool.report.export.spans import json_members, spans
from dnntool.report.style import counted
from dnntool.report.text.summary import describe_header
from dnntool.trace import Trace, tables

# An interval may nest within one of a lower rank. Steps, scopes and operators have rank 0.
_RANKS = {
    "graph_exec": 1, "graph_compile": 1, "graph_op": 2, "exec": 3, "create": 3,
    "create_nested": 4, "external": 4, "ukernel": 4, "mkl": 3,
}  # fmt: skip
_DETAILS = ("impl", "problem", "prop", "mds", "attrs", "aux")
_ROWS_AT_ONCE = 20_000
_COMFORTABLE_EVENTS = 1_000_000
_COLUMNS = ("source", "thread", "offset", "ms", "rank", "op", "cache", "line", "label")


def write_perfetto(trace: Trace, stream: BinaryIO) -> tuple[str, ...]:
    scopes, calls = spans(trace), _placed_calls(trace)
    origin = pl.concat([calls["start"], scopes["start"]]).min() or 0.0
    labels, rows = _labels(trace, scopes), _intervals(calls, trace, scopes, origin)  # type: ignore[arg-type]
    header = json.dumps({"displayTimeUnit": "ms", "otherData": {"first_timestamp_ms": origin}})
    names = [
        _named("process_name", pid, 0, f"{source.name} · {describe_header(source.header)}")
        for pid, source in enumerate(trace.sources, 1)
    ]
    stream.write(f'{header[:-1]}, "traceEvents": [\n{",".join(names)}'.encode())
    main_track = "steps" if "step" in scopes["kind"] else "oneDNN"
    next_tid = len(trace.sources) + 1  # Perfetto wants no two threads with one number
    for (source, thread), track in rows.group_by("source", "thread", maintain_order=True):
        track = with_lanes(track)
        count = track["lane"].n_unique()
        for lane in range(count):
            name = f"scopes of thread {thread}" if thread else main_track
            name += f", lane {lane + 1}" if count > 1 else ""
            stream.write(f",\n{_named('thread_name', source + 1, next_tid + lane, name)}".encode())
        _write_slices(track, labels, next_tid, stream)
        next_tid += count
    stream.write("".join([*_messages(trace, origin), "\n]}\n"]).encode())  # type: ignore[arg-type]
    return tuple(_notes(trace, calls))


def _placed_calls(trace: Trace) -> pl.DataFrame:
    """Returns the events that have a place in time, with their `offset` and `thread`."""
    is_mkl, thread = pl.col("op").is_in(tables.MKL_OPS), pl.lit("", pl.Categorical)
    if not (is_timed(trace) and "mkl" in trace.signatures["component"]):
        calls = with_offsets(trace).events
        return calls.filter(pl.col("op") != "mkl_parallel").with_columns(thread=thread)
    others = with_offsets(trace.but(events=trace.events.filter(~is_mkl), selected_from=trace.whole))
    of_mkl = trace.events.filter(is_mkl).drop("start", "ms")
    of_mkl = of_mkl.join(mkl_times(trace), on=["source", "line"], maintain_order="left")
    of_mkl = of_mkl.with_columns(pl.col("thread").cast(pl.Categorical))
    return pl.concat([others.events.with_columns(thread=thread), of_mkl], how="diagonal")


def _notes(trace: Trace, calls: pl.DataFrame) -> Iterator[str]:
    if left_out := trace.events.height - calls.height:
        yield (
            f"left out {counted(left_out, 'call')} of MKL that ran in other threads or in no "
            "known operator: MKL logs no timestamp"
        )
    if calls["start"].null_count():
        yield (
            "calls with no timestamp are laid end to end, so gaps and overlaps do not show; "
            "record with `dnntool run` or ONEDNN_VERBOSE_TIMESTAMP=1"
        )
    if trace.events.height > _COMFORTABLE_EVENTS:
        count = trace.events.height
        yield f"{count:,} events may be too many for a browser; --since and --until take a part"


def _named(what: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}})


def _labels(trace: Trace, scopes: pl.DataFrame) -> pl.DataFrame:
    """Returns the JSON name and arguments of each signature, followed by those of each scope."""
    name = pl.when(pl.col("component") == "mkl").then("impl").otherwise("kind")
    of_calls = trace.signatures.select(
        name=json_members(name.alias("name")),
        args=json_members(pl.col("sig").alias("id"), *_DETAILS),
    )
    return pl.concat([of_calls, scopes.select(name=json_members("name"), args="args")])


def _intervals(
    calls: pl.DataFrame, trace: Trace, scopes: pl.DataFrame, origin: float
) -> pl.DataFrame:
    ms, offset = pl.col("ms"), pl.col("offset")
    rank = pl.col("op").replace_strict(_RANKS, return_dtype=pl.Int8)
    # With no timestamp, a graph line is placed where it was printed: after what it contains.
    guessed = pl.when(rank < _RANKS["exec"]).then((offset - ms).clip(0)).otherwise(offset)
    # oneDNN logs no thread, so its calls go under the scopes only where one thread has any.
    own = pl.when(pl.col("kind") != "wall").then("thread")
    threads = scopes.group_by("source").agg(count=own.drop_nulls().n_unique())
    has_several = pl.col("source").is_in(threads.filter(pl.col("count") > 1)["source"].implode())
    calls = calls.with_columns(
        pl.col("op").cast(pl.Categorical),
        offset=pl.coalesce(pl.col("start") - origin, guessed, 0.0),
        thread=pl.when(has_several).then("thread").otherwise(pl.lit("", pl.Categorical)),
        rank=rank,
        label="sig",
    )
    thread = pl.when(has_several).then(own).fill_null("")
    scopes = scopes.with_row_index("label", trace.signatures.height).with_columns(
        offset=pl.col("start") - origin,
        thread=thread.cast(pl.Categorical),
        rank=pl.lit(0, pl.Int8),
        op=pl.col("kind").cast(pl.Categorical),
        cache=pl.lit(None, trace.events.schema["cache"]),
    )
    rows = pl.concat([calls.select(_COLUMNS), scopes.select(_COLUMNS)])
    first, length = (
        (t * 1e6).round().cast(pl.Int64, strict=False).fill_null(0) for t in (offset, ms)
    )
    return rows.with_columns(first=first, last=first + length.clip(0)).drop("offset", "ms")


def _write_slices(
    rows: pl.DataFrame, labels: pl.DataFrame, first_tid: int, stream: BinaryIO
) -> None:
    """Writes one track. Text that repeats is made once, and the CSV writer adds the numbers."""
    style = pl.col("label").cast(pl.Int64)
    for column in ("op", "cache", "lane"):  # one number for each combination of the four
        code = (pl.col(column).to_physical().cast(pl.Int64) + 1).fill_null(0)
        style = style * (code.max() + 1) + code
    rows = rows.with_columns(
        style=style, ts=pl.col("first") / 1e3, dur=(pl.col("last") - pl.col("first")) / 1e3
    )
    styles = rows[rows["style"].arg_unique()].sort("style")
    texts = _around_numbers(styles.hstack(labels[styles["label"]]), first_tid)
    rows = rows.select("ts", "dur", "line", at=styles["style"].search_sorted(rows["style"]))
    for part in rows.iter_slices(_ROWS_AT_ONCE):
        head, between, args, tail = (column[part["at"]] for column in texts.get_columns())
        columns = [head, part["ts"], between, part["dur"], args, part["line"], tail]
        pl.DataFrame(columns).write_csv(
            text := BytesIO(),
            include_header=False,
            separator=" ",
            quote_style="never",
            line_terminator="",
        )
        stream.write(text.getbuffer())


def _around_numbers(rows: pl.DataFrame, first_tid: int) -> pl.DataFrame:
    """Returns each event's text before its start, its duration and its line, and after them."""
    is_creation = pl.col("op").is_in(["create", "create_nested", "graph_compile"])
    name = pl.col("name")
    head = pl.concat_str(
        pl.lit(',\n{"ph":"X",'),
        pl.when(is_creation)
        .then(name.str.replace(':"', ':"create ', literal=True))
        .otherwise(name),
        pl.format(',"cat":"{}","pid":{}', "op", pl.col("source") + 1),
        pl.format(',"tid":{},"ts":', pl.col("lane") + first_tid),
    )
    return rows.select(
        head=head,
        between=pl.lit(',"dur":'),
        args=',"args":{' + pl.col("args") + ',"line":',
        tail=pl.format(',"cache":"{}"', "cache").fill_null("") + "}}",
    )


def _messages(trace: Trace, origin: float) -> Iterator[str]:
    shown = trace.messages.filter(pl.col("level").is_in(["error", "warning", "check"]))
    for row in shown.drop_nulls("start").iter_rows(named=True):
        place = {"pid": row["source"] + 1, "tid": 0, "ts": max(row["start"] - origin, 0) * 1e3}
        args = {"text": row["text"], "line": row["line"]}
        yield ",\n" + json.dumps({"ph": "i", "s": "p", "name": row["level"], **place, "args": args})
