"""In a log of very many problems, a rule judges them all or says which it left out."""

import pytest

from dnntool.analysis import cache
from dnntool.analysis.doctor import doctor
from dnntool.analysis.doctor.rules import cache_thrash
from tests.analysis import lines as log
from tests.analysis.lines import conv, findings, hit, matmul, miss, relu, run


def left_out(lines, rule, **about):
    return [note for note in doctor(log.trace(lines, **about)).notes if f"by {rule}:" in note]


def test_every_gemm_fallback_counts():
    lines = [run(conv(channels, "x64:gemm:jit"), 1) for channels in range(1, 1001)]
    assert findings(lines)["gemm-fallback"].cost_ms == pytest.approx(300)


@pytest.mark.parametrize(("ms", "is_found"), [(5, True), (0.3, False)])
def test_a_slow_layer_behind_hundreds_of_costlier_ones(ms, is_found):
    costlier = [run(matmul(rows), 0.25) for rows in range(100, 400)] * 50
    diagnosis = doctor(log.trace([*costlier, *[run(matmul(99), ms)] * 2]), min_share=0)
    assert ("slow-layer" in [each.rule for each in diagnosis]) == is_found


@pytest.mark.parametrize(("count", "said"), [(500, None), (502, None), (1000, "500 cheaper")])
@pytest.mark.parametrize("rule", ["tiny-ops", "slow-layer"])
def test_what_was_not_parsed_is_reported_if_it_matters(rule, count, said):
    info = matmul if rule == "slow-layer" else lambda size: relu(f"1x1x1x{size}")
    notes = left_out([run(info(size), 2) for size in range(1, count + 1)], rule, threads=8)
    assert [said in note and "50.0%" in note for note in notes] == ([True] if said else [])


@pytest.fixture
def short_simulation(monkeypatch):
    for module in (cache, cache_thrash):
        monkeypatch.setattr(module, "SIMULATED", 60)


def calls(create):
    return [line(matmul(rows)) for rows in (1, 2, 3) for line in (create, run)]


def test_thrash_that_begins_after_the_simulated_creations(short_simulation):
    calm = calls(miss) + calls(hit) * 40
    assert "cache-thrash" in findings(calm + calls(miss) * 40)
    assert "cache-thrash" not in findings(calm + calls(hit) * 40)


def test_rebuilds_that_a_part_of_the_log_excuses_are_reported(short_simulation):
    worker = calls(miss) + calls(hit) * 10
    diagnosis = doctor(log.trace(worker * 4))
    assert not diagnosis.findings
    assert any("rests on 60 of the 132 creations" in note for note in diagnosis.notes)
