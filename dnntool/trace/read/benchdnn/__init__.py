"""Reads benchdnn command lines and batch files as a Trace of problems that have not run yet."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from dnntool.errors import DnntoolError
from dnntool.model import Problem
from dnntool.model.benchdnn import DRIVERS
from dnntool.model.impl import ASKED
from dnntool.trace import tables
from dnntool.trace.read.benchdnn.batch import Batch, Entry, driver_of
from dnntool.trace.read.benchdnn.words import Words
from dnntool.trace.read.files import read_text
from dnntool.trace.sources import describe_sources
from dnntool.trace.trace import Trace

MAX_PROBLEMS = 200_000
# The `prop` of what could not be read. Its `aux` is the reason, and its `problem` the command.
NOT_READ = "not_read"


def read_benchdnn(
    commands: Iterable[str] = (), files: Iterable[str | os.PathLike[str]] = ()
) -> Trace:
    """Return a Trace with a signature for each distinct problem, in the order of the input.

    Its implementation is `ASKED`. Each time that it is listed is an execution of 0 ms, which
    counts as often as its name says. `skipped` names the options that were not applied.
    """
    words = Words()
    inputs = [(Batch(), words.of_command(text)) for text in commands]
    inputs += [(Batch(driver_of(Path(file))), words.of_file(Path(file))) for file in files]
    entries, count = [], 0
    for batch, its_words in inputs:
        for entry in batch.entries(its_words):
            entries.append(entry)
            if (count := count + len(entry)) > MAX_PROBLEMS:
                raise DnntoolError(
                    f"the batch has over {MAX_PROBLEMS:,} problems by {entry.word.path}:"
                    f"{entry.word.line}; run the files that it includes, or shorten its lists"
                )
    trace = _as_trace(entries)
    if trace.events.is_empty():
        raise DnntoolError(
            "the benchdnn input has no problem: it needs a descriptor, as in --matmul 8x16:16x4, "
            "that passes any --match"
        )
    return trace.but(skipped=tuple({note: None for batch, _ in inputs for note in batch.notes}))


def _as_trace(entries: list[Entry]) -> Trace:
    signatures: dict[tuple[str, ...], int] = {}
    sources: dict[str, int] = {}
    events = []
    for entry in entries:
        source = sources.setdefault(entry.word.path, len(sources))
        for command, problem in entry.problems():
            if isinstance(problem, Problem):
                kind, *fields = problem.fields
            else:
                kind = DRIVERS[entry.driver].name if entry.driver in DRIVERS else entry.driver
                fields = [NOT_READ, "", "", str(problem), command]
            row = "primitive", entry.engine, kind, ASKED, *fields, ""
            sig = signatures.setdefault(row, len(signatures))
            events.append((sig, "exec", None, 0.0, None, entry.word.line, source, entry.repeats))
    empty = read_text("")
    rows = [(sig, *row) for row, sig in signatures.items()]
    schema = [*tables.EVENTS.items(), (tables.REPEATS, pl.UInt32())]
    return empty.but(
        signatures=pl.DataFrame(rows, empty.signatures.schema, orient="row"),
        events=pl.DataFrame(events, schema, orient="row"),
        sources=describe_sources([(path, "") for path in sources], empty.messages),
    )
