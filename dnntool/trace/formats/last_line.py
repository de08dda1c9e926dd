"""Tells whether a log that lacks its last line break was cut inside the last call's time."""

import re

_TAIL_BYTES = 1 << 14
_CALL = re.compile(rb"_verbose,(?:[^,]{1,30},){0,3}(?:exec|create|compile)")
_TIME = re.compile(rb"[0-9]+(?:\.[0-9]*)?")
_LEAST_EARLIER = 5
_FULL_DIGITS = 5  # oneDNN prints six, less the zeros at the end


def ends_inside_a_time(data: memoryview) -> bool:
    """Tells whether the last time is far shorter than most of those before it.

    A time with a fraction and three digits is within 1% of the whole one, so it passes.
    """
    *earlier, last = bytes(data[-_TAIL_BYTES:]).split(b"\n")
    time = _time_of(last)
    if not time or _digits(time) >= (3 if b"." in time else _FULL_DIGITS):
        return False
    times = list(filter(None, (_time_of(line.rstrip()) for line in earlier)))
    full = sum(_digits(each) >= _FULL_DIGITS for each in times)
    return full >= max(_LEAST_EARLIER, 0.8 * len(times))


def _time_of(line: bytes) -> bytes:
    field = line.rpartition(b",")[2]
    return field if _TIME.fullmatch(field) and _CALL.search(line) else b""


def _digits(time: bytes) -> int:
    return len(time.replace(b".", b"").lstrip(b"0"))
