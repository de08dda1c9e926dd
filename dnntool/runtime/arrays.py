"""Converts between bytes in a memory layout and logical numpy arrays."""

from __future__ import annotations

import math
from functools import lru_cache
from importlib import import_module
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray

from dnntool.model import MemoryDesc, dtypes
from dnntool.runtime.errors import InvalidArguments, Unimplemented

Array = NDArray[Any]

# 4-bit values take a byte each in logical arrays, and are packed only in memory.
_SMALL_FLOATS = {
    "bf16": "bfloat16", "f8_e5m2": "float8_e5m2", "f8_e4m3": "float8_e4m3fn",
    "e8m0": "float8_e8m0fnu", "f4_e2m1": "float4_e2m1fn",
}  # fmt: skip
NUMPY_TYPES = {
    "f64": "float64", "f32": "float32", "f16": "float16", **_SMALL_FLOATS,
    "s64": "int64", "s32": "int32", "s16": "int16", "s8": "int8", "u8": "uint8",
    "s4": "int8", "u4": "uint8", "boolean": "bool",
}  # fmt: skip
_NAMES = {scalar: name for name, scalar in NUMPY_TYPES.items() if dtypes.bits(name) >= 8}
_MAX_RANK = 12

_plain = lru_cache(maxsize=1024)(MemoryDesc.plain)  # a reused descriptor has its size cached


@lru_cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    if dtype not in NUMPY_TYPES:
        raise Unimplemented(f"data type {dtype!r} is not supported; use {', '.join(NUMPY_TYPES)}")
    if dtype in _SMALL_FLOATS:
        import_module("ml_dtypes")  # registers these types with numpy; slow to load, so on demand
    return np.dtype(NUMPY_TYPES[dtype])


@lru_cache
def _name_of(scalar: np.dtype[Any]) -> str | None:
    return _NAMES.get(scalar.name) if scalar.isnative else None


def float_info(dtype: str) -> np.finfo[Any]:
    library = import_module("ml_dtypes") if dtype in _SMALL_FLOATS else np
    return cast("np.finfo[Any]", library.finfo(numpy_type(dtype)))


