"""Dropout, with the mask that oneDNN draws from a seed and an offset."""

from __future__ import annotations

import numpy as np

from dnntool.checks.graph.model import GraphError, Op
from dnntool.checks.graph.steps import Steps, Value, lowers
from dnntool.runtime.arrays import Array

_WORD = 0xFFFFFFFF
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_CHUNK = 1 << 16  # keeps the rounds in cache


def philox(starts: Array, seed: int, offset: int) -> Array:
    """Philox 4x32-10 (Salmon et al., 2011): four words for each of the 64-bit `starts`."""
    a, b = (np.full_like(starts, offset >> shift & _WORD) for shift in (0, 32))
    c, d = starts & _WORD, starts >> 32
    for turn in range(10):
        low = (seed + turn * _KEY_STEPS[0]) & _WORD
        high = ((seed >> 32) + turn * _KEY_STEPS[1]) & _WORD
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = second >> 32 ^ b ^ low, second & _WORD, first >> 32 ^ d ^ high, first & _WORD
    return np.stack([a, b, c, d], axis=-1).reshape(-1)


def _drop(src: Array, seed: Array, offset: Array, probability: Array) -> Array:
    chance, keep = float(probability), np.empty(src.size, np.bool_)
    for at in range(0, src.size, _CHUNK):
        part = keep[at : at + _CHUNK]
        starts = np.arange(at, at + part.size, 4, dtype=np.uint64)
        part[:] = philox(starts, int(seed), int(offset))[: part.size] > _WORD * chance
    gain = np.float32(1 / (1 - chance) if chance < 1 else 0)
    return np.where(keep.reshape(src.shape), src.astype(np.float32) * gain, np.float32(0))


@lowers("Dropout")
def _dropout(op: Op, steps: Steps, src: Value, seed: Value, offset: Value, chance: Value) -> None:
    if (seed.dtype, offset.dtype, chance.dtype) != ("s64", "s64", "f32"):
        raise GraphError("seed and offset must be s64, and the probability f32")
    # The mask follows the order of the values in memory.
    order = sorted(range(src.rank), key=lambda axis: -src.strides[axis])
    steps.custom(
        _drop,
        steps.output(src.dims).transposed(*order),
        src=src.transposed(*order),
        seed=seed.reshaped(),
        offset=offset.reshaped(),
        probability=chance.reshaped(),
    )
