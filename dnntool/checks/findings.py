"""The wording of each rule, and the details that front ends draw from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from dnntool.model import Finding

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from dnntool.checks.sanitizers.stack import StackLimits
    from dnntool.execute.pages import Placement
    from dnntool.execute.verify.compare import Comparison

_INDICES_KEPT = 8


def _bytes(count: int) -> str:
    return f"{count:,} byte{'s' * (count != 1)}"


def bad_access(
    buffer: Placement, offset: int, access: str, regions: Iterable[Placement]
) -> Finding:
    """Distances count as in AddressSanitizer: the first byte past the end is 0 bytes after it."""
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
    details = {
        "buffer": buffer.name,
        "kind": buffer.kind,
        "size": buffer.size,
        "offset": offset,
        "distance": distance,
        "side": side,
        "access": access,
        "regions": [
            {"name": each.name, "kind": each.kind, "size": each.size, "guard": each.guard}
            for each in regions
        ],
    }
    return Finding(rule, message, remedy, details=details)


def gap_written(buffer: str, size: int, offset: int) -> Finding:
    return Finding(
        "buffer-overrun",
        f"write at offset {offset:,} of {buffer!r}, in a gap between its strided rows",
        "Follow the strides: the gaps may belong to another tensor.",
        details={"buffer": buffer, "size": size, "offset": offset, "access": "write"},
    )


def stack_limit(phase: str, used: int | None, limits: StackLimits) -> Finding:
    """`used` is None after an overflow."""
    limit = "hard" if used is None or used > limits.hard else "soft"
    did = "overflowed the stack" if used is None else f"used {_bytes(used)} of stack"
    return Finding(
        "stack-limit",
        f"{phase} {did}; the {limit} limit is {_bytes(getattr(limits, limit))}",
        "Move large arrays into the scratchpad: a caller's thread may have a small stack.",
        details={
            "phase": phase,
            "used": used,
            "limit": limit,
            "soft_limit": limits.soft,
            "hard_limit": limits.hard,
        },
    )


def _points(mask: NDArray[np.bool_]) -> tuple[str, dict[str, Any]]:
    from numpy import flatnonzero, unravel_index

    found = flatnonzero(mask)
    indices = [[int(i) for i in unravel_index(at, mask.shape)] for at in found[:_INDICES_KEPT]]
    text = f"{found.size:,} of {mask.size:,} points (first at {indices[0]})"
    return text, {"count": found.size, "total": mask.size, "indices": indices}


def unwritten_output(buffer: str, mask: NDArray[np.bool_]) -> Finding:
    text, points = _points(mask)
    return Finding(
        "unwritten-output",
        f"{text} of {buffer!r} were never written",
        "Look for a tail or a border that the loops leave out.",
        details={"buffer": buffer, **points},
    )


def uninitialised_read(
    output: str, mask: NDArray[np.bool_], source: str, is_region: bool, offset: int | None
) -> Finding:
    text, points = _points(mask)
    what = f"scratchpad region {source!r}" if is_region else repr(source)
    at = "" if offset is None else f" around offset {offset:,}"
    return Finding(
        "uninitialised-read",
        f"{what} is read{at} before it is written; {text} of {output!r} depend on its old contents",
        "Write before you read. Multiplying by zero is not enough: the old value may be NaN.",
        details={"buffer": source, "offset": offset, "output": output, **points},
    )


def poisoned_input(buffer: str, mask: NDArray[np.bool_], allocated: str) -> Finding:
    text, points = _points(mask)
    return Finding(
        "uninitialised-read",
        f"{text} of the input {buffer!r} are uninitialised; it was allocated at {allocated}",
        "Fill the memory, or run the primitive that computes it, before this one.",
        details={"buffer": buffer, "allocated": allocated, **points},
    )


def nonzero_padding(buffer: str, padded: NDArray[Any], mask: NDArray[np.bool_]) -> Finding:
    """Indices are into the tensor with its padding."""
    _, points = _points(mask)
    values = [float(padded[tuple(index)]) for index in points["indices"]]
    return Finding(
        "nonzero-padding",
        f"the padding of {buffer!r} is not zero in {points['count']:,} of its points "
        f"(first at {points['indices'][0]}: {values[0]:g})",
        "Keep the padding of blocked layouts zero: the next primitive computes with it.",
        details={
            "buffer": buffer,
            **points,
            "values": [value if math.isfinite(value) else str(value) for value in values],
        },
    )


def mismatch(buffer: str, comparison: Comparison, where: str = "") -> Finding:
    return Finding(
        "mismatch",
        f"{buffer!r}{where and f' of {where}'} is not the reference's: {comparison}",
        "The worst points often share an index: a border, a tail or one channel.",
        details={"buffer": buffer, **comparison.to_json()},
    )


def stopped(rule: str, phase: str, cause: str, frames: Sequence[str]) -> Finding:
    """A crash, a hang or an exception."""
    remedy = "If it is only slow, give a longer --timeout." if rule == "hang" else ""
    details = {"phase": phase, "frames": list(frames)}
    return Finding(rule, f"{phase} {cause}", remedy, details=details)