def integer_range(dtype: str) -> tuple[int, int]:
    span = 1 << dtypes.bits(dtype)
    return (0, span - 1) if dtype[0] == "u" else (-span // 2, span // 2 - 1)


def convert(values: ArrayLike, dtype: str) -> Array:
    """Rounds to nearest even. Integers saturate, NaN becomes integer 0, and floats overflow."""
    array, target = np.asarray(values), numpy_type(dtype)
    if array.dtype == target and dtype not in ("s4", "u4"):
        return array
    if array.dtype.kind not in "iu" and array.dtype.itemsize < 4:
        array = array.astype(np.float32)  # the small floats do not all cast to each other
    with np.errstate(over="ignore", invalid="ignore"):
        if not dtypes.is_integer(dtype):
            return array.astype(target)
        low, high = integer_range(dtype)
        if array.dtype.kind in "iu":
            held = np.iinfo(array.dtype)
            return np.asarray(np.clip(array, max(low, held.min), min(high, held.max)), target)
        if target.itemsize >= 4:  # f32 cannot hold the upper limit, nor f64 that of s64
            array, high = array.astype(np.float64), min(high, 2**63 - 1024)
        rounded = np.asarray(np.clip(np.rint(array), low, high))
        rounded[np.isnan(rounded)] = 0
        return rounded.astype(target)


def describe(array: Array) -> MemoryDesc:
    """Returns the descriptor of the array's own type, shape and strides."""
    if not (dtype := _name_of(array.dtype)):
        raise InvalidArguments(f"oneDNN has no data type for numpy's {array.dtype}")
    if array.ndim > _MAX_RANK:
        raise InvalidArguments(f"an array can have {_MAX_RANK} dimensions, not {array.ndim}")
    if array.flags.c_contiguous:
        return _plain(array.shape or (1,), dtype)
    if any(step < 0 or step % array.itemsize for step in array.strides):
        raise InvalidArguments(f"strides {array.strides} are negative or split an element")
    strides = tuple(step // array.itemsize for step in array.strides)
    return MemoryDesc.strided(array.shape, dtype, strides)


def require_fit(array: Array, desc: MemoryDesc) -> None:
    """Raises unless `desc` fits. Integers fit any type, and C-contiguous arrays any layout."""
    if array.dtype.kind not in "iu" and array.dtype != numpy_type(desc.dtype):
        raise InvalidArguments(f"the array holds {array.dtype}, but the descriptor is {desc}")
    if array.flags.c_contiguous:
        return
    own = describe(array)
    if own.nbytes != array.nbytes and not desc.strides:
        raise InvalidArguments(f"the array has gaps, and {desc} has none")
    if own.dims == desc.dims and not own.but(dtype=desc.dtype).same_layout(desc):
        raise InvalidArguments(f"the array is laid out as {own}, but the descriptor is {desc}")


def bytes_under(array: Array) -> Array:
    """Returns all bytes from the array's first element to its last, without a copy."""
    if array.flags.c_contiguous:
        return array.reshape(-1).view(np.uint8)
    first = array[(slice(1),) * array.ndim].reshape(1).view(np.uint8)
    return as_strided(first, (describe(array).nbytes,), (1,))


def is_viewable(desc: MemoryDesc) -> bool:
    return not desc.blocking.blocks and dtypes.bits(desc.dtype) >= 8


def _by_blocks(cells: Array, desc: MemoryDesc, scalar: np.dtype[Any]) -> Array:
    """Returns a view whose axes are each dimension's outer index, followed by its blocks."""
    blocks = desc.blocking.blocks
    shape, strides = [], []
    for dim, stride in enumerate(desc.outer_strides):
        shape.append(desc.padded_dims[dim] // desc.block_sizes[dim])
        strides.append(stride)
        for at, (owner, size) in enumerate(blocks):
            if owner == dim:
                shape.append(size)
                strides.append(math.prod(inner for _, inner in blocks[at + 1 :]))
    return np.ndarray(shape, scalar, cells.data, strides=[s * scalar.itemsize for s in strides])


def _unpack(raw: Array) -> Array:
    return np.stack([raw & 15, raw >> 4], axis=-1).reshape(-1)


def decode(raw: Array, desc: MemoryDesc, *, padded: bool = False) -> Array:
    """Returns the logical array. It is a view of `raw` if `is_viewable`, else it may be a copy."""
    if dtypes.bits(desc.dtype) == 4:
        raw = _unpack(raw[: desc.nbytes])
        if desc.dtype == "s4":
            raw = (raw ^ 8) - np.uint8(8)  # extends the sign
    whole = _by_blocks(raw, desc, numpy_type(desc.dtype))
    if not desc.blocking.blocks:
        return whole
    whole = whole.reshape(desc.padded_dims)
    return whole if padded else whole[tuple(map(slice, desc.dims))]


def encode(values: ArrayLike, raw: Array, desc: MemoryDesc) -> None:
    """Stores `values`, converted and broadcast. Padding is zeroed; gaps between rows are kept."""
    array = convert(values, desc.dtype)
    packed = dtypes.bits(desc.dtype) == 4
    cells = _unpack(raw[: desc.nbytes]) if packed else raw
    target = _by_blocks(cells, desc, array.dtype)
    if desc.padded_dims != desc.dims:
        whole = np.zeros(desc.padded_dims, array.dtype)
        whole[tuple(map(slice, desc.dims))] = array
        array = whole
    if desc.blocking.blocks:
        array = np.broadcast_to(array, desc.padded_dims).reshape(target.shape)
    target[...] = array
    if packed:
        raw[: desc.nbytes] = cells[::2] & 15 | cells[1::2] << 4
