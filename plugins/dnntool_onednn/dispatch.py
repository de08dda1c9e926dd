"""Walks the library's implementation list, with the reasons that it prints on the way."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.model import Problem, build, kinds
from dnntool.runtime import Implementation, Rejection
from dnntool.trace.formats.records import parse_key
from dnntool_onednn import operations
from dnntool_onednn.capi import ffi
from dnntool_onednn.library import Library, LibraryEngine, LibraryError, StatusError
from dnntool_onednn.primitive import Offer

_REFUSALS = (DnntoolError, OverflowError)  # cffi raises that if a number exceeds its C type


def walk(
    engine: LibraryEngine, problem: Problem, hint: Implementation | None
) -> Iterator[Implementation | Rejection]:
    library = engine.library
    if problem.kind not in operations.KINDS:
        return
    library.enter(engine.threads)
    forward = _forward_descriptor(library, problem, hint)
    position, rejections = _first(library, problem, forward)
    while position is not None:
        yield from rejections
        try:
            yield Offer(engine, problem, hint, position, forward)
        except LibraryError as error:
            yield Rejection(Offer.name_of(library, position), str(error), problem)
        library.enter(engine.threads)  # the caller may have used another engine meanwhile
        with library.listening() as lines:
            if library.c.dnnl_primitive_desc_next_impl(position):
                position = None
        rejections = _rejections(lines, problem)
    yield from rejections


def first_choice(engine: LibraryEngine, problem: Problem) -> str | None:
    """Return the first kernel that accepts, if any. Raise if the library cannot be asked."""
    library = engine.library
    if problem.kind not in operations.KINDS:
        raise LibraryError(f"{problem.kind[:40]} primitives cannot be rebuilt from a log line")
    library.enter(engine.threads)
    forward = _forward_descriptor(library, problem, None)
    try:
        with library.listening():
            return Offer.name_of(library, operations.describe(library, problem, forward))
    except StatusError:
        return None
    except OverflowError as error:
        raise LibraryError(str(error)) from None


def _first(library: Library, problem: Problem, forward: Any) -> tuple[Any, list[Rejection]]:
    """Return the library's first choice, if it has one, and the rejections before it."""
    try:
        with library.listening() as lines:
            position = operations.describe(library, problem, forward)
    except _REFUSALS as error:
        rejections = _rejections(lines, problem)
        if rejections and isinstance(error, StatusError):
            return None, rejections
        return None, [*rejections, Rejection("", str(error), problem)]
    return position, _rejections(lines, problem)


def _forward_descriptor(library: Library, problem: Problem, hint: Implementation | None) -> Any:
    if isinstance(hint, Offer) and hint.library is library:
        return hint.descriptor
    if not problem.is_forward and not kinds.of(problem.kind).has_weights_pass:
        # If there is no such forward pass and the backward one needs it, the library says so.
        with suppress(*_REFUSALS), library.listening():
            return operations.describe(library, build.forward_of(problem))
    return ffi.NULL


def _rejections(lines: list[str], problem: Problem) -> list[Rejection]:
    """Parse the rejections without repeats: a kernel prints the same line for each ISA."""
    found = []
    for line in dict.fromkeys(lines):
        record = parse_key(line.removeprefix("onednn_verbose,").removeprefix("v1,"))
        if record.table == "rejections":
            fields = record.kind, record.prop, record.mds, record.attrs, record.aux, record.problem
            about = Problem.from_fields(*fields) if record.kind else problem
            found.append(Rejection(record.impl, record.text, about, record.location))
        elif record.level == "check":
            reason, _, location = record.text.partition(",")[2].rpartition(",")
            found.append(Rejection("", reason, problem, location))
    return found
