"""The costly kernels do not use the best instructions that the CPU has."""

import re
from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.doctor import remedies
from dnntool.analysis.identity import is_compute_heavy, size
from dnntool.analysis.units import counted, duration, percent
from dnntool.model import Finding, kinds
from dnntool.trace.fields import with_derived

_SAVING = 0.5  # each step at least doubles the peak, though few kernels reach it
_LEAST_MS, _LEAST_F32_MS = 2, 20  # changing the type is more work, so it must gain more
_AMX_ROWS = 16  # fewer rows leave a tile mostly empty, and such calls wait for memory anyway

_isa, _dtype = pl.col("isa"), pl.col("dtype")
_is_f32 = _dtype == "f32"
_is_bf16, _is_int8 = _dtype.str.contains("^bf16(:bf16|$)"), _dtype.str.contains("^[su]8(:s8|$)")


def rule(case: Case) -> Iterator[Finding]:
    rows = case.kernels.filter(is_compute_heavy(), pl.col("ms") > 0, engine="cpu")
    offers = pl.Series([source.header.isa for source in case.trace.sources], dtype=pl.String)
    if rows.height and not any(offers):
        case.notes.append("The log has no header that names the CPU, so unused-isa was not judged.")
    if not any(re.search("AVX-512|AVX ?10|AMX", isa) for isa in offers):
        return
    rows = with_derived(rows, ["isa", "dtype", "family"]).filter(pl.col("family") != "reference")
    rows = rows.with_columns(offer=offers.gather(rows["source"]))
    rows = rows.with_columns(unused=_unused(), cost_ms=pl.col("own_ms") * _SAVING)
    for (unused,), part in rows.drop_nulls("unused").group_by("unused", maintain_order=True):
        needs_bf16 = unused == "f32"
        if part["own_ms"].sum() < (_LEAST_F32_MS if needs_bf16 else _LEAST_MS):
            continue
        kernels, top = counted(part.height, "kernel"), part.sort("ms", "sig").row(-1, named=True)
        has_rejections = case.trace.rejections.height > 0
        yield claim(
            "unused-isa",
            f"the CPU has AMX, which f32 cannot use, and f32 is the type of {kernels}"
            if needs_bf16
            else f"the CPU has {unused}, but {part['isa'][0]} code runs in {kernels}",
            remedies.narrower_type(case.setting, top)
            if needs_bf16
            else remedies.wider_kernel(case.setting, top, has_rejections=has_rejections),
            part,
            cite(part, _described),
            unused="AMX" if needs_bf16 else unused,
            assumed_saving=_SAVING,
        )
    # Without AMX the gain is small or none, and f32 is a choice, not a fault.
    could = rows.filter(_is_f32, pl.col("unused").is_null(), ~_offers("AMX"), _offers("bfloat16"))
    could = could.filter(~_isa.str.contains("bf16"))
    if (ms := float(could["ms"].sum())) > max(_LEAST_MS, case.total_ms / 2):
        case.notes.append(
            f"The CPU has bf16 instructions, and f32 kernels take {percent(ms / case.total_ms)} of "
            "the time. If accuracy allows, try bf16, and time the whole model: conversions can "
            "cost more than the kernels gain."
        )


def _offers(words: str) -> pl.Expr:
    return pl.col("offer").str.contains(words)


def _unused() -> pl.Expr:
    """Returns the extension that each kernel could use, or f32 if its type keeps it from AMX."""
    matrix_rows = pl.col("problem").str.extract(r"(\d+)x\d+:").cast(pl.Int64, strict=False)
    is_matrix = pl.col("kind").is_in(kinds.where(lambda kind: not kind.is_convolution))
    fills_tiles = (
        pl.when(is_matrix)
        .then(pl.coalesce(matrix_rows, size("mb")) >= _AMX_ROWS)
        .otherwise(size("ic") // size("g").fill_null(1) >= _AMX_ROWS)
    )
    skips_amx = _offers("AMX") & ~pl.col("impl").str.contains("amx") & fills_tiles
    is_named = _isa != ""
    is_f16 = _dtype.str.contains("^f16") & _offers(r"AMX with .*\bfloat16")
    is_bare = _isa.is_in(["avx512_core", "avx512_common"])
    # A matrix times a vector waits for memory, so oneDNN picks narrower code for it on purpose.
    is_vector = pl.col("problem").str.contains(r"(^|x)1x\d+:|:[\dx]*x1(:|$)")
    is_vector |= (pl.col("kind") == "inner_product") & ((size("mb") == 1) | (size("oc") == 1))
    return (
        pl.when(skips_amx, is_named, _is_bf16 | _is_int8 | is_f16)
        .then(pl.lit("AMX"))
        .when(_offers("AVX-512|AVX ?10"), _isa.str.contains("^(sse41|avx$|avx2)"), ~is_vector)
        .then(pl.lit("AVX-512"))
        .when(_offers("bfloat16"), is_bare, _is_bf16)
        .then(pl.lit("bf16 instructions"))
        .when(skips_amx, _is_f32, ~pl.col("attrs").str.contains("fpmath"))
        .then(pl.lit("f32"))
    )


def _described(row: Row) -> str:
    return (
        f"{named(row)}, {row['dtype']}: {duration(row['own_ms'])}, "
        f"of which {_SAVING:.0%} is counted as at stake"
    )
