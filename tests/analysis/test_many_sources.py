"""The shortcuts for many ranks give what the long way gives."""

import random

import polars as pl
import pytest

from dnntool.analysis import coverage
from dnntool.analysis.phases import phases, repeats
from dnntool.trace import read_logs, read_text
from tests.trace.support import SAMPLES, exec_line


@pytest.mark.parametrize("seed", range(30))
def test_short_sequences_repeat_as_long_ones_do(seed, monkeypatch):
    rng, items = random.Random(seed), []
    for _ in range(rng.randint(1, 4)):
        items += rng.choices(range(6), k=rng.randint(1, 9)) * rng.randint(1, 12)
    found = repeats.repeats(pl.Series(items))
    monkeypatch.setattr(repeats, "_SHORT", 0)
    assert repeats.repeats(pl.Series(items)) == found


def test_coverage_of_many_sources_is_that_of_each(monkeypatch):
    trace = read_logs([SAMPLES / "cnn_2procs_one_pipe.log", SAMPLES / "cnn_graph_fusion.log"])
    expected = coverage.coverage(trace).sources
    monkeypatch.setattr(coverage, "_MANY_SOURCES", 0)
    assert coverage.coverage(trace).sources.equals(expected)


def test_ranks_with_as_many_calls_keep_their_own_loops():
    orders = [[1, 2] * 6, [1, 2, 3] * 4, [1, 2] * 6, [1, 2, 3, 4] * 3, [1, 2] * 6, [1, 2, 3] * 4]
    lines = [
        f"[rank{rank}]:" + exec_line(rank + 1).replace("7x9", f"7x{size}")
        for rank, sizes in enumerate(orders)
        for size in sizes
    ]
    loops = phases(read_text("".join(lines))).loops
    assert [loop.iteration_ms / loop.period for loop in loops] == [1, 2, 3, 4, 5, 6]
    assert [loop.period for loop in loops][:3] == [2, 3, 2]
    assert loops[-1].period == 3
