"""Turns bytes into a Trace. A file, a pipe and a growing log all come through here."""

from __future__ import annotations

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import polars as pl

from dnntool.errors import DnntoolError
from dnntool.trace import tables
from dnntool.trace.cut import MARKER_TAIL, Block, cut_block, cut_lines
from dnntool.trace.dictionary import Dictionary
from dnntool.trace.mend import mended
from dnntool.trace.sources import describe_sources, tidy_tag
from dnntool.trace.trace import Trace

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 32 << 20
_MAX_QUOTED_CHARS = 2000
_SMALL_PART_ROWS = 20_000  # thousands of tiny parts would slow every query
_WORKERS = min(os.cpu_count() or 1, 6)
_SCHEMAS = {
    "events": tables.EVENTS,
    "rejections": tables.REJECTIONS,
    "messages": tables.MESSAGES,
    "scopes": tables.SCOPES,
}


class LineTooLong(DnntoolError):
    pass


class _Job(NamedTuple):
    path: str
    block: Future[Block]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_WORKERS, thread_name_prefix="dnntool-read")


class LogReader:
    """Call `start` for each file, `feed` with its bytes in pieces of any size, then `trace`.

    Blocks are cut by content alone, so how the bytes arrive does not affect the result.
    Not thread-safe: feed and take snapshots from one thread, or under one lock.
    """

    def __init__(self, path: str = "<text>", block_bytes: int = BLOCK_BYTES) -> None:
        self._block_bytes = block_bytes
        self._dictionary = Dictionary()
        self._origins: dict[tuple[str, str], int] = {}
        self._lines_read: dict[str, int] = {}
        self._parts: dict[str, list[pl.DataFrame]] = {name: [] for name in _SCHEMAS}
        self._jobs: deque[_Job] = deque()
        self._path = path
        self._pending = bytearray(b"\n")  # starts at a line break

    def start(self, path: str) -> None:
        """Ends the current file. Starting a path again continues its line numbers."""
        if len(self._pending) > 1:
            self._submit(len(self._pending) - self._pending.endswith(b"\n"))
        self._path, self._pending = path, bytearray(b"\n")

    def feed(self, data: bytes) -> None:
        # Records are ASCII, so this also reads UTF-16 and UTF-32, even mixed into a UTF-8 file.
        self._pending += data.replace(b"\0", b"") if b"\0" in data else data
        while end := self._block_end():
            self._submit(end)

    def trace(self, *, finished: bool = True) -> Trace:
        """All that was fed. Unless `finished`, a last line with no line break is left for later."""
        while self._jobs:
            self._commit()
        end = len(self._pending) if finished else self._pending.rfind(b"\n")
        parts = {name: list(frames) for name, frames in self._parts.items()}
        if end > 1:
            for name, frame in self._tables(self._path, cut_block(bytes(self._pending[:end]))):
                parts[name].append(frame)
        frames = {
            name: pl.concat(parts[name], rechunk=False) if parts[name] else schema.to_frame()
            for name, schema in _SCHEMAS.items()
        }
        return Trace(
            signatures=self._dictionary.signatures.frame(),
            reasons=self._dictionary.reasons.frame(),
            sources=describe_sources(list(self._origins), frames["messages"]),
            **frames,  # type: ignore[arg-type]
        )

    def _block_end(self) -> int:
        """The line break before a record, so that a wrapped record stays in one block."""
        pending, size = self._pending, self._block_bytes
        if len(pending) < size + size // 8:  # no block so small that it shows no wrap width
            return 0
        end = pending.rfind(b"\n", 0, max(pending.rfind(MARKER_TAIL.encode(), 0, size), 0))
        if end < 1:
            end = pending.find(b"\n", size, MAX_LINE_BYTES)
        if end < 1 and len(pending) > MAX_LINE_BYTES:
            end = pending.rfind(b"\n", 0, size)
            if end < 1:
                self._pending = bytearray(b"\n")
                raise LineTooLong(
                    f"{self._path} has a line longer than {MAX_LINE_BYTES >> 20} MiB; "
                    "it does not look like a log"
                )
        return max(end, 0)

    def _submit(self, end: int) -> None:
        data = bytes(memoryview(self._pending)[:end])
        del self._pending[:end]
        self._jobs.append(_Job(self._path, _pool().submit(cut_block, data)))
        if len(self._jobs) > _WORKERS:
            self._commit()

    def _commit(self) -> None:
        path, job = self._jobs.popleft()
        block = job.result()
        for name, frame in self._tables(path, block):
            parts = self._parts[name]
            if parts and parts[-1].height + frame.height < _SMALL_PART_ROWS:
                frame = pl.concat([parts.pop(), frame], rechunk=True)
            parts.append(frame)
        self._lines_read[path] = self._lines_read.get(path, 0) + len(block.lines) - 1

    def _tables(self, path: str, block: Block) -> list[tuple[str, pl.DataFrame]]:
        if block.rows.is_empty():
            return []
        rows = self._looked_up(block.rows)
        if (fixed := mended(block.lines, rows)) is not None:
            redone = self._looked_up(cut_lines(fixed["text"]))
            redone = redone.with_columns(line=fixed["line"][redone["line"]])
            kept = rows.join(fixed, on="line", how="anti")
            rows = pl.concat([kept, redone]).sort("line", maintain_order=True)
        rows = rows.with_columns(
            ms=_milliseconds(rows),
            line=rows["line"] + self._lines_read.get(path, 0),
            source=self._sources(path, rows["tag"]),
        )
        return [
            (name, self._table(name, rows.drop("key", "tag")))
            for name in rows["table"].unique()
            if name in _SCHEMAS
        ]

    def _looked_up(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.hstack(self._dictionary.look_up(rows["key"]))

    def _sources(self, path: str, tags: pl.Series) -> pl.Series:
        def number(tag: str | None) -> int:
            return self._origins.setdefault((path, tidy_tag(tag or "")), len(self._origins))

        if tags.null_count() == len(tags):
            return pl.repeat(number(None), len(tags), dtype=pl.UInt32, eager=True)
        tags = tags.fill_null("")
        numbers = {tag: number(tag) for tag in tags.unique(maintain_order=True)}
        return tags.replace_strict(numbers, return_dtype=pl.UInt32)

    def _table(self, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.filter(rows["table"] == name)
        if name == "messages":
            text = self._dictionary.texts.frame()["text"][rows["ref"]]
            if rows["time"].null_count() < rows.height:  # what was cut off was no time
                whole = text.str.strip_suffix(",") + "," + rows["time"]
                text = whole.fill_null(text)
            rows = rows.with_columns(text=text.str.head(_MAX_QUOTED_CHARS))
        elif name == "scopes":
            names = self._dictionary.scopes.frame()[rows["ref"]]
            rows = rows.with_columns(kind=names["kind"], name=names["problem"], thread=names["aux"])
        else:
            rows = rows.rename({"ref": "sig" if name == "events" else "reason"})
        return rows.select(_SCHEMAS[name].names())


def _milliseconds(rows: pl.DataFrame) -> pl.Series:
    time = rows["time"]
    if rows["whole_ms"].null_count() < rows.height:
        time = (rows["whole_ms"].cast(pl.String) + "." + time).fill_null(time)
    ms = time.cast(pl.Float64, strict=False)
    return ms if rows["ms"].null_count() == rows.height else rows["ms"].fill_null(ms)
