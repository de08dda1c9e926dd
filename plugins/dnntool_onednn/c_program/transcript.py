"""A stand-in for the library that writes down the calls as C, in place of making them."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from dnntool.model import RUNTIME_DIM, MemoryDesc
from dnntool_onednn.capi import ffi
from dnntool_onednn.descriptors import runtime_strides, to_native
from dnntool_onednn.library import Library, LibraryError

_PREFIXED = ("fpmath_mode", "accumulation_mode")
# Exported for benchdnn, and the only way to a layout that has no enumerator.
STRING_TAG = "dnnl_memory_desc_create_with_string_tag"


class Name(str):
    """A variable or an enumerator of the C program."""


class Transcript(Library):
    """Answers questions as `real` does, so the program makes the calls that the engine makes."""

    def __init__(self, real: Library) -> None:
        self.real, self.version, self.engine = real, real.version, Name("engine")
        self.lines: list[str] = []
        self._descs: dict[MemoryDesc, Name] = {}

    def has(self, function: str) -> bool:
        return self.real.has(function)

    def value(self, enumeration: str, name: str) -> Any:
        self.real.value(enumeration, name)  # it raises for a name that the library lacks
        if (enumeration, name) == ("dt", "undef"):
            return Name("dnnl_data_type_undef")
        return Name(f"dnnl_{enumeration}_{name}" if enumeration in _PREFIXED else f"dnnl_{name}")

    def call(self, function: str, *arguments: Any) -> None:
        self.lines.append(f"CHECK({function}({', '.join(map(literal, arguments))}));")

    def new(self, function: str, *arguments: Any, destroy: str | None = None) -> Name:
        c_type = (destroy or "").replace("_destroy", "_t")
        words = c_type.split("_")[1:-1]
        short = {"memory": "md", "post": "post_ops"}.get(words[0], words[-1].replace("desc", "pd"))
        name = Name(f"{short}{sum(line.startswith(c_type) for line in self.lines)}")
        self.lines.append(f"{c_type} {name};")
        self.call(function, Name(f"&{name}"), *arguments)
        return name

    def descriptor(self, desc: MemoryDesc) -> Name:
        if desc.flags:
            raise LibraryError("oneDNN's C API cannot describe memory with compensation")
        if desc not in self._descs:
            function, layout = self._layout(desc)
            sizes = len(desc.dims), _sizes(desc.dims), self.value("dt", desc.dtype)
            self._descs[desc] = self.new(
                function, *sizes, layout, destroy="dnnl_memory_desc_destroy"
            )
        return self._descs[desc]

    def _layout(self, desc: MemoryDesc) -> tuple[str, Any]:
        if not desc.is_any and (desc.has_runtime_dims or (desc.strides and desc.tag.islower())):
            return "dnnl_memory_desc_create_with_strides", _sizes(runtime_strides(desc))
        if desc.strides:
            raise LibraryError("oneDNN's C API cannot describe blocks with strides of their own")
        if desc.is_any:
            return "dnnl_memory_desc_create_with_tag", Name("dnnl_format_tag_any")
        with suppress(LibraryError):
            return "dnnl_memory_desc_create_with_tag", self.value("fmt_tag", desc.tag)
        if not desc.blocking.blocks:
            return "dnnl_memory_desc_create_with_strides", desc.outer_strides
        return STRING_TAG, Name(f'"{desc.tag}"')


to_native.register(Transcript, Transcript.descriptor)


def _sizes(sizes: tuple[int, ...]) -> list[Any]:
    return [Name("DNNL_RUNTIME_DIM_VAL") if size == RUNTIME_DIM else size for size in sizes]


def literal(value: Any) -> str:
    """Return a Python value as C. A list becomes an array of what its first item is."""
    if isinstance(value, list | tuple) and value:
        c_type = "float[]" if isinstance(value[0], float) else "dnnl_dims_t"
        if str(value[0]).startswith("md"):
            c_type = "const_dnnl_memory_desc_t[]"
        return f"({c_type}) {{{', '.join(map(literal, value))}}}"
    if isinstance(value, float) and not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return "NULL" if value is ffi.NULL or value in ((), [], None) else str(value)
