"""Memory descriptors, to and from libdnnl's.

The C API can build only the layouts in its list of tags, and can neither set nor show the flags
of int8 weights. Logs hold both, so descriptors are filled in directly: the structure is plain
data, and hardly changes. It is compared with the library's own before use.
"""

from __future__ import annotations

import math
import re
from functools import cache, singledispatch
from typing import Any, NamedTuple

from dnntool.model import RUNTIME_DIM, MemoryDesc, dtypes, layout
from dnntool.model.shape import MAX_RANK
from dnntool_onednn.capi import ffi
from dnntool_onednn.library import Library, LibraryError

_ANY, _BLOCKED = 1, 2
_AT_RUNTIME = -(1 << 63)
_S8S8, _SCALE_ADJUST, _ZERO_POINT = 1, 2, 8
_EXTRA = re.compile(r"(s8m|zpm)(\d{1,2})|sa(\d+(?:\.\d+)?)", re.ASCII)
_COMPENSATION_MASKS = (1, 2, 3, 5, 13, 27)
_MAX_ELEMENTS = 1 << 56


@singledispatch
def to_native(library: Library, desc: MemoryDesc) -> Any:
    """Return the library's own descriptor. A `Transcript` writes the C that makes it instead."""
    if desc.format_kind:
        raise LibraryError(f"{desc.format_kind} memory cannot be rebuilt from a log line")
    rank, blocks = len(desc.dims), () if desc.is_any else _blocks(desc)
    if not 0 < rank <= MAX_RANK or math.prod(max(n, 1) for n in desc.dims) > _MAX_ELEMENTS:
        raise LibraryError(f"libdnnl has no tensors of the size of {desc}")
    md = ffi.new("md", {"head": [1, 1], "data_type": library.value("dt", desc.dtype)})
    md.head[_structure(library).rank_at] = rank
    md.dims[0:rank] = md.padded_dims[0:rank] = _native_sizes(desc.dims)
    md.format_kind = _ANY if desc.is_any else _BLOCKED
    if desc.has_runtime_dims and not desc.is_any:
        md.strides[0:rank] = _native_sizes(runtime_strides(desc))
    elif not desc.is_any:
        md.padded_dims[0:rank], md.strides[0:rank] = desc.padded_dims, desc.outer_strides
        md.inner_nblks = len(blocks)
        for index, (dim, size) in enumerate(blocks):
            md.inner_idxs[index], md.inner_blks[index] = dim, size
    if dtypes.BITS.get(desc.dtype) == 4 and desc.has_layout and not blocks:
        _require_whole_bytes(library, desc, md)
    _write_extra(desc, _extra(library, md))
    return md


def _require_whole_bytes(library: Library, desc: MemoryDesc, md: Any) -> None:
    """Refuse what the C API refuses, as no program could meet a fault in it."""
    own, sizes = ffi.new("md *"), (len(desc.dims), md.dims, md.data_type, md.strides)
    if library.c.dnnl_memory_desc_create_with_strides(own, *sizes):
        raise LibraryError(f"{library} needs rows of whole bytes, unlike those of {desc}")
    library.c.dnnl_memory_desc_destroy(own[0])


