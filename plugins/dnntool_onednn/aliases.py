"""Builds a shared object without code, whose symbols stand for given addresses."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Mapping

_HEADER, _SEGMENT = struct.Struct("16sHHIQQQIHHHHHH"), struct.Struct("IIQQQQQQ")
_SYMBOL, _ENTRY = struct.Struct("IBBHQQ"), struct.Struct("qQ")
_SHARED_OBJECT, _GLOBAL_FUNCTION, _ABSOLUTE, _READ_WRITE = 3, 0x12, 0xFFF1, 6
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_NEEDED, _HASH, _STRINGS, _SYMBOLS, _STRINGS_SIZE, _SYMBOL_SIZE = 1, 4, 5, 6, 10, 11


def shared_object(addresses: Mapping[str, int], needed: str) -> bytes:
    """Return an ELF file for this machine that depends on the library `needed`."""
    strings, symbols = b"\0" + needed.encode() + b"\0", bytes(_SYMBOL.size)
    for name, address in addresses.items():
        symbols += _SYMBOL.pack(len(strings), _GLOBAL_FUNCTION, 0, _ABSOLUTE, address, 0)
        strings += name.encode() + b"\0"
    # One bucket, whose chain leads from the last symbol down to the first.
    count = len(addresses)
    table = struct.pack(f"{count + 4}I", 1, count + 1, count, 0, *range(count))

    at_entries = _HEADER.size + 3 * _SEGMENT.size
    at_symbols = at_entries + 7 * _ENTRY.size
    at_table = at_symbols + len(symbols)
    at_strings = at_table + len(table)
    entries = [
        *((_NEEDED, 1), (_HASH, at_table), (_STRINGS, at_strings), (_SYMBOLS, at_symbols)),
        *((_STRINGS_SIZE, len(strings)), (_SYMBOL_SIZE, _SYMBOL.size), (0, 0)),
    ]
    segments = [
        _segment(_LOAD, 0, at_strings + len(strings), mmap.PAGESIZE),
        _segment(_DYNAMIC, at_entries, at_symbols - at_entries, 8),
        _segment(_STACK, 0, 0, 16),  # without it, the loader makes every stack executable
    ]
    packed = (_ENTRY.pack(*entry) for entry in entries)
    return b"".join([_header(len(segments)), *segments, *packed, symbols, table, strings])


def _segment(kind: int, start: int, size: int, alignment: int) -> bytes:
    return _SEGMENT.pack(kind, _READ_WRITE, start, start, start, size, size, alignment)


def _header(segments: int) -> bytes:
    with open("/proc/self/exe", "rb") as python:
        identity, _, machine, version, _, _, _, flags, *_ = _HEADER.unpack(
            python.read(_HEADER.size)
        )
    start = identity, _SHARED_OBJECT, machine, version, 0, _HEADER.size, 0, flags
    return _HEADER.pack(*start, _HEADER.size, _SEGMENT.size, segments, 0, 0, 0)
