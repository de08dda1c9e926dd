"""Rates each kernel against the peaks of a machine. Peaks are given, never assumed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from dnntool.analysis.summary.breakdown import DEFAULT_FIELDS, MAX_RATED_SIGNATURES, top
from dnntool.errors import DnntoolError
from dnntool.model import Result, dtypes
from dnntool.trace import Trace

ALL_TYPES, INT8 = "all", "int8"


@dataclass(frozen=True)
class Peaks:
    """A machine's limits. `gflops` is one figure, or one a type: `{"f32": 90, "int8": 350}`."""

    gflops: float | Mapping[str, float]
    gbps: float
    origin: str = "given"

    def __post_init__(self) -> None:
        for name, value in [*self.by_type.items(), ("", self.gbps)]:
            if name not in ("", ALL_TYPES, INT8, *dtypes.BITS):
                raise DnntoolError(f"{name!r} is not a data type such as f32, bf16 or int8")
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise DnntoolError(f"a peak must be a positive number, not {value!r}")

    @property
    def by_type(self) -> dict[str, float]:
        given = self.gflops if isinstance(self.gflops, Mapping) else {ALL_TYPES: self.gflops}
        return {INT8 if name in ("s8", "u8") else name: value for name, value in given.items()}


@dataclass(frozen=True, eq=False)
class Roofline(Result):
    # Costliest first: id, kind, impl, dtype, problem, calls, ms, share, gflops, gbps, intensity,
    # math (the type that it computes in), and where a peak applies: bound, efficiency, gain_ms.
    rows: pl.DataFrame
    peaks: Peaks | None
    notes: tuple[str, ...]

    @property
    def kinds(self) -> pl.Series:
        """The kind of each row, as in `matmul (MKL)` for one that MKL ran."""
        in_mkl = pl.when(pl.col("impl").str.starts_with("mkl:")).then(pl.lit(" (MKL)"))
        return self.rows.select(pl.col("kind") + in_mkl.fill_null("")).to_series()

    def to_json(self) -> dict[str, Any]:
        peaks = self.peaks and asdict(self.peaks) | {"gflops": self.peaks.by_type}
        return {"peaks": peaks, "rows": self.rows.to_dicts(), "notes": list(self.notes)}


def roofline(trace: Trace, peaks: Peaks | None = None) -> Roofline:
    """Rates the costliest problems. Kinds with no operation count are rated on bandwidth alone."""
    ranked = top(trace, limit=MAX_RATED_SIGNATURES)
    rates = ["gflops", "gbps", "intensity"]
    rows = ranked.rows.select(*DEFAULT_FIELDS, "calls", "ms", "share", *rates)
    source_type = pl.col("dtype").str.split(":").list.first()
    rows = rows.with_columns(math=source_type.replace(["s8", "u8"], INT8))
    rated = rows.filter(pl.col("gbps").is_not_null() | pl.col("gflops").is_not_null())
    notes = []
    if ranked.is_estimated:
        notes.append("The totals of MKL's calls are estimated from the sampled steps.")
    if ranked.groups > rows.height:
        notes.append(f"Only the {rows.height:,} costliest of {ranked.groups:,} problems are rated.")
    if unrated := rows.height - rated.height:
        notes.append(f"Left out, since the log lacks their time, sizes or types: {unrated:,}.")

    by_type = peaks.by_type if peaks else {}
    peak = pl.col("math").replace_strict(
        by_type, default=by_type.get(ALL_TYPES), return_dtype=pl.Float64
    )
    of_compute = pl.col("gflops") / peak
    of_memory = pl.col("gbps") / pl.lit(peaks and peaks.gbps, pl.Float64)
    is_judged = pl.col("gflops").is_null() | of_compute.is_not_null()
    efficiency = pl.when(is_judged).then(pl.max_horizontal(of_compute, of_memory))
    bound = pl.when(efficiency == of_compute).then(pl.lit("compute"))
    rated = rated.with_columns(
        bound=bound.when(efficiency == of_memory).then(pl.lit("memory")),
        efficiency=efficiency,
        gain_ms=pl.col("ms") * (1 - efficiency).clip(0),
    )
    return Roofline(rated, peaks, (*notes, *_caveats(rated, peaks)))


def _caveats(rows: pl.DataFrame, peaks: Peaks | None) -> list[str]:
    if peaks is None:
        return []
    notes = []
    if types := rows.filter(pl.col("efficiency").is_null())["math"].unique().sort().to_list():
        notes.append(f"No compute peak is known for {', '.join(t or 'unknown' for t in types)}.")
    if above := rows.filter(pl.col("efficiency") > 1).height:
        notes.append(
            f"Above the roof: {above:,}. Their data stayed in a cache, or the peaks are not "
            "those of the machine and thread count that made the log."
        )
    return notes
