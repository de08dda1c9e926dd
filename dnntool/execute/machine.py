"""How an engine here compares with the machine that wrote a log."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from dnntool.runtime import Engine

if TYPE_CHECKING:
    from dnntool.trace import Trace

# A header describes the instruction set in words that change between versions. Best first.
_ISA_WORDS = {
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
    "sve": r"SVE",
    "asimd": r"Advanced SIMD",
}


def isa_name(described: str) -> str:
    """Turn a description such as `Intel AVX2` into `avx2`, or return it as it is if unknown."""
    return next((n for n, words in _ISA_WORDS.items() if re.search(words, described)), described)


def logged_threads(trace: Trace, engine: Engine) -> int | None:
    """Return the log's thread count, if the engine can use as many and has no count set."""
    counts = {source.header.threads for source in trace.sources} - {None, 0}
    if len(counts) != 1 or engine.kind != "cpu" or engine.options.get("threads"):
        return None
    count = counts.pop()
    return count if count and count <= engine.threads else None


def differences(trace: Trace, engine: Engine, threads: int | None = None) -> tuple[str, ...]:
    """Return each reason why times here may differ from the log's, as a sentence."""
    headers = [source.header for source in trace.sources]
    versions = {header.version for header in headers} - {""}
    isas = {isa_name(header.isa) for header in headers} - {""}
    counts = {str(header.threads) for header in headers if header.threads}
    devices = {label.partition(":")[0] for label in trace.signatures["engine"].unique()}
    notes = []
    if engine.name != "onednn" and versions:
        notes.append(
            f"The log is from oneDNN {_listed(versions)}; this is the {engine.name} engine."
        )
    elif engine.name == "onednn" and not versions:
        notes.append(f"The log names no oneDNN version; this is oneDNN {engine.version}.")
    elif versions - {engine.version}:
        notes.append(f"The log is from oneDNN {_listed(versions)}; this is {engine.version}.")
    if others := (devices & {"cpu", "gpu"}) - {engine.kind}:
        notes.append(f"The log ran on a {_listed(others)}; this engine is a {engine.kind}.")
    if engine.kind == "cpu" and isas - {engine.isa}:
        notes.append(f"The log's ISA is {_listed(isas)}; this engine's is {engine.isa}.")
    threads = threads or engine.threads
    if engine.kind == "cpu" and counts - {str(threads)}:
        notes.append(f"The log's thread count is {_listed(counts)}; here it is {threads}.")
    return tuple(notes)


def _listed(values: set[str]) -> str:
    return " and ".join(sorted(values))
