import random

import pytest

from dnntool.analysis import coverage as module
from dnntool.analysis.coverage import coverage
from dnntool.trace import read_logs, read_text
from tests.analysis import lines as log
from tests.analysis.lines import conv, run


def _text(intervals, prefix=""):
    return log.text([f"{start:.6f},{run(conv(), ms)}" for start, ms in intervals], prefix)


@pytest.mark.parametrize("chunk", [7, 1 << 20])
@pytest.mark.parametrize("seed", range(4))
def test_overlaps_count_once_in_any_order(monkeypatch, seed, chunk):
    monkeypatch.setattr(module, "_CHUNK", chunk)
    choose = random.Random(seed)
    calls = [
        (choose.randrange(3), choose.randrange(1000, 1400), choose.randrange(1, 30))
        for _ in range(60)
    ]
    if seed % 2:
        calls.sort(key=lambda call: call[1] + call[2])
    trace = read_text("".join(_text([call], f"[rank{rank}]:") for rank, *call in calls))
    busy = {(rank, tick) for rank, start, ms in calls for tick in range(start, start + ms)}
    ticks = [[tick for rank, tick in busy if rank == wanted] for wanted in range(3)]
    found = coverage(trace)
    assert found.inside_ms == pytest.approx(len(busy))
    assert found.wall_ms == pytest.approx(sum(max(own) + 1 - min(own) for own in ticks))


def test_a_recorded_wall_time_is_the_whole():
    wall = "dnntool_verbose,v1,900.000000,wall,main,run,400.000000\n"
    found = coverage(read_text(_text([(1000, 10), (1030, 10)]) + wall))
    assert (found.basis, found.share, found.span_ms) == ("wall", 0.05, 40)


def test_runs_appended_to_one_file_have_no_pause_between_them():
    runs = [log.text(log.header()) + _text([(at, 10), (at + 30, 10)]) for at in (1000, 900_000)]
    assert coverage(read_text("".join(runs))).share == pytest.approx(0.5)


def test_recorded_logs(samples):
    assert coverage(read_logs([samples / "lstm_f32.log"])) is None
    found = coverage(read_logs([samples / "distilbert_f32_varlen.log"]))
    assert found.share == pytest.approx(0.012, abs=0.001)
