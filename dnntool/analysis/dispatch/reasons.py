"""Sorts rejections into categories, by key words, because their wording varies by version."""

import re
from dataclasses import dataclass

import polars as pl

# The first category that matches wins.
_KEY_WORDS = {
    "nested": r"failed to create|creation failed|unable to create|implementation not found",
    "dtype": r"data ?type|on this isa|fpmath|accumulation mode",
    "routine": r"unsupported isa|isa is not|architecture|backend|propagation kind|algorithm"
    r"|engine kind|skipping|non-grouped|depthwise|multiple input/output|bad flags"
    r"|bad number of dimensions",
    "library": r"heuristic|bad param:? *$|scratchpad|threadpool|unsupported feature for impl",
    "attributes": r"attribute|post-?ops?|scales|zero[- ]?point|bias|dropout|precomputed",
    "layout": r"format|layout|memory stride|strides|md flags|memory desc|\bmds\b|sparse|\btag\b",
    "call": r"nullptr|bad (axis|param)|inconsistent|workspace|device not found",
    "shape": r"runtime dim|no elements|dimension|broadcast|padding|shape|overflow|stride|channel",
}
ACTIONS = {
    "dtype": "use a data type that this device has kernels for",
    "layout": "let oneDNN choose the layout (any), or use a dense one",
    "attributes": "simplify the scales, zero points, bias or post-ops",
    "shape": "change the shape",
    "call": "fix the call",
}
_ISA_WORDS = {"amx": "AMX", "avx512": "AVX-512|AVX ?10"}
_TYPED_KERNELS = {
    r"int8|x8|[su]8": r"[su][48]",
    r"bf16": r"bf16",
    r"[^b]fp?16": r"[^b]f16",
    r"f32|avx512_common|sse41_[^x]|avx2_(?:1x1_)?conv": r"^f32(?::f32)*$",
}


@dataclass(frozen=True)
class Rejected:
    impl: str
    reason: str
    category: str  # a key of ACTIONS, or routine, library or nested
    action: str | None  # what the user can do; None if routine
    is_routine: bool
    named_by_file: bool  # the line names no implementation, so `impl` is its source file
    by_position: bool  # only its place in the log links it, which threads can upset
    nested: str | None  # the inner problem, if a wrapper was searching for one
    location: str
    count: int
    source: int
    line: int


def classified(reasons: pl.DataFrame) -> pl.DataFrame:
    """Adds the columns loser, named_by_file and category to `Trace.reasons`."""
    text = pl.col("text").str.to_lowercase()
    category = pl.coalesce(
        *(pl.when(text.str.contains(words)).then(pl.lit(n)) for n, words in _KEY_WORDS.items()),
        pl.lit("library"),
    )
    file = pl.col("location").str.extract(r"([^/\\]+)\.\w+:\d+$").fill_null("unknown")
    file = file.str.replace_all(r"(?:_(?:utils|kernel|conf|pd))+(_|$)", "$1")
    described = reasons.select("text", "location").unique()
    described = described.with_columns(category=category, file=file)
    reasons = reasons.join(described, on=["text", "location"], how="left", maintain_order="left")
    unnamed = pl.col("impl").is_in(["", "undef"])
    loser = pl.when(unnamed).then("file").otherwise("impl")
    return reasons.with_columns(loser=loser, named_by_file=unnamed).drop("file")


TRAITS = {
    "has_winner": pl.col("impl").is_not_null(),
    "is_pointwise": ~pl.col("problem").str.contains(r"k[dhw](?:[2-9]|1[0-9])"),
    "has_one_output": ~pl.col("problem").str.contains(r"o[dhw](?:[2-9]|1[0-9])"),
}


def is_actionable(isas: str) -> pl.Expr:
    """Tests whether the user could avoid a rejection, and would gain by it.

    It reads category, loser, and the winner's kind, dtype, family and `TRAITS`. A kernel for
    another data type, or for a CPU not in the headers' `isas`, always rejects, and is ignored.
    """
    category, loser, dtype = pl.col("category"), pl.col("loser"), pl.col("dtype")
    named = [(loser.str.contains(n), dtype.str.contains(t)) for n, t in _TYPED_KERNELS.items()]
    is_typed = pl.any_horizontal(is_named for is_named, _ in named)
    fits = pl.any_horizontal(is_named & is_used for is_named, is_used in named)
    missing = [name for name, words in _ISA_WORDS.items() if isas and not re.search(words, isas)]
    can_run = ~loser.str.contains_any(missing) if missing else pl.lit(True)
    # If a generated kernel won, a fallback or another type would not be faster.
    is_fallback = loser.str.contains(r"(?:^|[:_])(?:ref|gemm)(?:[:_]|$)")
    is_moot = pl.col("family").is_in(["jit", "brgemm"]) & ((category == "dtype") | is_fallback)
    is_moot |= (category == "call") & pl.col("has_winner")  # a winner shows that the call was valid
    is_moot |= (pl.col("kind") == "reorder") & (pl.col("family") != "reference")
    is_moot |= loser.str.contains("1x1") & ~pl.col("is_pointwise")
    is_moot |= loser.str.starts_with("ip:") & ~pl.col("has_one_output")
    return category.is_in(list(ACTIONS)) & (~is_typed | fits) & can_run & ~is_moot
