from dnntool.execute import clock as clocks


def test_the_wait_for_a_core_is_left_out_only_for_a_thread_that_works_alone(monkeypatch):
    state = {"now": 0, "queued": 0}

    def preempted():
        state["now"] += 5_000_000
        state["queued"] += 4_000_000

    monkeypatch.setattr(clocks, "perf_counter_ns", lambda: state["now"])
    monkeypatch.setattr(clocks.Clock, "_queued", lambda _: state["queued"])
    clock = clocks.Clock()
    assert clock.time_ms([preempted], is_alone=True) == 1
    assert clock.time_ms([preempted], is_alone=False) == 5
    assert clock.queued_ns == 8_000_000