def from_native(library: Library, md: Any) -> MemoryDesc:
    """Return the layout that the library chose for `any`, tagged as verbose mode would print it."""
    rank = md.head[_structure(library).rank_at]
    dims, dtype = tuple(md.dims[0:rank]), library.text("dnnl_dt2str", md.data_type)
    if md.format_kind != _BLOCKED or _AT_RUNTIME in dims:
        raise LibraryError("the implementation wants memory in a format that it does not disclose")
    blocks = [(md.inner_idxs[i], md.inner_blks[i]) for i in range(md.inner_nblks)]
    block = [math.prod(size for d, size in blocks if d == dim) for dim in range(rank)]
    outer = [md.padded_dims[dim] // block[dim] for dim in range(rank)]
    strides, letters = tuple(md.strides[0:rank]), layout.plain(rank)
    order = sorted(range(rank), key=lambda d: (-(strides[d] or math.inf), -outer[d], d))
    blocked = {dim for dim, _ in blocks}
    tag = "".join(letters[d].upper() if d in blocked else letters[d] for d in order)
    tag += "".join(f"{size}{letters[dim]}" for dim, size in blocks)

    extra = _extra(library, md)
    extras = [f"s8m{extra.s8m}"] if extra.flags & _S8S8 else []
    extras += [f"zpm{extra.zpm}"] if extra.flags & _ZERO_POINT else []
    extras += [f"sa{extra.sa:g}"] if extra.flags & _SCALE_ADJUST and extra.sa != 1 else []
    desc = MemoryDesc(dims, dtype, tag, flags=extra.flags, extras=tuple(extras), props="a")
    dense = zip(outer, strides, desc.outer_strides, strict=True)
    if all(count <= 1 or given == implied for count, given, implied in dense):
        return desc
    return desc.but(strides=strides)


def size_of(library: Library, desc: MemoryDesc) -> int:
    """Return the size in bytes, including the compensation that follows int8 weights."""
    return int(library.c.dnnl_memory_desc_get_size(to_native(library, desc)))


def _blocks(desc: MemoryDesc) -> tuple[tuple[int, int], ...]:
    if not desc.has_runtime_dims:
        return desc.blocking.blocks
    if desc.tag != "*" and layout.blocking(desc.tag).blocks:
        raise LibraryError(f"{desc} is blocked, so it cannot have runtime dimensions")
    return ()


def _native_sizes(sizes: tuple[int, ...]) -> list[int]:
    return [_AT_RUNTIME if size == RUNTIME_DIM else size for size in sizes]


def runtime_strides(desc: MemoryDesc) -> tuple[int, ...]:
    if desc.strides or desc.tag == "*":
        return desc.strides or (RUNTIME_DIM,) * len(desc.dims)
    strides, step = [0] * len(desc.dims), 1
    for dim in reversed(layout.blocking(desc.tag).order):
        strides[dim] = step
        step = RUNTIME_DIM if RUNTIME_DIM in (step, desc.dims[dim]) else step * desc.dims[dim]
    return tuple(strides)


def _write_extra(desc: MemoryDesc, extra: Any) -> None:
    if desc.flags & ~(_S8S8 | _SCALE_ADJUST | _ZERO_POINT):
        raise LibraryError(f"memory flags f{desc.flags} are for rnn or GPU weights")
    extra.flags = desc.flags
    extra.sa = 1.0 if desc.flags & _SCALE_ADJUST else 0.0
    for found in filter(None, map(_EXTRA.fullmatch, desc.extras)):
        if found[3]:
            extra.sa = float(found[3])
        else:
            setattr(extra, found[1], int(found[2]))
    for flag, mask in (_S8S8, extra.s8m), (_ZERO_POINT, extra.zpm):
        if desc.flags & flag and (mask not in _COMPENSATION_MASKS or mask >> len(desc.dims)):
            raise LibraryError(f"{desc} has flags f{desc.flags} but no usable compensation mask")


def _extra(library: Library, md: Any) -> Any:
    return ffi.cast("dnnl_memory_extra *", md.tail + _structure(library).extra_at)


class _Structure(NamedTuple):
    """The offsets in libdnnl's descriptor structure that differ between versions."""

    rank_at: int  # in `head`; up to 3.13 it follows a flag that says "initialised"
    extra_at: int  # in `tail`; the flags follow a union whose size varies


@cache
def _structure(library: Library) -> _Structure:
    own, f32 = ffi.new("md *"), library.value("dt", "f32")
    library.call("dnnl_memory_desc_create_with_strides", own, 2, [2, 3], f32, [1, 2])
    rank_at = 0 if own[0].head[0] == 2 else 1
    fields = {"head": [1, 1], "dims": [2, 3], "padded_dims": [2, 3], "strides": [1, 2]}
    probe = ffi.new("md", {**fields, "data_type": f32, "format_kind": _BLOCKED})
    probe.head[rank_at] = 2
    is_same = library.c.dnnl_memory_desc_equal(own[0], probe)
    library.c.dnnl_memory_desc_destroy(own[0])
    for extra_at in range(len(probe.tail) // 2) if is_same else ():
        probe.tail[extra_at] = _S8S8  # compensation makes it larger
        if library.c.dnnl_memory_desc_get_size(probe) > 2 * 3 * 4:
            return _Structure(rank_at, extra_at)
        probe.tail[extra_at] = 0
    raise LibraryError(f"{library} lays out memory descriptors in a way that dnntool does not know")
