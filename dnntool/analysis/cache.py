"""Counts the hits and misses of the primitive cache, and simulates other capacities."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from dnntool.trace import Trace

DEFAULT_CAPACITY = 1024
SIMULATED = 200_000  # creations; the capacities of a longer log are scaled up from these

_ms, _evicted, _missed = pl.col("ms"), pl.col("is_eviction"), pl.col("is_miss")
_COUNTS = (pl.col("op") == "create") & (pl.col("cache") != "other")
_PLACE = ("sig", "source", "line")
_MISSES = pl.col("cache") != "cache_hit"


@dataclass(frozen=True)
class CacheUse:
    """The cache's history. A miss is an eviction if its process built that primitive before."""

    creates: pl.DataFrame  # sig, source, line, start, ms, is_miss, is_eviction
    primitives: pl.DataFrame  # sig, hits, misses, evictions, miss_ms, eviction_ms, hit_ms
    hits: int
    misses: int
    evictions: int
    miss_ms: float
    eviction_ms: float

    @property
    def distinct(self) -> int:
        return self.primitives.height

    @property
    def hit_rate(self) -> float | None:
        return self.hits / self.creates.height if self.creates.height else None

    @property
    def sampled(self) -> bool:
        return self.creates.height > SIMULATED

    @cached_property
    def reuses(self) -> pl.DataFrame:
        """Returns the simulated creates, with `needs`: the least capacity at which each hits."""
        rows = self.creates.head(SIMULATED).sort("source", maintain_order=True)
        parts = rows.select("source", "sig").partition_by("source")
        needs = [need for part in parts for need in _stack_depths(part["sig"].to_list())]
        return rows.with_columns(needs=pl.Series(needs, dtype=pl.UInt32))

    @cached_property
    def needed_capacity(self) -> int:
        """Returns the capacity that evicts nothing, not counting nested primitives."""
        if self.sampled:
            distinct = self.creates.lazy().group_by("source").agg(pl.col("sig").n_unique())
            return distinct.select(pl.max("sig")).collect().item()
        return self.reuses.select(pl.max("needs")).item() or min(self.distinct, 1)

    @cached_property
    def capacities(self) -> pl.DataFrame:
        """Returns misses, hit_rate and ms spent on misses, for LRU caches of each capacity."""
        needed = self.needed_capacity
        sizes = sorted({0, needed, *(1 << power for power in range(needed.bit_length()))})
        build = self.primitives.select("sig", build_ms=pl.col("miss_ms") / pl.col("misses"))
        again = self.reuses.drop_nulls("needs").join(build, on="sig").fill_nan(0)
        firsts = self.creates.select("source", "sig").unique().join(build, on="sig").fill_nan(0)
        scale = (self.creates.height - firsts.height) / max(again.height, 1)
        rows = []
        for size in sizes if self.creates.height else ():
            lost = again.filter(pl.col("needs") > size)["build_ms"]
            misses = firsts.height + round(len(lost) * scale)
            ms = float(firsts["build_ms"].sum()) + float(lost.sum()) * scale
            rows.append((size, misses, 1 - misses / self.creates.height, ms))
        schema = {"capacity": int, "misses": int, "hit_rate": float, "ms": float}
        return pl.DataFrame(rows, schema, orient="row")

    def timeline(self, buckets: int = 60) -> pl.DataFrame:
        """Counts hits and misses in equal buckets of time, or of lines without timestamps."""
        is_timed = not self.creates["start"].has_nulls()
        place = pl.col("start" if is_timed else "line").cast(pl.Float64)
        first, last = self.creates.select(a=place.min(), b=place.max()).fill_null(0).row(0)
        width = (last - first) / buckets or 1
        bucket = ((place - first) / width).cast(pl.Int64).clip(0, buckets - 1).alias("bucket")
        counts = self.creates.lazy().group_by(bucket)
        filled = counts.agg(
            line=pl.min("line"),
            hits=(~_missed).sum(),
            first_misses=(_missed & ~_evicted).sum(),
            evictions=_evicted.sum(),
            ms=_ms.sum(),
        )
        every = pl.LazyFrame().select(bucket=pl.int_range(buckets if self.creates.height else 0))
        start = pl.col("bucket") * width if is_timed else pl.lit(None, pl.Float64)
        rows = every.join(filled, on="bucket", how="left", maintain_order="left")
        counted = pl.col("hits", "first_misses", "evictions", "ms").fill_null(0)
        line = pl.col("line").forward_fill()
        return rows.select("bucket", line, start.alias("start"), counted).collect()

    def to_json(self) -> dict[str, Any]:
        names = ("hits", "misses", "evictions", "distinct", "hit_rate", "miss_ms", "eviction_ms")
        totals = {name: getattr(self, name) for name in (*names, "needed_capacity", "sampled")}
        return totals | {"capacities": self.capacities.to_dicts()}


def _evictions(trace: Trace) -> pl.LazyFrame:
    """Returns the sig, source and line of each miss of a primitive that was built before."""
    processes = pl.Series(
        [max(source.header.processes, 1) for source in trace.sources], dtype=pl.Int64
    )
    key = pl.col("source").cast(pl.UInt64) * trace.signatures.height + pl.col("sig")
    is_again = pl.int_range(pl.len()).over(key) >= pl.lit(processes).gather(pl.col("source"))
    misses = trace.events.lazy().filter(_COUNTS, _MISSES)
    return misses.filter(is_again).select(_PLACE).unique().with_columns(is_eviction=True)


def cache_use(trace: Trace) -> CacheUse:
    """Tallies the top-level creations whose line names a cache state."""
    # A miss stays an eviction when a filter hides the miss before it.
    known = trace.events.lazy().filter(_COUNTS)
    known = known.join(_evictions(trace.whole), on=_PLACE, how="left", maintain_order="left")
    flags = _MISSES.alias("is_miss"), _evicted.fill_null(False)
    creates = known.select(*_PLACE, "start", "ms", *flags).collect()
    totals = creates.lazy().group_by("sig")
    primitives = totals.agg(
        hits=(~_missed).sum(),
        misses=_missed.sum(),
        evictions=_evicted.sum(),
        miss_ms=(_ms * _missed).sum(),
        eviction_ms=(_ms * _evicted).sum(),
        hit_ms=(_ms * ~_missed).sum(),
    )
    ranked = primitives.sort("miss_ms", "sig", descending=[True, False]).collect()
    return CacheUse(creates, ranked, *ranked.drop("sig", "hit_ms").sum().row(0))


def _stack_depths(sigs: list[int]) -> list[int | None]:
    """Returns the depth of each use in an LRU stack: 1 is the top, and None is a first use."""
    last_use: dict[int, int] = {}
    times: list[int] = []  # the values of last_use, ascending
    depths: list[int | None] = []
    for now, sig in enumerate(sigs):
        if sig in last_use:
            at = bisect_left(times, last_use[sig])
            depths.append(len(times) - at)
            del times[at]
        else:
            depths.append(None)
        last_use[sig] = now
        times.append(now)
    return depths
