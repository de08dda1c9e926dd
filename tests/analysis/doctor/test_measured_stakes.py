import pytest

import dnntool


@pytest.fixture
def trace(samples):
    return dnntool.load(samples / "resnet50_cache_thrash.log")


def test_weight_reorders_claim_what_they_took_after_the_warm_up(trace):
    (finding,) = trace.doctor(rules=["weight-reorders"])
    took = trace.summary(steady=True, kind="reorder", match="dst:f32::blocked:A").exec_ms
    assert finding.cost_ms == pytest.approx(took, rel=0.02)


def test_a_filter_hides_no_eviction_and_says_which_rules_it_rules_out(trace):
    (finding,) = trace.doctor(rules=["cache-thrash"], steady=True)
    assert "172 times" in finding.message
    assert "leave out low-coverage and cache-thrash" in trace.doctor(kind="reorder").notes[0]
