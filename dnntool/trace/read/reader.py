"""Turns bytes into a Trace. A file, a pipe and a growing log all come through here."""

import copy
import io
from collections.abc import Callable

import polars as pl

from dnntool.trace.formats.fields import TIME
from dnntool.trace.formats.markers import tidy_tag
from dnntool.trace.formats.old_nested import with_nested_creates
from dnntool.trace.read.blocks import BLOCK_BYTES, Blocks
from dnntool.trace.read.cut import Block, cut_block, cut_lines
from dnntool.trace.read.dictionary import Dictionary, Numbering
from dnntool.trace.read.gpu_queue import in_device_time
from dnntool.trace.read.in_order import process_in_order
from dnntool.trace.read.mend import mended
from dnntool.trace.read.timestamps import rounded
from dnntool.trace.sources import describe_sources
from dnntool.trace.tables import SCHEMAS
from dnntool.trace.trace import Trace

_LINE_NUMBER = r"^(?:Z | *)\[?L?([0-9]{1,10})(?:\]|: )[: ]*"
_WITH_TEXT = {name for name, schema in SCHEMAS.items() if pl.String in schema.dtypes()}
_FROM_KEYS = ("op", "cache", "level")
_SMALL_PART_ROWS = 20_000  # thousands of tiny parts would slow every query
_MOST_CHUNKS = 32  # in one small part


