"""Instruction sets, under oneDNN's names."""

from functools import cache

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from dnntool.model.isa import X86_NAMES, canonical
from dnntool.runtime.errors import InvalidArguments

# Each level includes those before it.
_X86 = {
    "sse41": "SSE41",
    "avx": "AVX",
    "avx2": "AVX2",
    "avx512_core": "AVX512BW",
    "avx512_core_vnni": "AVX512VNNI",
    "avx512_core_bf16": "AVX512BF16",
    "avx512_core_fp16": "AVX512FP16",
}
_ARM = {"asimd": "ASIMD", "sve": "SVE"}


@cache
def host_isa() -> str:
    offered = [name for name, flag in (_X86 | _ARM).items() if __cpu_features__.get(flag)]
    return offered[-1] if offered else "any"


def checked(isa: str) -> str:
    names, name = [*X86_NAMES, *_ARM, "sme", "any"], canonical(isa.lower())
    if name not in names:
        raise InvalidArguments(f"unknown instruction set {isa!r}; known: {', '.join(names)}")
    return name


def includes(isa: str, wanted: str) -> bool:
    if wanted in _X86 and isa.startswith(("avx10", "avx512_core_amx")):
        return True
    if wanted == "asimd" and isa == "sme":
        return True
    for family in list(_X86), list(_ARM):
        levels = [at for at, name in enumerate(family) if isa.startswith(name)]
        if wanted in family and levels:
            return levels[-1] >= family.index(wanted)
    return wanted in (isa, "any")
