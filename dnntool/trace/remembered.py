"""Keeps what was worked out from a Trace, for as long as the Trace lives."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import polars as pl

from dnntool.trace.trace import Trace

Value = TypeVar("Value")


def once_per_trace(compute: Callable[[Trace], Value]) -> Callable[[Trace], Value]:
    """Makes a function remember its result for each Trace. The result must not hold the Trace."""
    known: WeakKeyDictionary[Trace, tuple[pl.DataFrame, Value]] = WeakKeyDictionary()

    @wraps(compute)
    def remembered(trace: Trace) -> Value:
        # `profile` fills its Trace in when the block ends, which replaces the events.
        if trace not in known or known[trace][0] is not trace.events:
            known[trace] = trace.events, compute(trace)
        return known[trace][1]

    return remembered
