"""Makes the findings of `check`, each with its message and remedy."""

from __future__ import annotations

from collections.abc import Iterable

from dnntool.checks.findings import (
    BadAccess,
    BadPoints,
    Mismatch,
    OutOfBounds,
    Points,
    Region,
    StackOverLimit,
    Stopped,
    UninitialisedRead,
)
from dnntool.execute.pages import Placement
from dnntool.execute.verify.compare import Comparison
from dnntool.runtime.arrays import Array


def _bytes(count: int) -> str:
    return "1 byte" if count == 1 else f"{count:,} bytes"


def bad_access(
    buffer: Placement, offset: int, access: str, regions: Iterable[Placement]
) -> OutOfBounds:
    is_region = buffer.kind == "scratchpad"
    what = (
        f"{buffer.size:,}-byte {'scratchpad region' if is_region else 'argument'} {buffer.name!r}"
    )
    if 0 <= offset < buffer.size:
        rule, side, distance = "input-modified", "inside", 0
        message = f"write at offset {offset:,} of the {what}, which is an input"
        remedy = "Work on a copy in the scratchpad: the caller may use its input again."
    else:
        rule = "scratchpad-overrun" if is_region else "buffer-overrun"
        side, distance = ("before", -offset) if offset < 0 else ("after", offset - buffer.size)
        message = f"{access} at offset {offset:,}, {_bytes(distance)} {side} the {what}"
        remedy = (
            "Book as much as the kernel uses, for every thread and for padded sizes."
            if is_region
            else "Check the loop bounds, and mask the tail of vector loads and stores."
        )
    return OutOfBounds(
        rule,
        message,
        remedy,
        buffer=buffer.name,
        kind=buffer.kind,
        size=buffer.size,
        offset=offset,
        access=access,
        side=side,
        distance=distance,
        regions=tuple(Region(each.name, each.kind, each.size, each.guard) for each in regions),
    )


def gap_written(buffer: str, size: int, offset: int) -> BadAccess:
    message = f"write at offset {offset:,} of {buffer!r}, in a gap between its strided rows"
    remedy = "Follow the strides: the gaps may belong to another tensor."
    return BadAccess(
        "buffer-overrun", message, remedy, buffer=buffer, size=size, offset=offset, access="write"
    )


def stack_limit(phase: str, used: int | None, soft: int, hard: int) -> StackOverLimit:
    limit, size = ("hard", hard) if used is None or used > hard else ("soft", soft)
    did = "overflowed the stack" if used is None else f"used {_bytes(used)} of stack"
    return StackOverLimit(
        "stack-limit",
        f"{phase} {did}; the {limit} limit is {_bytes(size)}",
        "Move large arrays into the scratchpad: a caller's thread may have a small stack.",
        phase=phase,
        used=used,
        limit=limit,
        soft_limit=soft,
        hard_limit=hard,
    )


def unwritten_output(buffer: str, mask: Array) -> BadPoints:
    points, remedy = Points.of(mask), "Look for a tail or a border that the loops leave out."
    message = f"{points} of {buffer!r} were never written"
    return BadPoints("unwritten-output", message, remedy, buffer=buffer, points=points)


def uninitialised_read(
    output: str, mask: Array, source: str, is_region: bool, offset: int | None
) -> UninitialisedRead:
    points = Points.of(mask)
    what = f"scratchpad region {source!r}" if is_region else repr(source)
    at = "" if offset is None else f" around offset {offset:,}"
    return UninitialisedRead(
        "uninitialised-read",
        f"{what} is read{at} before it is written; "
        f"{points} of {output!r} depend on its old contents",
        "Write before you read. Multiplying by zero is not enough: the old value may be NaN.",
        buffer=source,
        points=points,
        output=output,
        offset=offset,
    )


def poisoned_input(buffer: str, mask: Array, allocated: str) -> BadPoints:
    points = Points.of(mask)
    message = f"{points} of the input {buffer!r} are uninitialised; it was allocated at {allocated}"
    remedy = "Fill the memory, or run the primitive that computes it, before this one."
    return BadPoints(
        "uninitialised-read", message, remedy, buffer=buffer, points=points, allocated=allocated
    )


def dirty_padding(buffer: str, padded: Array, mask: Array) -> BadPoints:
    """The indices of this finding count the padding too."""
    points = Points.of(mask)
    values = tuple(float(padded[index]) for index in points.indices)
    message = (
        f"the padding of {buffer!r} is not zero in {points.count:,} of its points "
        f"(first at {list(points.indices[0])}: {values[0]:g})"
    )
    remedy = "Keep the padding of blocked layouts zero: the next primitive computes with it."
    return BadPoints(
        "nonzero-padding", message, remedy, buffer=buffer, points=points, values=values
    )


def mismatch(buffer: str, comparison: Comparison) -> Mismatch:
    message = f"{buffer!r} is not the reference's: {comparison}"
    remedy = "The worst points often share an index: a border, a tail or one channel."
    return Mismatch("mismatch", message, remedy, buffer=buffer, comparison=comparison)


def stopped(rule: str, phase: str, cause: str, frames: tuple[str, ...]) -> Stopped:
    remedy = "If it is only slow, give a longer --timeout." if rule == "hang" else ""
    return Stopped(rule, f"{phase} {cause}", remedy, phase=phase, frames=frames)
