"""Gives a kernel weights that are as far down the caches as they are in a whole model."""

from __future__ import annotations

import itertools
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from dnntool.runtime import Memory
from dnntool.runtime.trial import memory_limit

_BEYOND_CACHES = 3  # caches keep a part of a loop that is only a little larger than they are
_USUAL_CACHES = 64 << 20
_ALWAYS_WARM = 1 << 20  # a core's own cache holds this much
_ALIGNMENT = 64


@cache
def cache_bytes() -> int:
    """Return the size of all the caches that this process's cores use."""
    sizes = {}
    with suppress(OSError, ValueError, AttributeError):  # only Linux says
        for cpu in os.sched_getaffinity(0):
            for folder in Path(f"/sys/devices/system/cpu/cpu{cpu}/cache").glob("index*"):
                which = folder.name, (folder / "shared_cpu_list").read_text()
                sizes[which] = int((folder / "size").read_text().rstrip("K\n")) << 10
    return sum(sizes.values()) or _USUAL_CACHES


def copies_needed(weights_bytes: int, working_set: int) -> int:
    """Return how many copies of the weights stand for the model's working set. 1 is warm."""
    if working_set <= _ALWAYS_WARM:
        return 1
    enough = min(working_set, _BEYOND_CACHES * cache_bytes(), memory_limit() // 8)
    return max(round(enough / max(weights_bytes, 1)), 1)


class ColdWeights:
    """Copies of one tensor that are used in turn, as a model uses its layers.

    Flushing the caches instead would evict the activations too, and let the threads fall asleep.
    """

    def __init__(self, weights: Memory, copies: int) -> None:
        self._weights = weights
        stride = -(-weights.nbytes // _ALIGNMENT) * _ALIGNMENT
        pool = weights.engine.allocate(stride * copies, _ALIGNMENT)
        self._rows = pool.reshape(copies, stride)[:, : weights.nbytes]
        self._rows[:] = weights.raw
        self._order = itertools.cycle(range(copies))

    @classmethod
    def of(cls, weights: Memory, working_set: int) -> ColdWeights | None:
        """Return the copies, or None if the weights are warm in the model too or on a device."""
        copies = copies_needed(weights.nbytes, working_set)
        return cls(weights, copies) if copies > 1 and weights.engine.is_host else None

    def next(self) -> Memory:
        """Return the copy that was used longest ago."""
        like = self._weights
        return Memory(like.engine, like.desc, self._rows[next(self._order)], like.nbytes, like.name)

    def settle(self) -> None:
        """Bring back a working set that fits in the caches, after other work has evicted it."""
        if self._rows.size <= cache_bytes():
            np.max(self._rows)
