"""Finds the operator that made each MKL call. MKL logs no timestamp, so order and sizes decide."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

CALLERS = (
    r"^aten::(?:(?:add)?(?:mm|mv|bmm)_?|baddbmm_?|_addmm_activation|_int_mm|v?dot)$"
    r"|slow_conv|flash_attention|_multi_head_attention|linalg|_fft_|^mkl::|Compiled"
)
_PRODUCT = re.compile(r"mm|mv")
_SLACK_MS = 0.002
_LOOK_AHEAD = 100  # operators that may pass without a call, as when they go to oneDNN


@dataclass(slots=True)
class Caller:
    """An operator that may call MKL, and what it has left for further calls."""

    row: int
    ms: float
    calls: float = math.inf
    sizes: frozenset[int] | None = None  # what each of its products has, if that is known

    @classmethod
    def of(cls, row: int, name: str, tensors: str, own_ms: float) -> Caller:
        return cls(row, own_ms, *_products(name, tensors))

    def has_room(self, ms: float) -> bool:
        return self.calls > 0 and ms <= self.ms + _SLACK_MS

    def expects(self, sizes: frozenset[int]) -> bool:
        """Returns whether the call has this operator's sizes. A batch of products shows none."""
        return self.sizes is not None and (self.sizes <= sizes or (not sizes and self.calls > 1))


@lru_cache(maxsize=4096)
def _products(name: str, tensors: str) -> tuple[float, frozenset[int] | None]:
    """Returns how many products an operator makes, and the sizes that each has if known."""
    dims = [_sizes(tensor.partition(":")[2]) for tensor in tensors.split()]
    matrices = [each for each in dims if len(each) in (2, 3)]
    if name.endswith("slow_conv2d_forward") and len(dims) > 1 and dims[0] and dims[1]:
        return dims[0][0], frozenset([dims[1][0], math.prod(dims[1][1:])])
    if name.startswith("aten::") and _PRODUCT.search(name) and matrices:
        sizes = frozenset(size for each in matrices for size in each[-2:]) - {1}
        return matrices[-1][0] if len(matrices[-1]) == 3 else 1, sizes
    return math.inf, None


def callers_of(
    calls: Iterable[tuple[str, float]], callers: Sequence[Caller]
) -> Iterator[tuple[int | None, float]]:
    """For each call's problem and time, yields its operator's row and the time that fits in it."""
    at, is_begun = 0, False
    for problem, ms in calls:
        sizes = _distinct_sizes(problem)
        found = _next_caller(callers, at, is_begun, sizes, ms)
        if found is None:
            yield None, ms
            continue
        at, is_begun, caller = found, True, callers[found]
        yield caller.row, min(ms, caller.ms)
        caller.ms = max(caller.ms - ms, 0.0)
        caller.calls = 0 if caller.sizes is not None and not sizes else caller.calls - 1


def _next_caller(
    callers: Sequence[Caller], at: int, is_begun: bool, sizes: frozenset[int], ms: float
) -> int | None:
    # An operator such as attention makes any calls, until one has the sizes of the next.
    if is_begun and callers[at].sizes is None and at + 1 < len(callers):
        following = callers[at + 1]
        if following.expects(sizes) and following.has_room(ms):
            return at + 1
    for index in range(at, min(at + _LOOK_AHEAD, len(callers))):
        caller = callers[index]
        if caller.has_room(ms) and (caller.sizes is None or caller.expects(sizes)):
            return index
    return None


@lru_cache(maxsize=4096)
def _distinct_sizes(text: str) -> frozenset[int]:
    return frozenset(_sizes(text))


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,18}", text)))
