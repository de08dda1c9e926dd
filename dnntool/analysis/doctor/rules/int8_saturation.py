"""Without VNNI, x86 kernels add pairs of int8 products in 16 bits, which can saturate."""

import re

import polars as pl

from dnntool.analysis.case import Case
from dnntool.analysis.identity import is_compute_heavy
from dnntool.analysis.units import counted
from dnntool.model import Finding
from dnntool.trace.fields import with_derived


def rule(case: Case) -> list[Finding]:
    """Adds a note and no finding, since a log cannot show whether the values are large enough."""
    exposed = [i for i, each in enumerate(case.trace.sources) if _lacks_vnni(each.header.isa)]
    rows = case.kernels.filter(
        pl.col("source").is_in(exposed),
        is_compute_heavy() | (pl.col("kind") == "gemm_api"),
        pl.col("mds").str.contains(r"^src\w*[:_][su]8:.*wei\w*[:_]s8:"),
        ~pl.col("mds").str.contains(":sa0"),  # the library has halved these weights itself
        engine="cpu",
    )
    rows = with_derived(rows, ["family"]).filter(pl.col("family") != "reference")
    if rows.height:
        how = case.setting.how(pytorch="give the activations' observer reduce_range=True.")
        note = (
            f"int8 runs without VNNI in {counted(rows.height, 'kernel')}, where 16-bit sums can "
            "saturate and results differ from a newer CPU's. Quantize activations or weights to 7 "
            "bits, unless that is done already."
        )
        case.notes.append(" ".join([note, *how]))
    return []


def _lacks_vnni(isa: str) -> bool:
    return bool(re.search("AVX|SSE", isa)) and not re.search("Boost|VNNI|AMX|AVX ?10", isa)
