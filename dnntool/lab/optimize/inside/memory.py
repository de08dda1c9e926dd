"""Makes a copy's memory like that of the user's model, which can change a step by a third."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch

_TOP_PAD, _USUAL_TOP_PAD = -2, 128 << 10  # of glibc's mallopt
_LARGEST_KEPT_BLOCK = 31 << 20
_CACHE_LINE = 64
_PLAIN = (torch.Tensor, torch.nn.Parameter)  # a subclass may have no storage


def misalign(model: Any, offsets: Mapping[str, int]) -> None:
    """Moves each named weight to that many bytes past an aligned address."""
    moved: dict[int, Any] = {}  # weights may share their storage
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        if name in offsets:
            old = tensor.untyped_storage()
            if old.data_ptr() not in moved:
                pages = mmap.mmap(-1, offsets[name] + old.nbytes(), mmap.MAP_PRIVATE)
                new = torch.frombuffer(pages, dtype=torch.uint8, offset=offsets[name])
                moved[old.data_ptr()] = new.untyped_storage().copy_(old), old
            place = tensor.storage_offset(), tensor.shape, tensor.stride()
            tensor.data = tensor.new_empty(0).set_(moved[old.data_ptr()][0], *place)


def count_misaligned(model: Any) -> int:
    """Returns how many parameters start inside a cache line."""
    plain = (each for each in model.parameters() if type(each) in _PLAIN)
    storages = (each.untyped_storage() for each in plain if each.layout == torch.strided)
    return sum(bool(each.data_ptr() % _CACHE_LINE) for each in storages)


def keep_freed_blocks() -> None:
    """Makes glibc reuse large blocks, as it does in any program that has once freed one."""
    torch.empty(_LARGEST_KEPT_BLOCK, dtype=torch.uint8)


def freeze_allocator() -> None:
    """Stops glibc from adapting to larger inputs, which would end the step's page faults."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    is_tuned = "top_pad" in os.getenv("GLIBC_TUNABLES", "") or "MALLOC_TOP_PAD_" in os.environ
    if mallopt and not is_tuned:
        mallopt(_TOP_PAD, _USUAL_TOP_PAD)  # setting any parameter ends the adapting
