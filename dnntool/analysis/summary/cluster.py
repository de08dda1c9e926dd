"""Reads many logs on a Dask cluster. Each worker reads files as a local run does."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from dnntool.analysis.coverage import Coverage, coverage
from dnntool.analysis.select import passing_calls, select
from dnntool.analysis.steps.attribution import field_of
from dnntool.analysis.steps.parts import Anatomy, anatomy, has_steps, set_anatomy
from dnntool.errors import DnntoolError
from dnntool.trace import Selection, Trace, tables
from dnntool.trace.condense import condensed, merged
from dnntool.trace.fields import PLACE_FIELDS
from dnntool.trace.read.files import STDIN, LogPath, Progress, find_logs, read_files, require_lines

_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60


class _Part(NamedTuple):
    """What a worker makes of one file."""

    trace: Trace
    is_empty: bool
    coverage: Coverage | None
    anatomy: Anatomy | None


def read_on_cluster(
    address: str, paths: Iterable[LogPath], selection: Selection, progress: Progress | None = None
) -> tuple[Trace, Coverage | None]:
    """Returns a filtered, condensed Trace, fit only for `summary` and `top`, and its coverage.

    The workers must see the files under the same absolute paths.
    """
    try:
        import distributed
    except ImportError as error:
        raise DnntoolError('--scheduler needs Dask: pip install ".[dask]"') from error
    files = find_logs(paths)
    if STDIN in files:
        raise DnntoolError("standard input cannot be read on a cluster")
    try:
        distributed.comm.resolve_address(address)  # a Client that fails on this hangs as it closes
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise DnntoolError(f"cannot reach a Dask scheduler at {address}: {error}") from error

    def on_each_file(task: Callable[..., Any], *arguments: Any) -> list[Any]:
        futures = [
            client.submit(task, os.path.abspath(file), is_named, *arguments, pure=False)
            for file, is_named in files.items()
        ]
        while waiting := [future for future in futures if not future.done()]:
            client.wait_for_workers(1, timeout=_NO_WORKER_SECONDS)
            if progress:
                progress(len(futures) - len(waiting), len(futures))
            try:
                distributed.wait(waiting, timeout=0.5)
            except TimeoutError:
                continue
        return list(client.gather(futures))

    with client:
        try:
            origin = None
            if selection.span:
                origin = min(filter(None, on_each_file(_first_timestamp)), default=None)
                if origin is None:
                    select(read_files({}), selection)  # says that a window needs timestamps
            # A source's name depends on the other files, so it is looked up after merging.
            local = selection.with_terms(lambda term: term.field != "source")
            parts = on_each_file(_reduce, local, origin)
        except DnntoolError:
            raise
        except Exception as error:  # whatever a worker or the connection raised
            raise DnntoolError(f"the cluster failed: {type(error).__name__}: {error}") from error
    return _combined(parts, list(files), selection)


def _first_timestamp(path: str, is_named: bool) -> Any:
    return read_files({path: is_named}).origin


def _reduce(path: str, is_named: bool, selection: Selection, origin: float | None) -> _Part:
    if not os.path.lexists(path):
        raise DnntoolError(f"a worker cannot see {path}; the logs must be on a shared file system")
    whole = read_files({path: is_named})
    if origin is not None:
        whole = whole.but(events=whole.events.with_columns(offset=pl.col("start") - origin))
    trace = select(whole, selection)
    known = anatomy(whole) if has_steps(whole) else None
    if known and selection.span:
        is_inside = (pl.col("start") - origin).is_between(*selection.span, closed="left")
        known = replace(known, steps=known.steps.filter(is_inside))
    events = trace.events.with_columns(field_of(trace, trace.events, f) for f in PLACE_FIELDS)
    part = trace.but(events=events, selected_from=None, selection=replace(selection, span=None))
    return _Part(condensed(part), whole.is_empty, coverage(trace), known)


def _combined(
    parts: Sequence[_Part], files: list[str], selection: Selection
) -> tuple[Trace, Coverage | None]:
    trace = merged([part.trace for part in parts], files)
    if all(part.is_empty for part in parts):
        require_lines(trace, files)
    of_sources = selection.with_terms(lambda term: term.field == "source")
    bases, measured, anatomies, first_source = [], [], list[Anatomy](), 0
    for part in parts:
        if part.coverage:
            rows = part.coverage.sources.with_columns(pl.col("source") + first_source)
            if (rows := passing_calls(trace, rows, of_sources)).height:
                bases.append(part.coverage.basis)
                measured.append(rows)
        if part.anatomy:
            first_piece = sum(each.pieces.height for each in anatomies)
            sigs = _merged_sigs(part.trace, trace)
            anatomies.append(part.anatomy.renumbered(first_source, first_piece, sigs))
        first_source += len(part.trace.sources)
    if anatomies:
        set_anatomy(trace, Anatomy.joined(anatomies))
    inside = Coverage(max(bases), pl.concat(measured)) if measured else None
    return select(trace, Selection(of_sources.query)), inside


def _merged_sigs(part: Trace, whole: Trace) -> pl.Series:
    fields = list(tables.SIGNATURE_FIELDS)
    return part.signatures[fields].join(whole.signatures, on=fields, maintain_order="left")["sig"]
