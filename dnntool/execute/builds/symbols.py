"""Finds oneDNN's C functions in a shared library, also where they are not exported."""

import mmap
from pathlib import Path

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

_PREFIX = b"dnnl_"
# Version 2 lacks the first, and frameworks that link only what they use lack the last.
_NEEDED = {
    "dnnl_matmul_primitive_desc_create",
    "dnnl_version",
    "dnnl_runtime2str",
    "dnnl_cpu_isa2str",
    "dnnl_get_effective_cpu_isa",
    "dnnl_primitive_desc_next_impl",
}


class NoApi(Exception):
    """The file cannot serve as libdnnl. The message follows the file's name in a sentence."""


def local_functions(path: Path) -> dict[str, int]:
    """Return each function's offset from the load address, or nothing if they are exported."""
    with path.open("rb") as file:
        try:
            elf = ELFFile(file)
        except ELFError:
            raise NoApi("is not libdnnl 3.x: it is no shared library") from None
        # The section headers come last. Loading a file that lacks its end would crash.
        if elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > path.stat().st_size:
            raise NoApi("is cut short; install it again")
        contents = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        try:
            for name in ".dynsym", ".symtab":
                table = elf.get_section_by_name(name)
                found = _functions(table, contents) if isinstance(table, SymbolTableSection) else {}
                if found.keys() >= _NEEDED:
                    return {} if name == ".dynsym" else found
        except (ELFError, IndexError, ValueError):
            raise NoApi("is damaged; install it again") from None
    raise NoApi("is not libdnnl 3.x: it does not have oneDNN's C API, or its symbols are stripped")


def _functions(table: SymbolTableSection, contents: np.ndarray) -> dict[str, int]:
    # Parsing each of PyTorch's 530,000 symbols is slow, so numpy picks those with the prefix.
    # An entry starts with the offset of its name.
    entries = contents[table["sh_offset"] :][: table["sh_size"]].view(np.uint32)
    names = entries[:: table["sh_entsize"] // 4].astype(np.int64) + table.stringtable["sh_offset"]
    picked = np.arange(len(names))
    for at, letter in enumerate(_PREFIX):
        picked = picked[contents[names[picked] + at] == letter]
    return {
        symbol.name: symbol["st_value"]
        for symbol in map(table.get_symbol, picked.tolist())
        if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_shndx"] != "SHN_UNDEF"
    }
