"""Primitives are evicted from the cache and built again."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from dnntool.analysis.cache import DEFAULT_CAPACITY, SIMULATED, CacheUse
from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.doctor import remedies
from dnntool.analysis.units import counted, duration
from dnntool.model import Finding


def rule(case: Case) -> Iterator[Finding]:
    cache = case.cache
    if cache.creates.is_empty() and case.kernels.height and case.first_builds.is_empty():
        case.notes.append(
            "The log has no create lines, so creation and the cache were not judged. "
            + case.setting.how_to_record
        )
    if cache.evictions < 2 or not _was_used_before(case):
        return
    if not _is_short_of_room(cache):
        if cache.sampled:
            case.notes.append(
                f"{counted(cache.evictions, 'rebuild')} are not put down to a full cache. That "
                f"rests on {SIMULATED:,} of the {cache.creates.height:,} creations."
            )
        return
    again = cache.creates.lazy().filter("is_eviction").group_by("sig")
    places = again.agg(pl.col("source", "line").first()).collect()
    rows = cache.primitives.join(places, on="sig").join(case.trace.signatures, on="sig")
    rows = rows.with_columns(cost_ms="eviction_ms")
    needed = cache.needed_capacity
    # Nested primitives take entries too, and a log seldom shows them.
    capacity = max(DEFAULT_CAPACITY, 1 << (needed * 3 // 2).bit_length())
    yield claim(
        "cache-thrash",
        f"{counted(rows.height, 'primitive')} left the cache and had to be rebuilt, "
        f"{counted(cache.evictions, 'time')} ({cache.misses:,} misses for "
        f"{counted(cache.distinct, 'distinct primitive')}); a capacity of {needed:,} would do",
        remedies.larger_cache(
            case.setting, capacity, needed, is_default=capacity == DEFAULT_CAPACITY
        ),
        rows,
        cite(rows, _described),
        op="rebuild",
        capacity=needed,
        suggested_capacity=capacity,
        evictions=cache.evictions,
    )


def _was_used_before(case: Case) -> bool:
    """Tests that a rebuilt primitive had run before, unlike those of workers starting together."""
    rebuilds = case.cache.creates.lazy().filter("is_eviction")
    first_calls = case.timings.lazy().select("source", "sig", first_call="line")
    rows = rebuilds.join(first_calls, on=["source", "sig"], how="left")
    return rows.select((pl.col("line") > pl.col("first_call").fill_null(0)).any()).collect().item()


def _is_short_of_room(cache: CacheUse) -> bool:
    """Tests whether the rebuilds fit a full cache, which drops what was used longest ago.

    Forked workers, and threads with different thread counts, also rebuild primitives. In their
    logs, entries of the same age still hit.
    """
    if cache.sampled:  # the part that is simulated must be one with rebuilds
        rebuilds = cache.creates["is_eviction"].arg_true()
        start = max(rebuilds[len(rebuilds) // 2] - SIMULATED // 2, 0)
        cache = replace(cache, creates=cache.creates[start:])
    reuses = cache.reuses.drop_nulls("needs")
    rebuilt, hit = (reuses.filter(test) for test in ("is_eviction", ~pl.col("is_miss")))
    if rebuilt.is_empty():  # their last uses come before the simulated part
        return cache.distinct > DEFAULT_CAPACITY
    age = rebuilt.select(pl.col("needs").median()).item()
    return hit.filter(pl.col("needs") >= age).height < rebuilt.height / 2


def _described(row: Row) -> str:
    return f"{named(row)}: built {row['misses']:,} times, {duration(row['miss_ms'])} in all"
