"""The names of instruction sets, and which of them includes which."""

import re

# All that libdnnl can be limited to on x86, worst first, each with those that it extends.
_EXTENDS = {
    "sse41": (),
    "avx": ("sse41",),
    "avx2": ("avx",),
    "avx2_vnni": ("avx2",),
    "avx2_vnni_2": ("avx2_vnni",),
    "avx512_core": ("avx2",),
    "avx512_core_vnni": ("avx512_core",),
    "avx512_core_bf16": ("avx512_core_vnni",),
    "avx512_core_fp16": ("avx512_core_bf16", "avx2_vnni"),
    "avx512_core_amx": ("avx512_core_fp16",),
    "avx512_core_amx_fp16": ("avx512_core_amx",),
    "avx10_2": ("avx512_core_fp16", "avx2_vnni_2"),
    "avx10_2_amx_2": ("avx10_2", "avx512_core_amx_fp16"),
    "avx10_2_ace": ("avx10_2",),
}
X86_NAMES = tuple(_EXTENDS)
_ALIASES = {
    "avx10_1_512": "avx512_core_fp16",
    "avx10_1_512_amx": "avx512_core_amx",
    "avx10_1_512_amx_fp16": "avx512_core_amx_fp16",
    "avx10_2_512": "avx10_2",
    "avx10_2_512_amx_2": "avx10_2_amx_2",
}
# A header describes the instruction set in words that change between versions. Best first.
_WORDS = {
    "avx10_2_ace": r"AVX ?10\.2.*\bACE\b",
    "avx10_2_amx_2": r"AVX ?10\.2.*AMX",
    "avx10_2": r"AVX ?10\.2",
    "avx512_core_amx_fp16": r"AMX with .*\bfloat16",
    "avx512_core_amx": r"AMX",
    "avx512_core_fp16": r"AVX ?10\.1|AVX-512.*\bfloat16",
    "avx512_core_bf16": r"AVX-512.*bfloat16",
    "avx512_core_vnni": r"AVX-512.*Boost",
    "avx512_core": r"AVX-512.*BW",
    "avx2_vnni_2": r"AVX2.*bfloat16",
    "avx2_vnni": r"AVX2.*Boost",
    "avx2": r"AVX2",
    "avx": r"Intel AVX$",
    "sse41": r"SSE4",
    "sme": r"\bSME",
    "sve": r"SVE",
    "asimd": r"Advanced SIMD",
}


def canonical(name: str) -> str:
    """Return our name for an instruction set that some versions spell differently."""
    return _ALIASES.get(name, name)


def from_description(described: str) -> str:
    """Turn a description such as `Intel AVX2` into `avx2`, or return it as it is if unknown."""
    return next((name for name, words in _WORDS.items() if re.search(words, described)), described)


def included_in(name: str) -> set[str]:
    """Return an instruction set with all the x86 ones that it includes."""
    return {name}.union(*map(included_in, _EXTENDS.get(name, ())))
