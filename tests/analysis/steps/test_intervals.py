"""The sweep over nested intervals, against a search through all of them."""

import random

import polars as pl
import pytest

from dnntool.analysis.steps.intervals import rows_around
from dnntool.analysis.steps.open_scopes import AMBIGUOUS, scope_at
from dnntool.analysis.steps.parts import NO_MODULE

SCHEMA = {"source": pl.UInt32, "thread": pl.String, "start": pl.Float64, "ms": pl.Float64}


def nested(rng, start, end, depth=0):
    """Yields start and ms of random nested intervals, inner ones first, with shared edges."""
    while depth < 4 and start < end:
        begin = rng.choice([start, rng.randrange(start, end)])
        start = rng.choice([end, rng.randrange(begin, end) + 1])
        yield from nested(rng, begin, start, depth + rng.choice([1, 2]))
        yield begin, start - begin


def scene(seed, threads):
    rng = random.Random(seed)
    epoch = rng.choice([0, 1.8e12])
    rows = [
        (source, f"7/{thread}", epoch + start, ms)
        for source in (0, 2)
        for thread in range(threads)
        for start, ms in nested(rng, 20 * thread, 30 + 20 * thread)
    ]
    scopes = pl.DataFrame(rows, SCHEMA, orient="row").with_row_index("line")
    calls = [(source, "", epoch + at + 0.25, 0.5) for source in range(3) for at in range(75)]
    if seed % 2:
        calls = [*rng.sample(calls, len(calls)), (0, "", None, 0.5)]
    named = scopes.with_columns(name=pl.col("line").cast(pl.String))
    return named, pl.DataFrame(calls, SCHEMA, orient="row")


def around(scopes, call):
    return [
        row
        for row in scopes.to_dicts()
        if row["source"] == call["source"] and 0 < (call["start"] or -1) - row["start"] < row["ms"]
    ]


@pytest.mark.parametrize("seed", range(10))
def test_the_innermost_is_the_shortest_and_of_equals_the_later_row(seed):
    scopes, calls = scene(seed, threads=1)
    found = [around(scopes, call) for call in calls.to_dicts()]
    expected = [
        min(rows, key=lambda row: (row["ms"], -row["line"]))["line"] if rows else None
        for rows in found
    ]
    assert rows_around(scopes, calls).to_list() == expected


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("seed", range(6))
def test_a_call_has_a_scope_only_while_one_thread_has_any_open(seed, threads):
    def expected(rows):
        if len({row["thread"] for row in rows}) > 1:
            return AMBIGUOUS
        return rows[0]["name"] if rows else NO_MODULE

    scopes, calls = scene(seed, threads)
    names = [expected(around(scopes, call)) for call in calls.to_dicts()]
    assert scope_at(scopes, calls).to_list() == names
