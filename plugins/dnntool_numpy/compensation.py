"""Packing int8 weights as oneDNN's kernels want them: followed by their negated sums."""

from __future__ import annotations

import math

import numpy as np

from dnntool.model import MemoryDesc
from dnntool.runtime import Call
from dnntool_numpy.kernel import Kernel

# What s8 data or a zero point adds to each product, keyed by the prefix of the descriptor's mask.
_FACTORS = {"s8m": -128, "zpm": -1}
_KNOWN_FLAGS = 0b1011  # those two, and the scale adjustment


def _sums(desc: MemoryDesc) -> list[tuple[int, tuple[int, ...]]]:
    """Return the factor and summed axes of each compensation buffer, in the order of storage."""
    masks = {extra[:3]: int(extra[3:12]) for extra in desc.extras if extra[3:].isdecimal()}
    return [
        (factor, tuple(axis for axis in range(len(desc.dims)) if not masks[prefix] >> axis & 1))
        for prefix, factor in _FACTORS.items()
        if prefix in masks
    ]


def size_with_compensation(desc: MemoryDesc) -> int:
    kept = (
        math.prod(size for axis, size in enumerate(desc.padded_dims) if axis not in summed)
        for _, summed in _sums(desc)
    )
    return 4 * (-(-desc.nbytes // 4) + sum(kept))


class CompensatingReorder(Kernel):
    name, kind, attributes = "simple:compensation", "reorder", ("scales",)
    with_flags = ("dst",)

    def setup(self) -> None:
        super().setup()
        dst = self.problem["dst"]
        self.require(dst.dtype == "s8", "unsupported datatype: only s8 weights have compensation")
        self.require(not dst.flags & ~_KNOWN_FLAGS, f"unsupported md flags f{dst.flags}")

    def execute(self, call: Call) -> None:
        super().execute(call)
        dst = call["dst"]
        stored = dst.read(padded=True)
        tail = dst.raw[-(-dst.desc.nbytes // 4) * 4 : self.size_of("dst")].view(np.int32)
        for factor, summed in _sums(dst.desc):
            sums = stored.sum(summed, np.int32).ravel()
            tail[: len(sums)], tail = factor * sums, tail[len(sums) :]