class LogReader:
    """Call `start` for each file, `feed` with its bytes in pieces of any size, then `trace`.

    Blocks are cut by content alone, so how the bytes arrive does not affect the result.
    Not thread-safe: feed and take snapshots from one thread, or under one lock.
    """

    def __init__(self, path: str = "<text>", block_bytes: int = BLOCK_BYTES) -> None:
        self._dictionary = Dictionary()
        self._origins: dict[tuple[str, str], int] = {}
        self._lines_read: dict[str, int] = {}
        self._parts: dict[str, list[pl.DataFrame]] = {name: [] for name in SCHEMAS}
        self._is_numbered: dict[str, bool] = {}
        self._notes: dict[str, str] = {}
        self._path = path
        self._blocks = Blocks(block_bytes)

    def start(self, path: str) -> None:
        """Ends the current file. Starting a path again continues its line numbers."""
        rest = self._blocks.take_rest()
        if len(rest) > 1:
            self._add(cut_block(rest))
        self._path = path

    def feed(self, data: bytes) -> None:
        self.feed_from(io.BytesIO(data).readinto)

    def feed_from(self, read_into: Callable[[memoryview], int], threads: int = 1) -> None:
        """Calls `read_into` with a buffer to fill until it returns 0. This saves a copy.

        With several `threads`, any of them calls it, so it must not wait for input.
        """
        process_in_order(self._blocks.read(read_into, self._path), cut_block, self._add, threads)

    def trace(self, *, finished: bool = True) -> Trace:
        """Returns the Trace so far. Unless `finished`, an unterminated last line is left out."""
        rest = self._blocks.peek_rest(whole_lines=not finished)
        parts = {name: list(frames) for name, frames in self._parts.items()}
        reader = copy.copy(self)  # what the unfinished block shows may change as it grows
        reader._origins, reader._notes = dict(self._origins), dict(self._notes)
        reader._is_numbered = dict(self._is_numbered)
        if len(rest) > 1:
            for name, frame in reader._tables(self._path, cut_block(rest)):
                parts[name].append(frame)
        frames = {
            name: pl.concat(parts[name], rechunk=False) if parts[name] else schema.to_frame()
            for name, schema in SCHEMAS.items()
        }
        signatures = self._dictionary.texts["events"].frame()
        sources = describe_sources(list(reader._origins), frames["messages"])
        for correct in with_nested_creates, in_device_time:
            frames["events"] = correct(frames["events"], signatures, sources)
        return Trace(
            signatures=signatures,
            reasons=self._dictionary.texts["rejections"].frame(),
            sources=sources,
            skipped=tuple(reader._notes.values()),
            **frames,  # type: ignore[arg-type]
        )

    def _add(self, block: Block) -> None:
        path = self._path
        for name, frame in self._tables(path, block):
            parts = self._parts[name]
            if parts and parts[-1].height + frame.height < _SMALL_PART_ROWS:
                frame = parts.pop().vstack(frame)
            parts.append(frame.rechunk() if frame.n_chunks() > _MOST_CHUNKS else frame)
        self._lines_read[path] = self._lines_read.get(path, 0) + block.line_breaks

    def _tables(self, path: str, block: Block) -> list[tuple[str, pl.DataFrame]]:
        if block.rows.is_empty():
            return []
        rows = self._looked_up(block.rows)
        unmarked = block.line_count - 1 - rows.height
        is_tidy = unmarked == 0 or (unmarked == 1 and not block.lines()[-1])  # a file's last break
        is_tidy &= not rows["is_open"].any()
        if not (is_tidy or block.is_mended) and (fixed := mended(block.lines(), rows)) is not None:
            redone = self._looked_up(cut_lines(fixed["text"]))
            redone = redone.with_columns(line=fixed["line"][redone["line"]])
            kept = rows.join(fixed, on="line", how="anti")
            rows = pl.concat([kept, redone], how="diagonal").sort("line", maintain_order=True)
        line = rows["line"] if block.places is None else block.places[rows["line"]]
        changed = {
            "ms": self._milliseconds(rows),
            "line": line + self._lines_read.get(path, 0),
            "source": self._sources(path, rows),
        }
        if "stamp" in rows and (lost := rounded(rows)).height:
            changed["start"] = rows["start"].clone().scatter(lost["index"], None)
            self._note_rounding(path, lost, changed["line"])
        columns, table = rows.to_dict() | changed, rows["table"].to_physical()
        if table.min() == table.max():
            return [(rows["table"][0], self._table(rows["table"][0], columns, None))]
        is_in = {name: table == code for code, name in enumerate(SCHEMAS)}
        wanted = {name: flags.arg_true() for name, flags in is_in.items() if flags.any()}
        return [(name, self._table(name, columns, at)) for name, at in wanted.items()]

    def _note_rounding(self, path: str, lost: pl.DataFrame, lines: pl.Series) -> None:
        # oneDNN 2.7 to 3.1 round the timestamps of gemm_api themselves.
        lost = lost.filter(~pl.col("key").str.contains(",gemm_api,", literal=True))
        if lost.height and path not in self._notes:
            self._notes[path] = (
                f"{path}: its timestamps, which were rounded (line {lines[lost['index'][0]]} has "
                f"{lost['stamp'][0]}); use the original log, or import that column as text"
            )

    def _looked_up(self, rows: pl.DataFrame) -> pl.DataFrame:
        ids = self._dictionary.look_up(rows["key"])
        return rows.hstack([ids, *(self._dictionary.fact(f, ids) for f in ("table", "is_open"))])

    def _milliseconds(self, rows: pl.DataFrame) -> pl.Series:
        ms, ids = rows["ms"], rows["id"]
        if self._dictionary.has("whole_ms"):
            whole = self._dictionary.fact("whole_ms", ids)
            if whole.null_count() < len(whole):
                text = whole.cast(pl.String) + "." + rows["time"].str.extract(TIME.pattern)
                ms = text.cast(pl.Float64, strict=False).fill_null(ms)
        if self._dictionary.has("inner_ms"):
            inner = self._dictionary.fact("inner_ms", ids)
            ms = inner.zip_with(inner.is_not_null(), ms) if inner.null_count() < len(ms) else ms
        return ms

    def _sources(self, path: str, rows: pl.DataFrame) -> pl.Series:
        def number(tag: str) -> int:
            return self._origins.setdefault((path, tidy_tag(tag)), len(self._origins))

        if "tag" not in rows or rows["tag"].null_count() == rows.height:
            return pl.Series([number("")], dtype=pl.UInt32).new_from_index(0, rows.height)
        tags = rows["tag"].fill_null("")
        if path not in self._is_numbered:
            self._is_numbered[path] = _are_line_numbers(rows)
        if self._is_numbered[path]:
            tags = tags.str.replace(_LINE_NUMBER, "")
        ids, new = Numbering().number(tags)
        return pl.Series([number(tag) for tag in tags[new]], dtype=pl.UInt32)[ids]

    def _table(
        self, name: str, columns: dict[str, pl.Series], wanted: pl.Series | None
    ) -> pl.DataFrame:
        def pick(column: str) -> pl.Series:
            values = columns[column]
            if wanted is None:
                return values
            is_empty = values.null_count() == len(values)
            return values.new_from_index(0, len(wanted)) if is_empty else values[wanted]

        schema, ids = SCHEMAS[name], pick("id")
        ref = self._dictionary.fact("ref", ids)
        found = {"sig": ref, "reason": ref} | {c: pick(c) for c in schema if c in columns}
        found |= {c: self._dictionary.fact(c, ids) for c in _FROM_KEYS if c in schema}
        if name in _WITH_TEXT:
            found |= self._dictionary.texts[name].at(ref).to_dict()
        if name == "messages" and ((time := pick("time")) != "").any():
            whole = found["text"].str.strip_suffix(",") + "," + time  # what was cut was no time
            found["text"] = whole.zip_with(time.fill_null("") != "", found["text"])
        for column in schema.keys() - found.keys():
            found[column] = pl.Series([None], dtype=schema[column]).new_from_index(0, len(ref))
        return pl.DataFrame({column: found[column] for column in schema})


def _are_line_numbers(rows: pl.DataFrame) -> bool:
    """Tells whether the tags start with a number that only ever rises, which no rank does."""
    if not rows["tag"].drop_nulls().head(3).str.contains(_LINE_NUMBER).all():
        return False
    tags = rows["tag"].filter(rows["line"].is_first_distinct())
    numbers = tags.str.extract(_LINE_NUMBER).drop_nulls().cast(pl.Int64)
    return len(numbers) > 2 and bool((numbers.diff() > 0).all())
