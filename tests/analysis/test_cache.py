import functools
import random

import pytest

from dnntool.analysis import cache as module
from dnntool.analysis.cache import cache_use
from dnntool.trace import read_logs, read_text
from tests.analysis import lines as log


def test_the_simulation_gives_what_the_library_did_at_capacity_4(samples):
    use = cache_use(read_logs([samples / "resnet50_cache_thrash.log"]))
    assert (use.misses, use.distinct, use.evictions, use.needed_capacity) == (215, 37, 178, 37)
    misses = dict(use.capacities.select("capacity", "misses").rows())
    assert (misses[0], misses[4], misses[37]) == (395, 215, 37)
    timeline = use.timeline(10)
    assert timeline.select("hits", "first_misses", "evictions").sum().row(0) == (180, 37, 178)
    assert timeline["first_misses"].tail(7).sum() == 0


def test_every_capacity_agrees_with_a_real_lru_cache():
    choose = random.Random(0)
    uses = [int(choose.paretovariate(0.5)) % 40 + 1 for _ in range(500)]
    use = cache_use(log.trace([log.miss(log.matmul(rows)) for rows in uses]))
    for capacity, misses in use.capacities.select("capacity", "misses").rows():
        cached = functools.lru_cache(capacity)(str)
        list(map(cached, uses))
        assert misses == cached.cache_info().misses


def test_a_long_log_is_scaled_up_from_its_start(monkeypatch):
    monkeypatch.setattr(module, "SIMULATED", 50)
    use = cache_use(log.trace([log.miss(log.matmul(rows)) for rows in range(1, 6)] * 100))
    assert use.sampled
    assert use.capacities.select("capacity", "misses").rows()[-2:] == [(4, 500), (5, 5)]


def test_two_processes_may_each_miss_once(samples):
    assert cache_use(read_logs([samples / "cnn_2procs_one_pipe.log"])).evictions == 0


@pytest.mark.parametrize("text", ["", log.text([log.run(log.conv())])])
def test_no_create_lines(text):
    use = cache_use(read_text(text))
    assert (use.hit_rate, use.timeline().height, use.to_json()["capacities"]) == (None, 0, [])
